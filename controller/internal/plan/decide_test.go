package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

var (
	now             = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	errBroken       = errors.New("etcd is full")
	errNotInstalled = fmt.Errorf("the kind Any %w", owned.ErrNotInstalled)
	errUnreachable  = grpcstatus.Error(codes.Unavailable, "no route")
	mistake         = infrav1.Finding{Field: "spec.a", Message: "is wrong"}
	warning         = infrav1.Finding{Field: "spec.b", Message: "is odd", Warning: true}
)

const smallPlan = `
metadata: {name: prod, namespace: team, generation: 2}
spec:
  site: {name: lab}
  version: v1.34.0
  images: {v1.34.0: {os: ubuntu}}
  endpoint: {host: 192.0.2.30}
  cni: {manifests: [{kind: ConfigMap, name: cni}]}
  controlPlane: {replicas: 1, machine: {vsphere: {template: $(os)}}}
  workers: [{name: a, replicas: 2, machine: {vsphere: {template: $(os)}}}]
`

// readyPlan returns a plan whose phases have all been applied, and whose cluster is as planned.
func readyPlan(t *testing.T) observed {
	object := &infrav1.LatheClusterPlan{}
	require.NoError(t, yaml.Unmarshal([]byte(smallPlan), object))
	object.Finalizers = []string{infrav1.Finalizer}
	object.Spec.Made = new(plan.Defaults)
	object.Status.Validated = specDigest(object.Spec)

	o := observed{now: now, plan: object, connected: true, cni: answered(0)}
	var err error
	o.wanted, err = render(o, nil)
	require.NoError(t, err)
	require.Empty(t, o.wanted.Findings)
	cluster, err := owned.As[clusterv1.Cluster](o.wanted.Find(plan.Cluster))
	require.NoError(t, err)
	o.cluster = &cluster

	// The wanted objects stand in for the live ones.
	o.results = map[string]result{
		failureDomainsApplied: {live: []*owned.Object{o.wanted.Infrastructure}},
		controlPlaneApplied:   {live: o.wanted.ControlPlane},
		addonsApplied:         {live: o.wanted.Addons},
		workersReady:          {live: o.wanted.Workers},
	}
	setStatus(t, &o, plan.KubeadmControlPlane, `{versions: [{version: v1.34.0}], conditions: [{type: Available, status: "True"}]}`)
	setStatus(t, &o, plan.ResourceSet, `{conditions: [{type: ResourcesApplied, status: "True"}]}`)
	setStatus(t, &o, plan.MachineDeployment, `{replicas: 2, readyReplicas: 2, upToDateReplicas: 2}`)
	return o
}

func setStatus(t *testing.T, o *observed, kind schema.GroupVersionKind, text string) {
	var status map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(text), &status))
	o.wanted.Find(kind).Object["status"] = status
}

func answered(ago time.Duration, findings ...infrav1.Finding) backoff.Attempt[answer] {
	return backoff.Attempt[answer]{Answer: answer{findings: findings}, Since: now.Add(-ago), Ended: now.Add(-ago)}
}

func failed(err error) backoff.Attempt[answer] {
	return backoff.Attempt[answer]{Err: err, Since: now, Ended: now}
}

// validating changes the plan to one that is checked at two sites and by the dry run, with these attempts so far.
func validating(o *observed, attempts ...backoff.Attempt[answer]) {
	o.plan.Status.Validated = "an earlier spec"
	o.site = sites.Snapshot{Client: &clients.Client{}}
	o.checks = []check{{name: "first", site: &plan.Check{}}, {name: "second", site: &plan.Check{}}, {name: string(dryRun)}}
	for i, attempt := range attempts {
		o.checks[i].last = attempt
	}
}

func deleting(o *observed) { o.plan.DeletionTimestamp = &metav1.Time{Time: now} }

// summary is the part of a decision that the table compares.
type summary struct {
	// ready is the start of "Status Reason: message", and reached the last phase that got a condition.
	ready, reached string
	action         action
	// subject is the action's phase or check.
	subject         string
	requeueAfter    time.Duration
	needsConnection bool
	err             error
}

func summarize(d decision) summary {
	s := summary{action: d.action, subject: d.phase, needsConnection: d.needsConnection, err: d.err}
	if d.ready.IsSet() {
		s.ready = fmt.Sprintf("%s %s: %s", d.ready.Status, d.ready.Reason, d.ready.Message)
	}
	for _, p := range phases {
		if d.conditions[p.conditionType].IsSet() {
			s.reached = p.conditionType
		}
	}
	if d.check != nil {
		s.subject = d.check.name
	}
	if !d.requeueAt.IsZero() {
		s.requeueAfter = d.requeueAt.Sub(now)
	}
	return s
}

// row changes a ready plan, and says what is then decided.
type row struct {
	change func(*observed)
	want   summary
}

func runTable(t *testing.T, rows map[string]row) {
	for name, row := range rows {
		t.Run(name, func(t *testing.T) {
			o := readyPlan(t)
			row.change(&o)
			got := summarize(decide(o))
			if row.want.ready != "" && strings.HasPrefix(got.ready, row.want.ready) {
				got.ready = row.want.ready
			}
			assert.Equal(t, row.want, got)
		})
	}
}

func TestDecideOutsideThePhases(t *testing.T) {
	runTable(t, map[string]row{
		"paused":             {change: func(o *observed) { o.paused = true }},
		"paused and deleted": {change: func(o *observed) { o.paused = true; deleting(o) }},
		"the Cluster is absent": {
			change: func(o *observed) { o.cluster = nil },
			want:   summary{ready: "False ClusterAbsent"},
		},
		"someone deletes the Cluster": {
			change: func(o *observed) { o.cluster.DeletionTimestamp = &metav1.Time{Time: now} },
			want:   summary{ready: "False ClusterAbsent"},
		},
		"spec.made is missing": {
			change: func(o *observed) { o.plan.Spec.Made = nil },
			want:   summary{action: recordMade},
		},
		"deleted": {
			change: deleting,
			want:   summary{ready: "False Deleting: waiting for the Cluster to go", action: deleteCluster},
		},
		"deleted, and the Cluster is going": {
			change: func(o *observed) {
				deleting(o)
				o.cluster.DeletionTimestamp = &metav1.Time{Time: now}
				o.cluster.Status.Conditions = []metav1.Condition{{Type: clusterv1.DeletingCondition, Message: "2 Machines"}}
			},
			want: summary{ready: "False Deleting: waiting for the Cluster to go: 2 Machines"},
		},
		"deleted, and the Cluster is gone": {
			change: func(o *observed) { deleting(o); o.cluster = nil },
			want:   summary{action: removeFinalizer},
		},
		"deleted, and held only by another finalizer": {
			change: func(o *observed) { deleting(o); o.cluster = nil; o.plan.Finalizers = []string{"other"} },
		},
		"deleted without its dependents": {
			change: func(o *observed) {
				deleting(o)
				controllerutil.AddFinalizer(o.plan, metav1.FinalizerOrphanDependents)
			},
			want: summary{action: removeFinalizer},
		},
	})
}

func TestDecideValidation(t *testing.T) {
	const valid = infrav1.ValidCondition
	waitingForSecret := condition.BlockedError{Condition: condition.WaitingForSecret.Waiting("login")}
	runTable(t, map[string]row{
		"a driver's Secret is missing": {
			change: func(o *observed) { o.blocked = waitingForSecret },
			want:   summary{ready: "False WaitingForSecret", reached: valid},
		},
		"a read failed": {
			change: func(o *observed) { o.blocked = errBroken },
			want:   summary{ready: "Unknown KubernetesError", reached: valid, err: errBroken},
		},
		"a new spec": {
			change: func(o *observed) { validating(o) },
			want:   summary{ready: "Unknown Validating", reached: valid, action: validateSite, subject: "first"},
		},
		"one site has answered": {
			change: func(o *observed) { validating(o, answered(time.Hour)) },
			want:   summary{ready: "Unknown Validating", reached: valid, action: validateSite, subject: "second"},
		},
		"all sites have answered": {
			change: func(o *observed) { validating(o, answered(0), answered(0)) },
			want:   summary{ready: "Unknown Validating", reached: valid, action: dryRun, subject: string(dryRun)},
		},
		"a warning holds nothing up": {
			change: func(o *observed) { validating(o, answered(0, warning), answered(0), answered(0)) },
			want:   summary{ready: "True Ready", reached: workersReady},
		},
		"a site's Secret is missing": {
			change: func(o *observed) { validating(o); o.checks[0].blocked = waitingForSecret; o.site = sites.Snapshot{} },
			want:   summary{ready: "False WaitingForSecret", reached: valid},
		},
		"no pool can be reached": {
			change: func(o *observed) { validating(o); o.site = sites.Snapshot{Outage: condition.FromError(errUnreachable)} },
			want:   summary{ready: "Unknown WorkerUnreachable", reached: valid},
		},
		"a failed call backs off": {
			change: func(o *observed) { validating(o, failed(errUnreachable)) },
			want:   summary{ready: "Unknown WorkerUnreachable", reached: valid, requeueAfter: backoff.Short.Min},
		},
		"a site that has recovered is asked at once": {
			change: func(o *observed) { validating(o, failed(errUnreachable)); o.site.LiveSince = now },
			want:   summary{ready: "Unknown WorkerUnreachable", reached: valid, action: validateSite, subject: "first"},
		},
		"the dry run failed": {
			change: func(o *observed) { validating(o, answered(0), answered(0), failed(errBroken)) },
			want:   summary{ready: "Unknown KubernetesError", reached: valid, requeueAfter: backoff.Short.Min},
		},
		"the dry run lacks a provider": {
			change: func(o *observed) { validating(o, answered(0), answered(0), failed(errNotInstalled)) },
			want:   summary{ready: "False ProviderMissing", reached: valid, requeueAfter: pollInterval},
		},
		"a mistake shows through an outage": {
			change: func(o *observed) { validating(o, failed(errUnreachable)); o.findings = []infrav1.Finding{mistake} },
			want:   summary{ready: "False InvalidSpec: spec.a: is wrong", reached: valid, requeueAfter: backoff.Short.Min},
		},
		"a mistake in a spec that was valid": {
			change: func(o *observed) { o.findings = []infrav1.Finding{mistake}; o.wanted.Findings = o.findings },
			want:   summary{ready: "False InvalidSpec: spec.a: is wrong", reached: valid},
		},
		"an invalid plan waits": {
			change: func(o *observed) { validating(o, answered(time.Second, mistake), answered(0), answered(0, mistake)) },
			want: summary{
				ready: "False InvalidSpec: spec.a: is wrong; status.findings has 1 more", reached: valid, requeueAfter: backoff.Long.Min - time.Second,
			},
		},
		"an invalid plan repeats the check that is due": {
			change: func(o *observed) { validating(o, answered(0, mistake), answered(backoff.Long.Min), answered(0)) },
			want:   summary{ready: "False InvalidSpec", reached: valid, action: validateSite, subject: "second"},
		},
	})
}

func TestDecidePhases(t *testing.T) {
	const waitingForControlPlane = "False WaitingForControlPlane: waiting for the control plane: "
	runTable(t, map[string]row{
		"ready": {change: func(*observed) {}, want: summary{ready: "True Ready", reached: workersReady}},
		"a new plan": {
			change: func(o *observed) { o.cluster = nil; o.plan.Spec.Made = nil; clear(o.results) },
			want:   summary{reached: infrav1.ValidCondition, action: applyPhase, subject: failureDomainsApplied},
		},
		"the LatheCluster is another's": {
			change: func(o *observed) { o.results[failureDomainsApplied] = result{err: owned.ErrForeign} },
			want:   summary{ready: "False NotOwned", reached: failureDomainsApplied, requeueAfter: pollInterval},
		},
		"the control plane follows the LatheCluster": {
			change: func(o *observed) { delete(o.results, controlPlaneApplied) },
			want:   summary{reached: failureDomainsApplied, action: applyPhase, subject: controlPlaneApplied},
		},
		"the control plane could not be applied": {
			change: func(o *observed) { o.results[controlPlaneApplied] = result{err: errBroken} },
			want:   summary{ready: "Unknown KubernetesError", reached: controlPlaneApplied, err: errBroken},
		},
		"add-ons do not wait for the control plane": {
			change: func(o *observed) { setStatus(t, o, plan.KubeadmControlPlane, `{}`); delete(o.results, addonsApplied) },
			want:   summary{reached: controlPlaneApplied, action: applyPhase, subject: addonsApplied},
		},
		"an add-on could not be applied": {
			change: func(o *observed) { o.results[addonsApplied] = result{err: errBroken} },
			want:   summary{ready: "Unknown KubernetesError", reached: addonsApplied, err: errBroken},
		},
		"a missing add-on provider holds up only the worker nodes": {
			change: func(o *observed) { o.results[addonsApplied] = result{err: errNotInstalled} },
			want:   summary{ready: "False ProviderMissing", reached: cniReady, requeueAfter: pollInterval},
		},
		"the control plane has a new spec": {
			change: func(o *observed) { o.wanted.Find(plan.KubeadmControlPlane).SetGeneration(1) },
			want:   summary{ready: waitingForControlPlane + "it has not seen its latest spec", reached: controlPlaneAvailable},
		},
		"the control plane is down": {
			change: func(o *observed) {
				setStatus(t, o, plan.KubeadmControlPlane, `{conditions: [{type: Available, status: "False", message: no quorum}]}`)
			},
			want: summary{ready: waitingForControlPlane + "no quorum", reached: controlPlaneAvailable},
		},
		"the control plane is upgrading": {
			change: func(o *observed) {
				setStatus(t, o, plan.KubeadmControlPlane, `{versions: [{version: v1.33.0}, {version: v1.34.0}], conditions: [{type: Available, status: "True"}]}`)
			},
			want: summary{ready: waitingForControlPlane + "not all of its machines have v1.34.0", reached: controlPlaneAvailable},
		},
		"an earlier Cluster API gives one version": {
			change: func(o *observed) {
				setStatus(t, o, plan.KubeadmControlPlane, `{version: v1.34.0, conditions: [{type: Available, status: "True"}]}`)
			},
			want: summary{ready: "True Ready", reached: workersReady},
		},
		"the LatheCluster is the cause": {
			change: func(o *observed) {
				setStatus(t, o, plan.KubeadmControlPlane, `{}`)
				o.latheCluster = &infrav1.LatheCluster{}
				o.latheCluster.Status.Conditions = []metav1.Condition{{Type: infrav1.ReadyCondition, Reason: "Creating", Message: "soon"}}
			},
			want: summary{ready: waitingForControlPlane + "its LatheCluster is at Creating: soon", reached: controlPlaneAvailable},
		},
		"worker nodes do not wait for an add-on": {
			change: func(o *observed) { setStatus(t, o, plan.ResourceSet, `{}`); delete(o.results, workersReady) },
			want:   summary{ready: "False WaitingForCNI: ClusterResourceSet", reached: cniReady, action: applyPhase, subject: workersReady},
		},
		"an add-on failed": {
			change: func(o *observed) {
				setStatus(t, o, plan.ResourceSet, `{conditions: [{type: ResourcesApplied, status: "False", reason: NotApplied, message: bad}]}`)
			},
			want: summary{ready: "False WaitingForCNI: ClusterResourceSet prod-cni is at NotApplied: bad", reached: workersReady},
		},
		"the workload cluster is not connected": {
			change: func(o *observed) { o.connected = false; o.cni = backoff.Attempt[answer]{} },
			want:   summary{ready: "False WaitingForCNI: the cluster's API server", reached: workersReady, requeueAfter: pollInterval, needsConnection: true},
		},
		"the CNI has not been read": {
			change: func(o *observed) { o.cni = backoff.Attempt[answer]{} },
			want:   summary{ready: "False WaitingForCNI", reached: workersReady, action: readCNI, needsConnection: true},
		},
		"the CNI is rolling out": {
			change: func(o *observed) { o.cni.Answer.cniUnready = "1 of 2" },
			want:   summary{ready: "False WaitingForCNI: 1 of 2", reached: workersReady, requeueAfter: pollInterval, needsConnection: true},
		},
		"the CNI could not be read": {
			change: func(o *observed) { o.cni = failed(errBroken) },
			want:   summary{ready: "False WaitingForCNI: etcd is full", reached: workersReady, requeueAfter: backoff.Short.Min, needsConnection: true},
		},
		"the CNI was ready for this spec": {
			change: func(o *observed) { cniWasReady(o, o.plan.Generation) },
			want:   summary{ready: "True Ready", reached: workersReady},
		},
		"the CNI was ready for an earlier spec": {
			change: func(o *observed) { cniWasReady(o, o.plan.Generation-1) },
			want:   summary{ready: "False WaitingForCNI", reached: workersReady, action: readCNI, needsConnection: true},
		},
		"no CNI": {
			change: func(o *observed) {
				o.cni = backoff.Attempt[answer]{}
				o.plan.Spec.CNI.None = true
				o.plan.Status.Validated = specDigest(o.plan.Spec)
			},
			want: summary{ready: "True Ready", reached: workersReady},
		},
		"a group could not be applied": {
			change: func(o *observed) { o.results[workersReady] = result{err: errBroken} },
			want:   summary{ready: "Unknown KubernetesError", reached: workersReady, err: errBroken},
		},
		"a group is rolling": {
			change: func(o *observed) {
				setStatus(t, o, plan.MachineDeployment, `{replicas: 2, readyReplicas: 2, upToDateReplicas: 1}`)
			},
			want: summary{ready: "False WaitingForWorkers: prod-a has 1 of 2", reached: workersReady},
		},
		"a group has a new spec": {
			change: func(o *observed) { o.wanted.Find(plan.MachineDeployment).SetGeneration(1) },
			want:   summary{ready: "False WaitingForWorkers", reached: workersReady},
		},
	})
}

func cniWasReady(o *observed, generation int64) {
	o.cni = backoff.Attempt[answer]{}
	o.plan.Status.Conditions = []metav1.Condition{{Type: cniReady, Status: metav1.ConditionTrue, ObservedGeneration: generation}}
}

func TestFindingsAndTheValidatedDigest(t *testing.T) {
	o := readyPlan(t)
	validating(&o, answered(0, warning), answered(0), answered(0))
	d := decide(o)
	assert.Equal(t, []infrav1.Finding{warning}, d.findings)
	assert.Equal(t, specDigest(o.plan.Spec), d.validated)

	many := slices.Repeat([]infrav1.Finding{mistake}, maxFindings)
	validating(&o, answered(0, warning), answered(0, many...))
	d = decide(o)
	assert.Equal(t, many, d.findings, "mistakes come first")
	assert.Empty(t, d.validated)
}

func TestTheFinalizerComesBeforeTheFirstObject(t *testing.T) {
	o := readyPlan(t)
	clear(o.results)
	assert.False(t, decide(o).changes.addFinalizer)
	o.plan.Finalizers = nil
	assert.True(t, decide(o).changes.addFinalizer)
}

func TestAMachineSetKeepsItsTemplate(t *testing.T) {
	o := readyPlan(t)
	delete(o.results, workersReady)
	o.machineSets = make([]clusterv1.MachineSet, 1)
	o.machineSets[0].Spec.Template.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{Kind: plan.MachineTemplate.Kind, Name: "old"}
	assert.Contains(t, decide(o).changes.keep, owned.Named(schema.GroupVersionKind{Kind: plan.MachineTemplate.Kind}, "old"))
}

func TestAGroupIsNotReadyBeforeItsRolloutShows(t *testing.T) {
	o := readyPlan(t)
	o.wanted.Find(plan.MachineDeployment).SetUID("a")
	deployment, err := owned.As[clusterv1.MachineDeployment](o.wanted.Find(plan.MachineDeployment))
	require.NoError(t, err)
	current := clusterv1.MachineSet{
		ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(&deployment, plan.MachineDeployment)}},
		Spec:       clusterv1.MachineSetSpec{Template: deployment.Spec.Template},
		Status:     clusterv1.MachineSetStatus{Replicas: new(int32(2))},
	}
	readyWith := func(set *clusterv1.MachineSet) string {
		o.machineSets = []clusterv1.MachineSet{*set}
		return summarize(decide(o)).ready
	}
	assert.Contains(t, readyWith(&current), "True Ready")

	for field, change := range map[string]func(*clusterv1.MachineSpec){
		"version":        func(spec *clusterv1.MachineSpec) { spec.Version = "v1.33.0" },
		"machine":        func(spec *clusterv1.MachineSpec) { spec.InfrastructureRef.Name = "old" },
		"kubeadm":        func(spec *clusterv1.MachineSpec) { spec.Bootstrap.ConfigRef.Name = "old" },
		"failure domain": func(spec *clusterv1.MachineSpec) { spec.FailureDomain = "old" },
	} {
		old := current.DeepCopy()
		change(&old.Spec.Template.Spec)
		assert.Contains(t, readyWith(old), "False WaitingForWorkers: prod-a has 0 of 2", field)

		empty := old.DeepCopy()
		empty.Status.Replicas = new(int32(0))
		assert.Contains(t, readyWith(empty), "True Ready", "an empty MachineSet with another "+field)

		old.OwnerReferences[0].UID = "b"
		assert.Contains(t, readyWith(old), "True Ready", "another group's MachineSet with another "+field)
	}
}

func TestSpecMadeComesFromTheCluster(t *testing.T) {
	o := readyPlan(t)
	o.plan.Spec.Made = nil
	assert.Equal(t, &plan.Defaults, decide(o).made)

	o.cluster.Annotations[madeAnnotation] = "{"
	assert.ErrorContains(t, decide(o).err, madeAnnotation)
	assert.Empty(t, decide(o).action)

	o.cluster.Annotations = nil
	assert.Equal(t, &firstReleaseDefaults, decide(o).made)
}

func TestForbiddenChanges(t *testing.T) {
	for name, test := range map[string]struct{ controlPlane, workers, pods, want string }{
		"no change":              {controlPlane: "v1.34.0", workers: "v1.34.0"},
		"the next minor version": {controlPlane: "v1.33.5", workers: "v1.33.5"},
		"a downgrade":            {controlPlane: "v1.34.1", workers: "v1.34.0", want: "cannot go back from v1.34.1"},
		"worker nodes lag":       {controlPlane: "v1.33.0", workers: "v1.32.0", want: "the cluster has v1.32.0, so go to v1.33 first"},
		"another network":        {controlPlane: "v1.34.0", pods: "10.1.0.0/16", want: "must say pods [10.1.0.0/16]"},
	} {
		t.Run(name, func(t *testing.T) {
			o := readyPlan(t)
			o.deployments = make([]clusterv1.MachineDeployment, 1)
			o.deployments[0].Spec.Template.Spec.Version = test.workers
			if test.pods != "" {
				o.cluster.Spec.ClusterNetwork.Pods.CIDRBlocks = []string{test.pods}
			}
			controlPlane := &controlplanev1.KubeadmControlPlane{Spec: controlplanev1.KubeadmControlPlaneSpec{Version: test.controlPlane}}
			findings, err := o.wanted.ForbiddenChanges(o.plan, o.cluster, controlPlane, o.deployments)
			require.NoError(t, err)
			if test.want == "" {
				assert.Empty(t, findings)
				return
			}
			require.Len(t, findings, 1)
			assert.Contains(t, findings[0].Message, test.want)
		})
	}
}

func TestAnEndpointKeepsThePortThatItsSiteReported(t *testing.T) {
	o := readyPlan(t)
	o.plan.Spec.Endpoint = clusterv1.APIEndpoint{Port: 6443}
	o.latheCluster = &infrav1.LatheCluster{}
	require.NoError(t, yaml.Unmarshal([]byte("binding: {madeEndpointPort: 6443}"), &o.latheCluster.Spec))
	o.latheCluster.Spec.ControlPlaneEndpoint.Port = 31000

	wanted, err := render(o, nil)
	require.NoError(t, err)
	latheCluster, err := owned.As[infrav1.LatheCluster](wanted.Infrastructure)
	require.NoError(t, err)
	assert.EqualValues(t, 31000, latheCluster.Spec.ControlPlaneEndpoint.Port)
}

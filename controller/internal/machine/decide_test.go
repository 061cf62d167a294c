package machine

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// decideCase has what was observed, and the Ready condition and next step that follow. Empty means none.
type decideCase struct {
	name        string
	given       []change
	ready, next string
}

func given(changes ...change) []change { return changes }

func observeWith(changes ...change) *observed {
	o := newObserved()
	for _, apply := range changes {
		apply(o)
	}
	return o
}

func runCases(t *testing.T, cases []decideCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			o := observeWith(c.given...)
			before := o.object.DeepCopy()
			d := decide(o)
			object, _ := withStatus(o, d)
			assert.Equal(t, c.ready, describeCondition(object, infrav1.ReadyCondition))
			assert.Equal(t, c.next, describeStep(o, d.next))
			assert.Equal(t, before, o.object, "deciding changes nothing")
		})
	}
}

func unreadableFor(c condition.Condition) change {
	return func(o *observed) { o.readErr = condition.BlockedError{Condition: c} }
}

func pool(claim *ipamv1.IPAddressClaim, address *ipamv1.IPAddress) change {
	return func(o *observed) { o.poolAddresses = []poolAddress{{claim: claim, address: address}} }
}

func withPool(o *observed) { o.object.Spec.AddressesFromPools = []infrav1.PoolAddress{{}} }

func TestBeforeTheVMExists(t *testing.T) {
	unanswered := func(o *observed) { o.object.Spec.Binding.NotAfter = metav1.NewTime(now.Add(time.Minute)) }
	withData := func(o *observed) { o.object.Spec.Build = infrav1.BuildWithData }
	connecting := func(o *observed) { o.site.Live = false }
	recovered := func(o *observed) { backoff.ResetBackoff(o.attempts, o.now) }
	halfDeleted := refused(createVM, "MACHINE_DELETING", "PROGRESS")
	goneNow := func(o *observed) {
		o.attempts[deleteVM] = backoff.Attempt[answer]{Answer: answer{gone: true}, Ended: o.now}
	}
	runCases(t, []decideCase{
		{"no Machine", given(func(o *observed) { o.machine = nil }), "False WaitingForOwner", ""},
		{"no Cluster", given(func(o *observed) { o.cluster = nil }), "False WaitingForOwner", ""},
		{"no infrastructure", given(func(o *observed) { o.cluster.Status = clusterv1.ClusterStatus{} }), "False WaitingForClusterInfrastructure", ""},
		{"no owner id in the cache", given(func(o *observed) { o.latheCluster.Spec.Binding = nil }), "False WaitingForClusterInfrastructure", ""},
		{"paused", given(annotated(clusterv1.PausedAnnotation)), "", ""},
		{"no site", given(unreadableFor(condition.NoSite.Trouble("none"))), "False NoSite", ""},
		{"no credentials", given(unreadableFor(condition.WaitingForSecret.Waiting("none"))), "False WaitingForSecret", ""},
		{"bad credentials", given(unreadableFor(condition.InvalidSecret.Trouble("bad"))), "False InvalidSecret", ""},
		{"a read fails", given(func(o *observed) { o.readErr = errors.New("forbidden") }), "Unknown KubernetesError", "Recheck in 5s"},
		{"connecting", given(connecting), "False Creating", ""},
		{"an outage", given(outage), "Unknown SiteUnreachable", ""},
		{"an invalid block", given(func(o *observed) { o.object.Spec.Blocks["vsphere"] = json.RawMessage(`{"x": 1}`) }), "False InvalidSpec", ""},
		{"its Machine is deleted", given(func(o *observed) { o.machine.DeletionTimestamp = &metav1.Time{} }), "False Deleting", ""},

		{"new", given(), "False Creating", "Create"},
		{"the binding comes before any claim", given(withPool), "False Creating", "SaveBinding"},
		{"the binding is refused", given(withPool, attempted(saveBinding, answer{}, errors.New("no"))), "Unknown KubernetesError", "SaveBinding in 500ms"},
		{"the finalizer was removed", given(bound, func(o *observed) { o.object.Finalizers = nil }), "", "SaveBinding"},
		{"bound", given(bound), "False Creating", "Create"},
		{"built early, without data", given(bound, noData), "False Creating", "Create"},
		{"WithData waits", given(withData, noData), "False WaitingForControlPlane", ""},
		{"a backend that cannot hold waits", given(noData, func(o *observed) { o.site.NeedsDataAtCreate = true }), "False WaitingForControlPlane", ""},
		{
			"a control plane waits for its provider",
			given(withData, noData, func(o *observed) { o.machine.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""} }),
			"False WaitingForBootstrapData", "",
		},
		{"the Secret is missing", given(withData, func(o *observed) { o.hasData = false }), "False WaitingForBootstrapData", "Recheck in 5s"},

		{"no claim", given(bound, pool(nil, nil)), "False Creating", "ClaimAddresses"},
		{"no address", given(bound, pool(&ipamv1.IPAddressClaim{}, nil)), "False WaitingForIPAddress", ""},
		{"an address", given(bound, pool(&ipamv1.IPAddressClaim{}, &ipamv1.IPAddress{})), "False Creating", "Create"},

		{"refused", given(bound, refused(createVM, "QUOTA_EXCEEDED", "TROUBLE")), "False QuotaExceeded", "Create in 500ms"},
		{"refused while it is retried", given(bound, refused(createVM, "QUOTA_EXCEEDED", "TROUBLE"), later(time.Second)), "False QuotaExceeded", "Create"},
		{"refused for long", given(bound, refused(createVM, "NAME_TAKEN", "TROUBLE"), repeatedFor(createVM, time.Hour)), "False NameTaken", "Create in 1m0s"},
		{"refused before the site recovered", given(bound, refused(createVM, "NAME_TAKEN", "TROUBLE"), repeatedFor(createVM, time.Hour), recovered), "False NameTaken", "Create"},
		{"unanswered", given(bound, refused(createVM, "TIMED_OUT", "UNKNOWN")), "Unknown TimedOut", "Create in 500ms"},
		{"answered without marks", given(bound, answered(createVM, vm(stateProvisioning, "CLONING", owner("")))), "False Creating", "Create in 1s"},

		{"a namesake in another namespace", given(bound, refused(createVM, "NOT_OWNED", "TROUBLE")), "False Creating", "SaveBinding"},
		{
			"a namesake in this namespace",
			given(bound, refused(createVM, "NOT_OWNED", "TROUBLE"), event(vm(stateRunning, "RUNNING", owner("other")))),
			"False NotOwned", "Create in 500ms",
		},
		{"a namesake while a Create may take effect", given(bound, unanswered, refused(createVM, "NOT_OWNED", "TROUBLE")), "False NotOwned", "Create in 500ms"},

		{"another site", given(bound, otherSite), "False ChangingSite", "Delete"},
		{"another site while the old one connects", given(bound, otherSite, connecting), "False ChangingSite", ""},
		{"another site while the old one is away", given(bound, otherSite, outage), "Unknown SiteUnreachable", ""},
		{"another site, and a VM that never ran", given(bound, otherSite, event(vm(stateHeld, "WAITING_FOR_DATA"))), "False ChangingSite", "Delete"},
		{"another site, and a VM that runs", given(bound, otherSite, event(vm(stateRunning, "RUNNING"))), "", "SaveBinding"},
		{"another site, and the old one's Secret has gone", given(bound, otherSite, unreadableFor(condition.WaitingForSecret.Waiting("none"))), "Unknown WaitingForSecret", ""},
		{"another site, and the old one is abandoned", given(bound, otherSite, outage, annotated(infrav1.AbandonAnnotation)), "", "SaveBinding"},
		{"back at a site where the VM is half deleted", given(bound, halfDeleted), "False Creating", "Delete"},
		{"back at a site where the VM has now gone", given(bound, halfDeleted, later(time.Second), goneNow), "False MachineDeleting", "Create"},
		{"another site once the old one is empty", given(bound, otherSite, attempted(deleteVM, answer{gone: true}, nil)), "", "SaveBinding"},
	})
}

func TestWhileTheVMIsBuiltAndBootstrapped(t *testing.T) {
	const bootstrap = lathev1.Call_CALL_BOOTSTRAP
	waiting := bootstrapAt("WAITING", "WAITING_FOR_DATA")
	cloning := vm(stateProvisioning, "CLONING", providerID(""), nextCall(bootstrap, 2*time.Second))
	cloningWithoutData := vm(stateProvisioning, "CLONING", providerID(""), nextCall(bootstrap, 2*time.Second), waiting)
	held := vm(stateHeld, "WAITING_FOR_DATA", waiting, nextCall(bootstrap, 0))
	cloneFailed := vm(stateFailed, "CLONE_FAILED", providerID(""), severity("TROUBLE"))
	checking := vm(stateRunning, "RUNNING", bootstrapAt("IN_PROGRESS", "CHECKING"), nextCall(bootstrap, 5*time.Second))
	sshCheck := func(o *observed) { o.object.Spec.SSHCheck = &infrav1.SSHCheck{} }
	missed := func(o *observed) {
		o.node.missed = &corev1.Node{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now)}}
	}
	prompted := func(o *observed) {
		o.object.Annotations = map[string]string{nodeLookupAnnotation: o.now.Format(time.RFC3339)}
	}
	runCases(t, []decideCase{
		{"a step is left to the worker", given(created, event(cloning)), "False Cloning", "AdvanceBootstrap in 2s"},
		{"a step that nobody takes", given(created, event(cloning), later(time.Minute)), "False Cloning", "AdvanceBootstrap"},
		{
			"a long step is asked about less often",
			given(created, event(cloning), answered(advanceBootstrap, cloning), repeatedFor(advanceBootstrap, 20*time.Second)),
			"False Cloning", "AdvanceBootstrap in 20s",
		},
		{"a step without data", given(created, noData, event(cloningWithoutData)), "False Cloning", "AdvanceBootstrap in 2s"},
		{"a failed clone is repeated", given(created, event(cloneFailed)), "False CloneFailed", "Create in 4s"},
		{
			"a clone that keeps failing is repeated less often",
			given(created, event(cloneFailed), answered(createVM, cloneFailed), repeatedFor(createVM, time.Hour)),
			"False CloneFailed", "Create in 5m0s",
		},
		{"a clone that left no trace", given(created, refused(getVM, "MACHINE_NOT_FOUND", "UNKNOWN")), "False Creating", "Create"},
		{"a provider ID is saved first", given(created, event(held)), "", "SaveBinding"},

		{"held", given(built, noData, event(held)), "False WaitingForControlPlane", ""},
		{"held, and the Secret is missing", given(built, event(held), func(o *observed) { o.hasData = false }), "False WaitingForBootstrapData", "Recheck in 5s"},
		{"held, and there is data", given(built, event(held)), "False WaitingForData", "DeliverData"},
		{"held, and the data was sent", given(built, event(held), answered(deliverData, held)), "False WaitingForData", "DeliverData in 3s"},
		{"held, and the data is refused", given(built, event(held), refused(deliverData, "INVALID_SPEC", "TROUBLE")), "False InvalidSpec", "DeliverData in 500ms"},
		{"an answer is ahead of the stream", given(built, event(vm(stateHeld, "WAITING_FOR_DATA", waiting, older)), answered(deliverData, vm(stateProvisioning, "STARTING"))), "False Starting", "Get in 10s"},
		{"the stream is ahead of an answer", given(up, answered(createVM, vm(stateProvisioning, "STARTING", older))), "True Ready", ""},
		{"a step is in trouble", given(built, event(vm(stateProvisioning, "UNSCHEDULABLE", severity("TROUBLE")))), "False Unschedulable", ""},

		{
			"the SSH check keeps its pace",
			given(up, sshCheck, event(checking), answered(advanceBootstrap, checking), repeatedFor(advanceBootstrap, time.Hour)),
			"False Checking", "AdvanceBootstrap in 5s",
		},
		{"the SSH check failed", given(up, event(vm(stateRunning, "RUNNING", bootstrapAt("FAILED", "CHECK_FAILED")))), "False CheckFailed", ""},

		{"up", given(up), "True Ready", ""},
		{"a Node from before the VM ran", given(built, event(vm(stateProvisioning, "STARTING")), node("")), "False Starting", ""},
		{"a Node without a provider ID", given(up, node("")), "True Ready", "SetNodeProviderID"},
		{"the same during an outage", given(up, node(""), outage), "Unknown SiteUnreachable", "SetNodeProviderID"},
		{"a Node that refuses it", given(up, node(""), attempted(setNodeProviderID, answer{}, errors.New("no"))), "Unknown KubernetesError", "SetNodeProviderID in 500ms"},
		{"a Node with another provider ID", given(up, node("other://1")), "False ProviderIDMismatch", ""},
		{"the Nodes cannot be read", given(up, func(o *observed) { o.node.err = errors.New("no") }), "True Ready", "Recheck in 5s"},
		{"the Node has joined", given(up, node(ownID)), "True Ready", "ConfirmJoin"},
		{"Cluster API has found the Node", given(up, func(o *observed) { o.machine.Status.NodeRef.Name = "a" }), "True Ready", "ConfirmJoin"},
		{"the confirmation fails", given(up, node(ownID), refused(confirmJoin, "QUEUE_FULL", "PROGRESS")), "True Ready", "ConfirmJoin in 500ms"},
		{"confirmed", given(up, node(ownID), event(vm(stateRunning, "RUNNING", bootstrapAt("SUCCEEDED", "CONFIRMED")))), "True Ready", ""},
		{"Cluster API may miss the Node", given(up, missed), "True Ready", "PromptNodeLookup in 5s"},
		{"the prompts back off", given(up, missed, later(20*time.Second), prompted), "True Ready", "PromptNodeLookup in 20s"},
	})
}

func TestOnceTheVMExists(t *testing.T) {
	notFound := refused(getVM, "MACHINE_NOT_FOUND", "UNKNOWN")
	noEvent := func(o *observed) { o.site.Report.Machine = nil }
	failed := vm(stateFailed, "BROKEN", severity("TROUBLE"))
	running := vm(stateRunning, "RUNNING", bootstrapAt("SUCCEEDED", "DELIVERED"))
	givenID := func(o *observed) { o.object.Spec.ProviderID = ownID }
	runCases(t, []decideCase{
		{"an outage", given(up, outage), "Unknown SiteUnreachable", ""},
		{"a break within the grace period", given(up, func(o *observed) { o.site.Live = false }), "", ""},
		{"its credentials are missing", given(up, unreadableFor(condition.WaitingForSecret.Waiting("none"))), "Unknown WaitingForSecret", ""},
		{"its Machine is missing", given(up, func(o *observed) { o.machine = nil }), "Unknown WaitingForOwner", ""},
		{"another name for its site", given(up, otherSite), "", "SaveBinding"},
		{"switched off", given(up, event(vm(stateStopped, "POWERED_OFF", severity("TROUBLE")))), "False PoweredOff", ""},
		{"its host is away", given(up, event(vm(stateStopped, "HOST_UNREACHABLE", severity("UNKNOWN")))), "Unknown HostUnreachable", ""},
		{"someone is deleting it", given(up, event(vm(stateDeleting, "REMOVING"))), "False Removing", ""},

		{"missing from the stream", given(up, removed), "", "Get"},
		{"an answer from before that", given(up, answered(confirmJoin, running), removed), "", "Get"},
		{"Get finds it", given(up, noEvent, answered(getVM, running)), "True Ready", "Recheck in 30s"},
		{"that answer expires", given(up, noEvent, answered(getVM, running), later(answerLife)), "", "Get"},
		{"Get fails", given(up, noEvent, refused(getVM, "QUEUE_FULL", "PROGRESS")), "Unknown QueueFull", "Get in 500ms"},
		{"Get finds one without marks", given(up, noEvent, answered(getVM, vm(stateRunning, "RUNNING", owner("")))), "Unknown Running", "Get in 30s"},
		{"Get finds nothing", given(up, noEvent, notFound), "False Vanished", "MarkForRemediation"},
		{"an event since then", given(up, notFound, func(o *observed) { o.site.Report.Received = now }), "True Ready", ""},
		{"someone has released the VM", given(up, noEvent, refused(getVM, "MARKS_REMOVED", "UNKNOWN")), "Unknown MarksRemoved", "Get in 500ms"},
		{"Get finds a later VM", given(up, noEvent, answered(getVM, vm(stateRunning, "RUNNING", providerID("vsphere://2")))), "False Vanished", "MarkForRemediation"},
		{"Get finds another's while it is built", given(created, answered(getVM, vm(stateRunning, "RUNNING", owner("other")))), "False NotOwned", "Get in 30s"},

		{"failed after it ran", given(up, event(failed)), "False Broken", "MarkForRemediation"},
		{"failed before it ran", given(built, event(failed)), "False Broken", ""},
		{"failed after a move", given(built, event(failed), func(o *observed) { o.machine.Spec.ProviderID = ownID }), "False Broken", "MarkForRemediation"},
		{"ended from outside before it ran", given(built, event(vm(stateFailed, "TERMINATED", severity("EXTERNAL")))), "False Terminated", "MarkForRemediation"},
		{"failed, to be deleted", given(up, event(failed), annotated(infrav1.DeleteOnFailureAnnotation)), "False Broken", "DeleteOwnerMachine"},
		{
			"failed and marked",
			given(up, event(failed), func(o *observed) { o.machine.Annotations = map[string]string{clusterv1.RemediateMachineAnnotation: ""} }),
			"False Broken", "",
		},
		{"a failure stays", given(up, func(o *observed) { o.object.Status.Failure = &infrav1.Failure{Reason: "Broken"} }), "False Broken", ""},

		{"a provider ID from the user", given(givenID), "", "SaveBinding"},
		{"it is looked for", given(givenID, bound), "", "Get"},
		{"it is Lathe's", given(givenID, bound, event(running)), "", "SaveBinding"},
		{"it is not there", given(givenID, bound, notFound), "Unknown UnknownProviderID", "Get in 500ms"},
		{"it is another's", given(givenID, bound, answered(getVM, vm(stateRunning, "RUNNING", owner("other")))), "Unknown UnknownProviderID", "Get in 30s"},
	})
}

func TestDeletion(t *testing.T) {
	const again = lathev1.Call_CALL_DELETE
	stopping := answered(deleteVM, vm(stateDeleting, "SHUTTING_DOWN", nextCall(again, 2*time.Second), older))
	stopped := func(o *observed) {
		event(vm(stateDeleting, "REMOVING", nextCall(again, 0)))(o)
		o.site.Report.Received = now
	}
	orphaned := func(o *observed) { o.machine, o.cluster, o.latheCluster = nil, nil, nil }
	runCases(t, []decideCase{
		{"paused", given(up, deleted, annotated(clusterv1.PausedAnnotation)), "", ""},
		{"moved", given(up, deleted, annotated("clusterctl.cluster.x-k8s.io/delete-for-move")), "", ""},
		{"begun", given(up, deleted), "False Deleting", "Delete"},
		{"without any owner", given(up, deleted, orphaned), "False Deleting", "Delete"},
		{"without credentials", given(up, deleted, unreadableFor(condition.WaitingForSecret.Waiting("none"))), "False WaitingForSecret", ""},
		{"before the pool is known", given(up, deleted, func(o *observed) { o.site.Client = nil }), "False Deleting", ""},
		{"during an outage", given(up, deleted, outage), "Unknown SiteUnreachable", "Delete"},
		{"refused", given(up, deleted, refused(deleteVM, "BACKEND_ERROR", "UNKNOWN")), "Unknown BackendError", "Delete in 500ms"},
		{"under way", given(up, deleted, stopping), "False ShuttingDown", "Delete in 2s"},
		{"the next step is due", given(up, deleted, stopping, stopped), "False ShuttingDown", "Delete in 100ms"},
		{"the stream has lost it", given(up, deleted, stopping, removed), "False ShuttingDown", "Delete in 100ms"},
		{"gone", given(up, deleted, attempted(deleteVM, answer{gone: true}, nil)), "", "RemoveFinalizer"},
		{"another's", given(up, deleted, refused(deleteVM, "NOT_OWNED", "TROUBLE")), "", "RemoveFinalizer"},
		{"no binding", given(bound, deleted, func(o *observed) { o.object.Spec.Binding = nil }), "", "RemoveFinalizer"},
		{"abandoned", given(up, deleted, outage, annotated(infrav1.AbandonAnnotation)), "", "RemoveFinalizer"},
		{"held by another finalizer", given(up, deleted, func(o *observed) { o.object.Finalizers = []string{"other"} }), "", ""},
	})
}

func TestWhatIsSaved(t *testing.T) {
	first := infrav1.Binding{Object: "a", Site: infrav1.Site{Name: "lab"}, Name: "a", Owner: "c/1"}
	assert.Equal(t, &first, decide(observeWith(withPool)).binding)

	renamed := decide(observeWith(bound, refused(createVM, "NOT_OWNED", "TROUBLE"))).binding
	assert.Regexp(t, "^a-[0-9a-f]{8}$", renamed.Name)

	reported := decide(observeWith(created, event(vm(stateRunning, "RUNNING"))))
	assert.Equal(t, ownID, reported.providerID)
	assert.Equal(t, "from-event", reported.binding.Handle)

	moved := decide(observeWith(up, otherSite))
	assert.Equal(t, ownID, moved.providerID)
	assert.Equal(t, "other", moved.binding.Site.Name)
	assert.Equal(t, "handle", moved.binding.Handle)

	kept := decide(observeWith(bound, otherSite, event(vm(stateRunning, "RUNNING"))))
	assert.Equal(t, "lab", kept.binding.Site.Name, "the handle is the old site's")

	assert.Nil(t, decide(observeWith(bound, otherSite, attempted(deleteVM, answer{gone: true}, nil))).binding)
}

func TestTheStatusIsWrittenOnceAndKeepsItsHistory(t *testing.T) {
	withAddress := func(m *lathev1.Machine) {
		m.FailureDomain = "rack"
		m.Addresses = []*lathev1.Address{{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP, Address: "192.0.2.7"}}
	}
	o := observeWith(built, event(vm(stateRunning, "RUNNING", bootstrapAt("SUCCEEDED", "DELIVERED"), withAddress)))
	running, changed := withStatus(o, decide(o))
	require.True(t, changed)
	assert.True(t, *running.Status.Initialization.Provisioned)
	assert.Equal(t, now, running.Status.Since.UTC())

	o.object = running
	later(time.Hour)(o)
	again, changed := withStatus(o, decide(o))
	assert.False(t, changed)
	assert.Equal(t, running, again)

	outage(o)
	unknown, _ := withStatus(o, decide(o))
	assert.Equal(t, "Unknown SiteUnreachable", describeCondition(unknown, infrav1.ProvisionedCondition))
	assert.Equal(t, "True Delivered", describeCondition(unknown, infrav1.BootstrappedCondition))
	assert.Equal(t, "192.0.2.7", unknown.Status.Addresses[0].Address)
	assert.Equal(t, "rack", unknown.Status.FailureDomain)
}

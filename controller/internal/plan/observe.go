package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// observed is everything that a decision rests on.
type observed struct {
	now  time.Time
	plan *infrav1.LatheClusterPlan
	// cluster is nil unless the plan has made one.
	cluster  *clusterv1.Cluster
	paused   bool
	machines []machine

	// The rest is read only for a plan that runs its phases. blocked says why some of it could not be.
	blocked         error
	wanted          *plan.Objects
	latheCluster    *infrav1.LatheCluster
	controlPlanes   []controlplanev1.KubeadmControlPlane
	deployments     []clusterv1.MachineDeployment
	machineSets     []clusterv1.MachineSet
	configTemplates []bootstrapv1.KubeadmConfigTemplate
	// inputs identifies, in the History, what the plan's calls are made of.
	inputs string

	// These are set until the spec is validated. findings need no call, and site is that of nextCheck.
	findings []infrav1.Finding
	checks   []check
	site     sites.Snapshot

	// connected is true while there is a connection to the workload cluster, from which cni was read.
	connected bool
	cni       backoff.Attempt[answer]
	// results has the phases that this reconcile has applied, by their condition's type.
	results map[string]result
}

// check is one call of the validation: to a site, or the dry run.
type check struct {
	name string
	last backoff.Attempt[answer]
	// site is nil for the dry run. blocked says why the site cannot be asked, and there is then no request.
	site    *plan.Check
	blocked error
	target  target.Target
	request *lathev1.ValidateRequest
}

// answer is what the History keeps of a call.
type answer struct {
	// findings are a check's.
	findings []infrav1.Finding
	// cniUnready says why the CNI has not rolled out, and is empty if it has.
	cniUnready string
}

// result is what came of applying a phase's changes.
type result struct {
	live []*owned.Object
	err  error
}

func (r *reconciler) observe(ctx context.Context, object *infrav1.LatheClusterPlan) (observed, error) {
	cluster, err := getOwned[clusterv1.Cluster](ctx, r.owned, object, plan.Cluster, object.Name)
	// The dry run reports a Cluster of another owner.
	if err != nil && !errors.Is(err, owned.ErrForeign) {
		return observed{}, fmt.Errorf("reading the Cluster: %w", err)
	}
	o := observed{now: r.env.Clock.Now(), plan: object, cluster: cluster, paused: objects.Paused(object, cluster), results: map[string]result{}}
	if cluster != nil {
		o.machines, err = r.observeMachines(ctx, object)
		if err != nil {
			return observed{}, err
		}
	}
	runsPhases := !o.paused && object.DeletionTimestamp == nil && !isClusterAbsent(o)
	if runsPhases {
		o.blocked = r.observePhases(ctx, &o)
	}

	// An object follows one site at a time, so the plan follows the one that it asks next.
	key := client.ObjectKeyFromObject(object)
	if next := nextCheck(o.checks); next != nil && next.request != nil {
		o.site = r.sites.Subscribe(key, next.target, "")
	} else {
		r.sites.Unsubscribe(key)
	}
	return o, nil
}

func (r *reconciler) observePhases(ctx context.Context, o *observed) error {
	secrets, err := r.readSecrets(ctx, o.plan)
	if err != nil {
		return err
	}
	o.latheCluster, err = objects.Find[infrav1.LatheCluster](ctx, r.env.Client, o.plan.Namespace, o.plan.Name)
	if err != nil {
		return err
	}
	o.deployments, err = listOwned[clusterv1.MachineDeployment](ctx, r.owned, o.plan, plan.MachineDeployment)
	if err != nil {
		return err
	}
	o.machineSets, err = listOwned[clusterv1.MachineSet](ctx, r.owned, o.plan, plan.MachineSet)
	if err != nil {
		return err
	}
	o.configTemplates, err = listOwned[bootstrapv1.KubeadmConfigTemplate](ctx, r.owned, o.plan, plan.ConfigTemplate)
	if err != nil {
		return err
	}
	o.controlPlanes, err = listOwned[controlplanev1.KubeadmControlPlane](ctx, r.owned, o.plan, plan.KubeadmControlPlane)
	if err != nil {
		return err
	}
	o.wanted, err = render(*o, secrets)
	if err != nil {
		return err
	}

	key := client.ObjectKeyFromObject(o.plan)
	_, err = r.workloads.GetUncachedClient(ctx, key)
	o.connected = err == nil
	o.inputs = fmt.Sprintf("%s/%d/", o.plan.UID, o.plan.Generation)
	if isValidated(*o) {
		o.cni = r.actions.GetOrReset(key, o.inputs)[string(readCNI)]
		return nil
	}
	return r.observeChecks(ctx, o)
}

// readSecrets returns the data of the Secrets that the plan passes on to its cluster and its machines, by name.
func (r *reconciler) readSecrets(ctx context.Context, object *infrav1.LatheClusterPlan) (map[string]map[string][]byte, error) {
	secrets := map[string]map[string][]byte{}
	for _, name := range plan.Secrets(object.Spec) {
		secret, err := objects.Find[corev1.Secret](ctx, r.env.Client, object.Namespace, name)
		if err != nil {
			return nil, err
		}
		if secret == nil {
			waiting := condition.WaitingForSecret.Waiting("waiting for the credentials in Secret %s to exist", name)
			return nil, condition.BlockedError{Condition: waiting.AsUnknown()}
		}
		secrets[name] = secret.Data
	}
	return secrets, nil
}

// observeChecks finds the mistakes that need no call, and lists the calls that look for others.
func (r *reconciler) observeChecks(ctx context.Context, o *observed) error {
	o.findings = slices.Clone(o.wanted.Findings)
	var existing *infrav1.LatheCluster
	if o.cluster != nil {
		existing = o.latheCluster
		controlPlane, err := getOwned[controlplanev1.KubeadmControlPlane](ctx, r.owned, o.plan, plan.KubeadmControlPlane, plan.ControlPlaneName(o.plan.Name))
		if err != nil {
			return err
		}
		forbidden, err := o.wanted.ForbiddenChanges(o.plan, o.cluster, controlPlane, o.deployments)
		if err != nil {
			return err
		}
		o.findings = append(o.findings, forbidden...)
	}
	siteChecks, err := o.wanted.Checks(o.plan, existing)
	if err != nil {
		o.findings = append(o.findings, infrav1.Finding{Field: "spec", Message: err.Error()})
	}
	// The API server would only repeat the mistakes that were found so far.
	needsDryRun := len(o.findings) == 0

	for _, site := range siteChecks {
		c := check{name: string(validateSite) + " " + site.SiteField(), site: site}
		c.target, c.blocked = r.env.Resolve(ctx, o.plan.Namespace, site.Site, site.Backend, site.Scope)
		if why := condition.FromError(c.blocked); why.Reason == string(condition.InvalidSecret) {
			o.findings = append(o.findings, infrav1.Finding{Field: site.SiteField(), Message: why.Message})
			continue
		}
		if c.blocked == nil {
			c.request = site.Request(c.target)
		}
		o.inputs += target.Fingerprint(c.request)
		o.checks = append(o.checks, c)
	}
	if needsDryRun {
		o.checks = append(o.checks, check{name: string(dryRun)})
	}
	attempts := r.actions.GetOrReset(client.ObjectKeyFromObject(o.plan), o.inputs)
	for i, c := range o.checks {
		o.checks[i].last = attempts[c.name]
	}
	return nil
}

// getOwned returns one of a plan's objects, or nil if there is none.
func getOwned[T any](ctx context.Context, keeper *owned.Keeper, owner client.Object, kind schema.GroupVersionKind, name string) (*T, error) {
	object, err := keeper.Get(ctx, owner, kind, name)
	if err != nil || object == nil {
		return nil, err
	}
	typed, err := owned.As[T](object)
	return &typed, err
}

func listOwned[T any](ctx context.Context, keeper *owned.Keeper, owner client.Object, kind schema.GroupVersionKind) ([]T, error) {
	list, err := keeper.List(ctx, owner, kind)
	if err != nil {
		return nil, err
	}
	typed := make([]T, len(list))
	for i := range list {
		typed[i], err = owned.As[T](&list[i])
		if err != nil {
			return nil, err
		}
	}
	return typed, nil
}

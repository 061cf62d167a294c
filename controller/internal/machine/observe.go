package machine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// observed is all that one reconcile knows.
type observed struct {
	now    time.Time
	object *infrav1.LatheMachine
	// Each of these is nil if there is none.
	machine      *clusterv1.Machine
	cluster      *clusterv1.Cluster
	latheCluster *infrav1.LatheCluster

	// evacuation is nil unless the VM is on its way off a host.
	evacuation *evacuation

	// site is where calls go, with the stream's latest report on the machine.
	site sites.Snapshot
	// attempts has how each action last ended, and inputs is the fingerprint that they are kept under.
	attempts map[action]backoff.Attempt[answer]
	inputs   string

	// These are read only while the machine may need them.
	newOwnerID    string
	hasNamesake   bool
	hasData       bool
	poolAddresses []poolAddress
	node          observedNode

	// readErr says why the site, or something that the machine needs to be built, could not be read. It is a
	// condition.BlockedError if the machine only has to wait, as for a Secret.
	readErr error
}

// observe reads all that decide needs. It also subscribes to the site and the workload cluster, so that their news
// brings the next reconcile.
func (r *reconciler) observe(ctx context.Context, object *infrav1.LatheMachine) (*observed, error) {
	key := client.ObjectKeyFromObject(object)
	o := &observed{now: r.Clock.Now(), object: object, evacuation: evacuationOf(object)}
	if err := r.observeOwners(ctx, o); err != nil {
		return nil, err
	}
	if err := r.observeNamesakes(ctx, o); err != nil {
		return nil, err
	}

	if o.needsSite() {
		o.site, o.readErr = r.observeSite(ctx, o)
	}
	if !o.needsSite() || o.readErr != nil {
		r.sites.Unsubscribe(key)
	}
	o.inputs = fingerprintInputs(o)
	o.attempts = r.actions.GetOrReset(key, o.inputs)
	backoff.ResetBackoff(o.attempts, o.site.LiveSince)

	if o.site.Live && !o.isDeleting() && !o.mustClearOldSite() {
		o.readErr = r.observeBuildInputs(ctx, o)
	}
	switch {
	case o.needsNode():
		o.node = r.observeNode(ctx, o)
	// An evacuation reads the workload cluster only in its actions, so that a cluster that hangs holds up no reconcile here.
	case o.evacuation != nil && o.needsSite() && !o.isDeleting():
		r.workloads.Want(key, client.ObjectKeyFromObject(o.cluster))
	default:
		r.workloads.Release(key)
	}
	return o, nil
}

func (r *reconciler) observeOwners(ctx context.Context, o *observed) error {
	var err error
	o.machine, err = util.GetOwnerMachine(ctx, r.Client, o.object.ObjectMeta)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the Machine: %w", err)
	}
	clusterName := objects.ClusterName(o.object)
	if o.machine != nil {
		clusterName = o.machine.Spec.ClusterName
	}
	o.cluster, err = objects.Find[clusterv1.Cluster](ctx, r.Client, o.object.Namespace, clusterName)
	if err != nil {
		return fmt.Errorf("reading the Cluster: %w", err)
	}
	o.latheCluster, err = r.LatheClusterOf(ctx, o.cluster)
	if err != nil {
		return fmt.Errorf("reading the LatheCluster: %w", err)
	}
	return nil
}

// observeNamesakes finds out whether another LatheMachine of the namespace has or wants the name that an unbound one wants,
// which a nameTemplate makes possible. A worker would give both the same VM. The cache gets objects in the order in which
// they were written, so the later of the two always sees the earlier.
func (r *reconciler) observeNamesakes(ctx context.Context, o *observed) error {
	if o.object.Spec.Binding != nil {
		return nil
	}
	var found infrav1.LatheMachineList
	withName := client.MatchingFields{byNameAtSite: o.wantedName()}
	if err := r.Client.List(ctx, &found, client.InNamespace(o.object.Namespace), withName, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing the LatheMachines with the same name at the site: %w", err)
	}
	o.hasNamesake = slices.ContainsFunc(found.Items, func(other infrav1.LatheMachine) bool { return other.Name != o.object.Name })
	return nil
}

// observeSite subscribes to the site that calls go to. That is the one in the spec, or else the LatheCluster's, or else
// the binding's. Only while the previous site is being cleared does the binding's come first.
func (r *reconciler) observeSite(ctx context.Context, o *observed) (sites.Snapshot, error) {
	site, scope := o.wantedSite()
	backend := o.object.Spec.Blocks.Backend()
	if binding := o.object.Spec.Binding; binding != nil {
		scope = binding.Scope
		site = cmp.Or(site, &binding.Site)
	}
	if o.mustClearOldSite() {
		site = &o.object.Spec.Binding.Site
		// The spec's block may be the new site's already.
		backend = ""
	}
	if site == nil {
		noSite := condition.NoSite.Trouble("spec.site is required, since Cluster %s has no LatheCluster", o.cluster.Name)
		return sites.Snapshot{}, condition.BlockedError{Condition: noSite}
	}
	resolved, err := r.Resolve(ctx, o.object.Namespace, *site, backend, scope)
	if err != nil {
		return sites.Snapshot{}, err
	}
	return r.sites.Subscribe(client.ObjectKeyFromObject(o.object), resolved, o.nameAtSite()), nil
}

// observeBuildInputs reads what a VM is made from. Some of these reads go to the API server, so each is made only while
// it is needed.
func (r *reconciler) observeBuildInputs(ctx context.Context, o *observed) error {
	var err error
	if o.object.Spec.Binding == nil {
		o.newOwnerID, err = r.ownerID(ctx, o)
		if err != nil {
			return err
		}
	}
	mayCreate := o.object.Spec.ProviderID == ""
	if mayCreate {
		o.poolAddresses, err = r.observePoolAddresses(ctx, o.object)
		if err != nil {
			return err
		}
	}
	if mayCreate || lacksData(latestReport(o).Machine) {
		o.hasData, err = r.dataSecrets.exists(ctx, o)
	}
	return err
}

// ownerID returns the owner id that a cluster's machines share. A move changes the Cluster's UID, from which a new id
// is made, so an id that is in use comes first.
func (r *reconciler) ownerID(ctx context.Context, o *observed) (string, error) {
	if o.latheCluster != nil && o.latheCluster.Spec.Binding != nil {
		return o.latheCluster.Spec.Binding.Owner, nil
	}
	var siblings infrav1.LatheMachineList
	inCluster := client.MatchingFields{objects.ByCluster: o.cluster.Name}
	if err := r.Client.List(ctx, &siblings, client.InNamespace(o.object.Namespace), inCluster, client.UnsafeDisableDeepCopy); err != nil {
		return "", fmt.Errorf("listing the cluster's LatheMachines: %w", err)
	}
	for _, sibling := range siblings.Items {
		if sibling.Spec.Binding != nil {
			return sibling.Spec.Binding.Owner, nil
		}
	}
	return target.NewOwnerID(o.cluster), nil
}

// fingerprintInputs covers what could change the result of an action. When it changes, the earlier attempts are dropped
// with their back-off and answers, so that a correction is tried at once.
func fingerprintInputs(o *observed) string {
	inputs := fmt.Sprintln(o.object.UID, o.nameAtSite(), o.site.Key, o.isDeleting(), o.mustClearOldSite())
	if o.isDeleting() || o.machine == nil || o.cluster == nil {
		return inputs
	}
	// An invalid spec gives no request, and decideCreate reports it.
	request, _ := createRequest(o)
	return inputs + o.dataSecretName() + target.Fingerprint(request)
}

func (o *observed) isPaused() bool { return objects.Paused(o.object, o.cluster) }

func (o *observed) isDeleting() bool { return o.object.DeletionTimestamp != nil }

func (o *observed) needsSite() bool {
	switch {
	case o.isPaused():
		return false
	case o.isDeleting():
		return o.object.Spec.Binding != nil
	default:
		return o.object.Status.Failure == nil && !waitingForOwners(o).IsSet()
	}
}

// wantedSite returns the machine's own site and scope, or else its LatheCluster's. The site is nil if there is neither.
func (o *observed) wantedSite() (*infrav1.Site, string) {
	spec := o.object.Spec
	if spec.Site != nil || o.latheCluster == nil {
		return spec.Site, spec.Scope
	}
	return &o.latheCluster.Spec.Site, cmp.Or(spec.Scope, o.latheCluster.Spec.Scope)
}

// siteDiffersFromBinding is true if the user has named another site, or other credentials, since the binding was saved.
func (o *observed) siteDiffersFromBinding() bool {
	wanted, _ := o.wantedSite()
	binding := o.object.Spec.Binding
	return wanted != nil && binding != nil && !equality.Semantic.DeepEqual(*wanted, binding.Site)
}

// mustClearOldSite is true if the site was changed before a Create succeeded. Calls then still go to the old site,
// where a Create may have left something. Once there is a VM, a new site is taken as another way to the same platform.
// That is safe, since a worker refuses a handle from another platform.
func (o *observed) mustClearOldSite() bool { return o.siteDiffersFromBinding() && !o.isCreated() }

// isCreated is true if the spec has a handle or a provider ID. With only a handle, the VM is being built. With both, it
// exists. With only a provider ID, the user has supplied that, and the VM has yet to be found.
func (o *observed) isCreated() bool { return o.object.Spec.ProviderID != "" || o.handle() != "" }

// wantedName returns the machine's name, unless that is taken. createRequest reports a nameTemplate that is not valid, so
// nothing is built under the name that stands in for it.
func (o *observed) wantedName() string {
	name, _ := target.MachineName(o.object)
	return name
}

// distinctName returns the name that the machine takes if another has the one that it wants.
func (o *observed) distinctName() string { return target.DistinctMachineName(o.object) }

// nameAtSite returns the name in the binding, or the one that a new binding gets.
func (o *observed) nameAtSite() string {
	switch {
	case o.object.Spec.Binding != nil:
		return o.object.Spec.Binding.Name
	case o.hasNamesake:
		return o.distinctName()
	default:
		return o.wantedName()
	}
}

func (o *observed) handle() string {
	if o.object.Spec.Binding == nil {
		return ""
	}
	return o.object.Spec.Binding.Handle
}

func (o *observed) dataSecretName() string {
	return ptr.Deref(o.machine.Spec.Bootstrap.DataSecretName, "")
}

func lacksData(vm *lathev1.Machine) bool {
	return vm.GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING
}

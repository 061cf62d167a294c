package cluster

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// observed is all that one reconcile knows.
type observed struct {
	now    time.Time
	object *infrav1.LatheCluster
	// cluster is nil if there is none.
	cluster *clusterv1.Cluster
	// hasMachines is read only during deletion.
	hasMachines bool

	// site is where calls go, unless siteErr says why that is not known.
	site    sites.Snapshot
	siteErr error
	// spec is the object's as a worker takes it, unless specErr says what is wrong with it.
	spec    *lathev1.ClusterSpec
	specErr error

	// attempts has how each action last ended, and inputs is the fingerprint that they are kept under.
	attempts map[action]backoff.Attempt[answer]
	inputs   string
}

// answer is what a worker said to a call.
type answer struct {
	cluster    *lathev1.Cluster
	handle     string
	retryAfter time.Duration
	// gone is Delete's word that nothing is left.
	gone bool
}

// observe reads all that decide needs. It also subscribes to the site's health.
func (r *reconciler) observe(ctx context.Context, object *infrav1.LatheCluster) (*observed, error) {
	key := client.ObjectKeyFromObject(object)
	cluster, err := util.GetOwnerCluster(ctx, r.Client, object.ObjectMeta)
	if client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the Cluster: %w", err)
	}
	o := &observed{now: r.Clock.Now(), object: object, cluster: cluster}
	o.spec, o.specErr = target.ClusterSpec(object.Spec)

	clusterName := objects.ClusterName(object)
	if o.isDeleting() && clusterName != "" {
		machines := r.Lookup(ctx, &infrav1.LatheMachineList{}, object.Namespace, objects.ByCluster, clusterName)
		o.hasMachines = len(machines) > 0
	}

	if o.needsSite() {
		o.site, o.siteErr = r.observeSite(ctx, o)
	}
	if !o.needsSite() || o.siteErr != nil {
		r.sites.Unsubscribe(key)
	}

	// The inputs cover what could change the result of an action, so that a correction is tried at once.
	o.inputs = fmt.Sprintln(object.UID, o.binding().Name, o.site.Key, o.isDeleting(), o.mustClearOldSite()) + target.Fingerprint(o.spec)
	o.attempts = r.actions.GetOrReset(key, o.inputs)
	backoff.ResetBackoff(o.attempts, o.site.LiveSince)
	return o, nil
}

func (r *reconciler) observeSite(ctx context.Context, o *observed) (sites.Snapshot, error) {
	spec := o.object.Spec
	site, scope, backend := spec.Site, spec.Scope, spec.Blocks.Backend()
	if spec.Binding != nil {
		scope = spec.Binding.Scope
	}
	if o.mustClearOldSite() {
		site = spec.Binding.Site
		// The spec's block may be the new site's already.
		backend = ""
	}
	resolved, err := r.Resolve(ctx, o.object.Namespace, site, backend, scope)
	if err != nil {
		return sites.Snapshot{}, err
	}
	return r.sites.Subscribe(client.ObjectKeyFromObject(o.object), resolved, ""), nil
}

func (o *observed) isPaused() bool { return objects.Paused(o.object, o.cluster) }

func (o *observed) isDeleting() bool { return o.object.DeletionTimestamp != nil }

// isProvisioned is true once the cluster has been ready.
func (o *observed) isProvisioned() bool {
	return ptr.Deref(o.object.Status.Initialization.Provisioned, false)
}

// isWaitingForEndpoint is true while a hosted control plane has yet to say where it is.
func (o *observed) isWaitingForEndpoint() bool {
	spec := o.object.Spec
	return spec.WaitForEndpoint && spec.ControlPlaneEndpoint.Host == "" && o.cluster.Spec.ControlPlaneEndpoint.Host == ""
}

func (o *observed) needsSite() bool {
	switch {
	case o.isPaused():
		return false
	case o.isDeleting():
		return o.object.Spec.Binding != nil
	default:
		return o.cluster != nil
	}
}

// binding returns an empty binding if the object has none.
func (o *observed) binding() *infrav1.Binding {
	if o.object.Spec.Binding == nil {
		return &infrav1.Binding{}
	}
	return &o.object.Spec.Binding.Binding
}

// siteDiffersFromBinding is true if the user has named another site, or other credentials, since the binding was saved.
func (o *observed) siteDiffersFromBinding() bool {
	spec := o.object.Spec
	return spec.Binding != nil && !equality.Semantic.DeepEqual(spec.Site, spec.Binding.Site)
}

// mustClearOldSite is true if the site was changed before an Ensure succeeded. Calls then still go to the old site,
// where an Ensure may have left something. Once there is a handle, a new site is taken as another way to the same
// platform. That is safe, since a worker refuses a handle from another platform.
func (o *observed) mustClearOldSite() bool {
	return o.siteDiffersFromBinding() && o.binding().Handle == "" && !o.isProvisioned()
}

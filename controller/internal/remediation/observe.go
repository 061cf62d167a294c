package remediation

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// observed is all that one reconcile knows.
type observed struct {
	now     time.Time
	request *infrav1.LatheRemediation
	// Each of these is nil if there is none. machine is also nil unless it owns the request.
	machine      *clusterv1.Machine
	cluster      *clusterv1.Cluster
	latheMachine *infrav1.LatheMachine
	// peers are the other control-plane machines, if this is one.
	peers []peer

	// site is read only for a machine that has been built. siteErr says why it could not be.
	site    sites.Snapshot
	siteErr error
	// history has how each action last ended, and inputs is the fingerprint that it is kept under.
	history map[string]backoff.Attempt[*powerAnswer]
	inputs  string
}

type powerAnswer = lathev1.PowerMachineResponse

func (r *reconciler) observe(ctx context.Context, request *infrav1.LatheRemediation) (*observed, error) {
	o := &observed{now: r.env.Clock.Now(), request: request}
	if err := r.observeMachine(ctx, o); err != nil {
		return nil, err
	}

	key := client.ObjectKeyFromObject(request)
	needsSite := !o.isPaused() && o.isBuilt()
	if needsSite {
		o.site, o.siteErr = r.observeSite(ctx, o)
	}
	if !needsSite || o.siteErr != nil {
		r.sites.Unsubscribe(key)
	}
	o.inputs = string(request.UID) + o.site.Key
	o.history = r.actions.GetOrReset(key, o.inputs)
	backoff.ResetBackoff(o.history, o.site.LiveSince)

	var err error
	if needsSite && util.IsControlPlaneMachine(o.machine) {
		o.peers, err = r.observePeers(ctx, o.machine)
	}
	return o, err
}

// observeMachine reads the Machine from the API server, since the cache drops most of a Machine's conditions.
func (r *reconciler) observeMachine(ctx context.Context, o *observed) error {
	namespace := o.request.Namespace
	var err error
	o.cluster, err = objects.Find[clusterv1.Cluster](ctx, r.env.Client, namespace, objects.ClusterName(o.request))
	if err != nil {
		return fmt.Errorf("reading the Cluster: %w", err)
	}
	machine, err := objects.Find[clusterv1.Machine](ctx, r.env.APIReader, namespace, o.request.Name)
	if err != nil {
		return fmt.Errorf("reading the Machine: %w", err)
	}
	owner := machineOwner(o.request)
	if machine == nil || owner == nil || owner.UID != machine.UID || machine.Spec.ClusterName != objects.ClusterName(o.request) {
		return nil
	}
	o.machine = machine
	o.latheMachine, err = objects.Find[infrav1.LatheMachine](ctx, r.env.Client, namespace, latheMachineName(machine))
	if err != nil {
		return fmt.Errorf("reading the LatheMachine: %w", err)
	}
	return nil
}

// observeSite subscribes to the binding's site, which the LatheMachine's reconciler keeps up to date.
func (r *reconciler) observeSite(ctx context.Context, o *observed) (sites.Snapshot, error) {
	spec := o.latheMachine.Spec
	resolved, err := r.env.Resolve(ctx, o.request.Namespace, spec.Binding.Site, spec.Blocks.Backend(), spec.Binding.Scope)
	if err != nil {
		return sites.Snapshot{}, err
	}
	return r.sites.Subscribe(client.ObjectKeyFromObject(o.request), resolved, spec.Binding.Name), nil
}

// observePeers reads the API server, since a cache may not show yet that a peer is being restarted.
func (r *reconciler) observePeers(ctx context.Context, machine *clusterv1.Machine) ([]peer, error) {
	var list clusterv1.MachineList
	inCluster := client.MatchingLabels{clusterv1.ClusterNameLabel: machine.Spec.ClusterName}
	isControlPlane := client.HasLabels{clusterv1.MachineControlPlaneLabel}
	if err := r.env.APIReader.List(ctx, &list, client.InNamespace(machine.Namespace), inCluster, isControlPlane); err != nil {
		return nil, fmt.Errorf("listing the control plane's Machines: %w", err)
	}
	var peers []peer
	for i := range list.Items {
		other := &list.Items[i]
		if other.Name == machine.Name {
			continue
		}
		latheMachine, err := objects.Find[infrav1.LatheMachine](ctx, r.env.APIReader, other.Namespace, latheMachineName(other))
		if err != nil {
			return nil, fmt.Errorf("reading the LatheMachine of %s: %w", other.Name, err)
		}
		request, err := objects.Find[infrav1.LatheRemediation](ctx, r.env.APIReader, other.Namespace, other.Name)
		if err != nil {
			return nil, fmt.Errorf("reading the LatheRemediation of %s: %w", other.Name, err)
		}
		peers = append(peers, peer{machine: other, latheMachine: latheMachine, request: request})
	}
	return peers, nil
}

// machineOwner returns an object's reference to the Machine that owns it, or nil.
func machineOwner(object metav1.Object) *metav1.OwnerReference {
	for _, owner := range object.GetOwnerReferences() {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		if kind.Group == clusterv1.GroupVersion.Group && kind.Kind == "Machine" {
			return &owner
		}
	}
	return nil
}

// latheMachineName is empty for a Machine of another provider.
func latheMachineName(machine *clusterv1.Machine) string {
	ref := machine.Spec.InfrastructureRef
	if ref.APIGroup != infrav1.GroupVersion.Group || ref.Kind != "LatheMachine" {
		return ""
	}
	return ref.Name
}

// isPaused includes skip-remediation, with which a health check stops looking at a Machine but leaves its request.
func (o *observed) isPaused() bool {
	switch {
	case objects.Paused(o.request, o.cluster):
		return true
	case o.machine != nil && (annotations.HasPaused(o.machine) || annotations.HasSkipRemediation(o.machine)):
		return true
	default:
		return o.latheMachine != nil && annotations.HasPaused(o.latheMachine)
	}
}

// storedReady returns the condition that the last reconcile left, or the zero value.
func (o *observed) storedReady() metav1.Condition {
	return ptr.Deref(meta.FindStatusCondition(o.request.Status.Conditions, infrav1.ReadyCondition), metav1.Condition{})
}

func (o *observed) isBuilt() bool {
	return o.latheMachine != nil && o.latheMachine.Spec.Binding != nil && o.latheMachine.Spec.ProviderID != ""
}

// vm returns the newest report on the machine, from the stream or from an answer. It is nil unless the stream shows
// this very machine.
func (o *observed) vm() *lathev1.Machine {
	newest := o.site.Report.Machine
	spec := o.latheMachine.Spec
	if newest.GetProviderId() != spec.ProviderID || newest.GetRef().GetOwner() != spec.Binding.Owner {
		return nil
	}
	for _, call := range o.history {
		if answered := call.Answer.GetMachine(); answered != nil && clients.Newer(answered, newest) {
			newest = answered
		}
	}
	return newest
}

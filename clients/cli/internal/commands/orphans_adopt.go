package commands

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/orphan"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// unknownSpecs has the least that the CRD accepts for each backend. A platform keeps only a hash of a machine's spec, and
// the controller builds nothing for a LatheMachine that has a provider ID.
var unknownSpecs = map[string]json.RawMessage{
	"kubevirt": []byte(`{"virtualMachineTemplate": {}}`),
	"oci":      []byte(`{"image": "unknown", "shape": "unknown"}`),
	"vsphere":  []byte(`{"template": "unknown"}`),
}

// unfinishedAnnotation is on a LatheMachine while an adoption points it at another machine. That machine stops being an
// orphan before the last step, so the annotation is what lets a second run finish an interrupted one.
const unfinishedAnnotation = "lathe.cluster.x-k8s.io/adoption-unfinished"

// orphanAdoption gives one orphan its objects. It writes only to the management cluster, and a run that was interrupted
// can be repeated.
type orphanAdoption struct {
	*orphanSearch
	machine *listedMachine
	handle  string
}

func (a *app) adoptOrphanCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "adopt NAMESPACE/NAME",
		Short: "Give a machine that has no LatheMachine back to its Cluster",
		Long: "Give a machine that has no LatheMachine back to its Cluster, without changing the machine. If a LatheMachine has its\n" +
			"name, that one is pointed at it. Otherwise it gets a LatheMachine, and a Machine that is in no MachineDeployment.",
		Example:           "  lathe machine orphans adopt team-a/prod-workers-x7k2p --site lab",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s := a.newOrphanSearch(command)
	s.includesUnfinished = true
	command.RunE = a.runWithWorker(func(ctx context.Context, args []string) error {
		m, handle, err := s.findOne(ctx, args[0])
		if err != nil {
			return err
		}
		if err := (orphanAdoption{orphanSearch: s, machine: m, handle: handle}).run(ctx); err != nil {
			return err
		}
		return show(a, machineRows(m.vm), m.vm)
	})
	return command
}

// whyNotAdoptable returns "" for a machine that can be adopted.
func whyNotAdoptable(vm *lathev1.Machine) string {
	switch {
	case vm.GetState() == lathev1.MachineState_MACHINE_STATE_DELETING:
		return "its deletion has begun"
	case vm.GetState() == lathev1.MachineState_MACHINE_STATE_FAILED:
		return "it has failed"
	case vm.GetProviderId() == "":
		return "it is not built yet"
	case vm.GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING:
		return "it never got its bootstrap data"
	default:
		return ""
	}
}

// clusterNameOf returns the part of a machine's owner id that has its Cluster's name.
func clusterNameOf(vm *lathev1.Machine) string {
	name, _, _ := strings.Cut(vm.GetRef().GetOwner(), "/")
	return name
}

func (o orphanAdoption) run(ctx context.Context) error {
	vm := o.machine.vm
	if obstacle := whyNotAdoptable(vm); obstacle != "" {
		return wrongState("%s cannot be adopted, since %s", o.machine.name(), obstacle)
	}
	if namesake := o.objects.Namesake(vm); namesake != nil {
		return o.repoint(ctx, namesake)
	}
	if cluster := o.objects.ClusterOf(vm); cluster != nil {
		return o.createObjects(ctx, cluster)
	}

	cluster, err := o.bindLostCluster(ctx)
	if err != nil {
		return err
	}
	o.objects, err = orphan.Read(ctx, o.managementCluster, client.InNamespace(o.tenant))
	if err != nil {
		return err
	}
	// The user has created the machine's objects again too.
	if !o.objects.IsOrphan(vm) {
		o.notef("a LatheMachine asks for this machine's name, and will find it")
		return nil
	}
	return o.createObjects(ctx, cluster)
}

// bindLostCluster gives the machine's owner id to a Cluster that the user has created again. That must be paused, since
// the controller would otherwise give it a new id, and build a second cluster.
func (o orphanAdoption) bindLostCluster(ctx context.Context) (*clusterv1.Cluster, error) {
	vm := o.machine.vm
	if !controllerOwner.MatchString(vm.GetRef().GetOwner()) {
		return nil, wrongState("%s was not made for a Cluster", o.machine.name())
	}
	var clusters clusterv1.ClusterList
	if err := o.List(ctx, &clusters, client.InNamespace(o.tenant)); err != nil {
		return nil, err
	}
	var cluster *clusterv1.Cluster
	for i := range clusters.Items {
		if target.Name(clusters.Items[i].Name) == clusterNameOf(vm) {
			cluster = &clusters.Items[i]
		}
	}
	if cluster == nil || !ptr.Deref(cluster.Spec.Paused, false) {
		return nil, wrongState("no Cluster has the owner %s; create Cluster %s again with spec.paused: true, and repeat this",
			vm.GetRef().GetOwner(), clusterNameOf(vm))
	}
	if cluster.Spec.InfrastructureRef.Kind != "LatheCluster" {
		// Its machines take their owner id from each other.
		return cluster, nil
	}
	latheCluster := o.objects.LatheClusterOf(cluster)
	if latheCluster == nil {
		return nil, wrongState("Cluster %s has no LatheCluster yet; create it, and repeat this", cluster.Name)
	}
	err := o.edit(ctx, latheCluster, func() error {
		spec := &latheCluster.Spec
		if spec.Binding != nil {
			return wrongState("it has the owner %s, so it is another cluster than the machine's", spec.Binding.Owner)
		}
		spec.Binding = &infrav1.ClusterBinding{Binding: infrav1.Binding{
			Object: latheCluster.Name,
			Site:   spec.Site,
			Scope:  spec.Scope,
			Name:   cmp.Or(vm.GetCluster(), clusterNameOf(vm)),
			Owner:  vm.GetRef().GetOwner(),
		}}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("binding LatheCluster %s: %w", latheCluster.Name, err)
	}
	o.notef("LatheCluster %s has its owner id again; unpause Cluster %s once all its machines are adopted", latheCluster.Name, cluster.Name)
	return cluster, nil
}

// repoint makes a LatheMachine stand for the machine that has its name now. Replacing the objects instead would have
// Cluster API drain and delete the Node of that name.
func (o orphanAdoption) repoint(ctx context.Context, object *infrav1.LatheMachine) error {
	owner, err := util.GetOwnerMachine(ctx, o.managementCluster, object.ObjectMeta)
	if err != nil {
		return fmt.Errorf("reading the Machine of LatheMachine %s: %w", object.Name, err)
	}
	if owner == nil || owner.DeletionTimestamp != nil || object.DeletionTimestamp != nil {
		return wrongState("LatheMachine %s has the machine's name, and is being deleted or has no Machine; repeat this once it has gone", object.Name)
	}
	// The webhook lets the provider ID change only while there is no handle.
	if err := o.setVM(ctx, object, object.Spec.ProviderID, ""); err != nil {
		return err
	}
	if err := o.setVM(ctx, object, o.machine.vm.GetProviderId(), o.handle); err != nil {
		return err
	}
	if err := o.clearFailure(ctx, object, owner); err != nil {
		return err
	}
	err = o.edit(ctx, object, func() error {
		delete(object.Annotations, unfinishedAnnotation)
		return nil
	})
	if err != nil {
		return fmt.Errorf("removing the annotation %s from LatheMachine %s: %w", unfinishedAnnotation, object.Name, err)
	}
	o.notef("LatheMachine %s now has the machine", object.Name)
	return nil
}

func (o orphanAdoption) setVM(ctx context.Context, object *infrav1.LatheMachine, providerID, handle string) error {
	err := o.edit(ctx, object, func() error {
		// Its deletion would take the orphan with it.
		if object.DeletionTimestamp != nil || object.Spec.Binding == nil {
			return wrongState("it has just been deleted, or has lost its binding")
		}
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, unfinishedAnnotation, "true")
		object.Spec.ProviderID = providerID
		object.Spec.Binding.Handle = handle
		return nil
	})
	if err != nil {
		return fmt.Errorf("changing LatheMachine %s: %w", object.Name, err)
	}
	return nil
}

// clearFailure withdraws the earlier machine's failure, and then the request to replace it, which the controller would
// repeat for as long as the failure stood.
func (o orphanAdoption) clearFailure(ctx context.Context, object *infrav1.LatheMachine, owner *clusterv1.Machine) error {
	cleared := object.DeepCopy()
	cleared.Status.Failure = nil
	if err := o.Status().Patch(ctx, cleared, client.MergeFrom(object)); err != nil {
		return fmt.Errorf("clearing the failure of LatheMachine %s: %w", object.Name, err)
	}
	err := o.edit(ctx, owner, func() error {
		delete(owner.Annotations, clusterv1.RemediateMachineAnnotation)
		return nil
	})
	if err != nil {
		return fmt.Errorf("removing the annotation %s from Machine %s: %w", clusterv1.RemediateMachineAnnotation, owner.Name, err)
	}
	return nil
}

func (o orphanAdoption) createObjects(ctx context.Context, cluster *clusterv1.Cluster) error {
	if cluster.DeletionTimestamp != nil {
		return wrongState("Cluster %s is being deleted", cluster.Name)
	}
	object := o.newLatheMachine(cluster)
	// The dry run finds a name that is taken before a Machine refers to it.
	err := o.Create(ctx, object.DeepCopy(), client.DryRunAll)
	if apierrors.IsAlreadyExists(err) {
		return wrongState("LatheMachine %s exists, and is not bound to this machine", object.Name)
	}
	if err != nil {
		return fmt.Errorf("creating LatheMachine %s: %w", object.Name, err)
	}
	owner, err := o.ensureMachine(ctx, cluster)
	if err != nil {
		return err
	}
	object.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, clusterv1.GroupVersion.WithKind("Machine"))}
	if err := o.Create(ctx, object); err != nil {
		return fmt.Errorf("creating LatheMachine %s: %w", object.Name, err)
	}
	o.notef("Machine and LatheMachine %s are now in Cluster %s", object.Name, cluster.Name)
	return nil
}

func (o orphanAdoption) newLatheMachine(cluster *clusterv1.Cluster) *infrav1.LatheMachine {
	m := o.machine
	backend := m.vm.GetLocation().GetBackend()
	object := &infrav1.LatheMachine{ObjectMeta: o.newObjectMeta(cluster)}
	object.Finalizers = []string{infrav1.Finalizer}
	object.Spec = infrav1.LatheMachineSpec{
		Blocks:     infrav1.Blocks{backend: unknownSpecs[backend]},
		Scope:      m.target.Scope,
		ProviderID: m.vm.GetProviderId(),
		Binding: &infrav1.Binding{
			Object: object.Name,
			Site:   m.site,
			Scope:  m.target.Scope,
			Name:   m.vm.GetRef().GetName(),
			Owner:  m.vm.GetRef().GetOwner(),
			Handle: o.handle,
		},
	}
	latheCluster := o.objects.LatheClusterOf(cluster)
	if latheCluster == nil || !equality.Semantic.DeepEqual(latheCluster.Spec.Site, m.site) {
		object.Spec.Site = &m.site
	}
	return object
}

// newObjectMeta returns the metadata of an object that is named after the machine.
func (o orphanAdoption) newObjectMeta(cluster *clusterv1.Cluster) metav1.ObjectMeta {
	labels := map[string]string{clusterv1.ClusterNameLabel: cluster.Name}
	if filter, found := cluster.Labels[clusterv1.WatchLabel]; found {
		labels[clusterv1.WatchLabel] = filter
	}
	return metav1.ObjectMeta{Namespace: cluster.Namespace, Name: o.machine.vm.GetRef().GetName(), Labels: labels}
}

// edit reads an object anew, has change alter it, and stores that. It starts again if a controller writes in between.
func (o orphanAdoption) edit(ctx context.Context, object client.Object, change func() error) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := o.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		before := object.DeepCopyObject().(client.Object)
		if err := change(); err != nil {
			return err
		}
		return o.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
}

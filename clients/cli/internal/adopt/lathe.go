package adopt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// adoptedLabel has the Cluster's name on each of Lathe's objects that this command has created.
const adoptedLabel = "lathe.cluster.x-k8s.io/adopted"

// controllerPatience is how long --undo waits for Lathe's controller to confirm a pause. One that is not running never
// does, and must not stand in the way of leaving.
const controllerPatience = 15 * time.Second

// activeObjects returns those of Lathe's objects for which its controller calls the workers.
func (j *journal) activeObjects() (all []client.Object) {
	for _, m := range j.Machines {
		all = append(all, m.Object)
	}
	return append(all, j.Cluster)
}

func (j *journal) latheObjects() []client.Object {
	all := j.activeObjects()
	for _, template := range j.Templates {
		all = append(all, template)
	}
	return all
}

var errNotOurs = errors.New("it exists, and lathe adopt did not create it for this cluster")

func (r *run) checkIsOurs(object client.Object) error {
	if object.GetLabels()[adoptedLabel] != r.Cluster {
		return errNotOurs
	}
	return nil
}

func (r *run) listAdoptedMachines(ctx context.Context) ([]*infrav1.LatheMachine, error) {
	var list infrav1.LatheMachineList
	err := r.Kubernetes.List(ctx, &list, client.InNamespace(r.Namespace), client.MatchingLabels{adoptedLabel: r.Cluster})
	return pointers(list.Items), err
}

// isCreated reports whether an earlier run has created one of the journal's objects.
func (r *run) isCreated(ctx context.Context, planned client.Object) (bool, error) {
	live, err := getLive(ctx, r, planned)
	if err != nil {
		return false, ignoreAbsent(err)
	}
	if err := r.checkIsOurs(live); err != nil {
		return false, fmt.Errorf("%s: %w", describe(planned), err)
	}
	return true, nil
}

// createOwned creates a copy of one of the journal's objects. Unless it is a template it starts paused, so that it is
// harmless even if the write lands after the move has been undone.
func (r *run) createOwned(ctx context.Context, planned client.Object) error {
	object := planned.DeepCopyObject().(client.Object)
	owners, err := r.withLiveUIDs(ctx, object.GetOwnerReferences()...)
	if err != nil {
		return fmt.Errorf("%s: %w", describe(object), err)
	}
	object.SetOwnerReferences(owners)
	if _, isTemplate := object.(*infrav1.LatheMachineTemplate); !isTemplate {
		pauseObject(object)
	}
	return r.create(ctx, object)
}

func (r *run) createClusterAndTemplates(ctx context.Context, j *journal) error {
	objects := []client.Object{j.Cluster}
	for _, template := range j.Templates {
		objects = append(objects, template)
	}
	for _, object := range objects {
		exists, err := r.isCreated(ctx, object)
		if err != nil {
			return err
		}
		if exists {
			continue
		}
		if err := r.createOwned(ctx, object); err != nil {
			return err
		}
	}
	return r.seedClusterStatus(ctx, j)
}

// seedClusterStatus gives the LatheCluster the failure domains. Cluster API may read it before Lathe's controller has
// reported, and would then take them off the Cluster.
func (r *run) seedClusterStatus(ctx context.Context, j *journal) error {
	live, err := getLive(ctx, r, j.Cluster)
	if err != nil || ptr.Deref(live.Status.Initialization.Provisioned, false) {
		return err
	}
	seeded := live.DeepCopy()
	seeded.Status.Initialization.Provisioned = new(true)
	seeded.Status.FailureDomains = j.FailureDomains
	if err := r.checkMayWrite(ctx); err != nil {
		return err
	}
	return r.Kubernetes.Status().Patch(ctx, seeded, client.MergeFrom(live))
}

func (r *run) adoptMachines(ctx context.Context, j *journal) error {
	for _, m := range j.Machines {
		if err := r.adoptMachine(ctx, j, m); err != nil {
			return fmt.Errorf("the VM of Machine %s: %w", m.Machine, err)
		}
	}
	return nil
}

// adoptMachine marks the VM, and then creates its LatheMachine. With a provider ID in its spec, the controller never
// sends a Create for it.
func (r *run) adoptMachine(ctx context.Context, j *journal, m *adoptedMachine) error {
	exists, err := r.isCreated(ctx, m.Object)
	if err != nil || exists {
		return err
	}
	response, err := r.callAdopt(ctx, j, m, m.Object.Spec.Binding, false)
	if err != nil {
		return err
	}
	// The controller would take a VM with another ID for a stranger's, and have the Machine replaced.
	if reported := response.GetMachine().GetProviderId(); reported != m.Object.Spec.ProviderID {
		return fmt.Errorf("its provider ID is %q, and Lathe reports it as %q, so it cannot be adopted", m.Object.Spec.ProviderID, reported)
	}
	object := m.Object.DeepCopy()
	object.Spec.Binding.Handle = response.GetHandle()
	return r.createOwned(ctx, object)
}

func (r *run) unfenceLathe(ctx context.Context, j *journal) error {
	for _, object := range j.activeObjects() {
		if err := update(ctx, r, object, unpauseObject); err != nil {
			return err
		}
	}
	return nil
}

// fenceLathe pauses Lathe's objects, so that its controller neither deletes a VM with its object, nor reports a
// released one as vanished.
func (r *run) fenceLathe(ctx context.Context, j *journal) error {
	for _, object := range j.activeObjects() {
		err := update(ctx, r, object, func(live client.Object) {
			if r.checkIsOurs(live) == nil {
				pauseObject(live)
			}
		})
		if ignoreAbsent(err) != nil {
			return err
		}
	}
	giveUp := time.Now().Add(controllerPatience)
	return r.await(ctx, func() (pending []string, _ error) {
		machines, err := r.listAdoptedMachines(ctx)
		for _, machine := range machines {
			if meta.IsStatusConditionFalse(machine.Status.Conditions, clusterv1.PausedCondition) {
				pending = append(pending, "Lathe's controller to report "+describe(machine)+" paused")
			}
		}
		if len(pending) > 0 && time.Now().After(giveUp) {
			r.printf("  Lathe's controller does not answer, so it is taken to be stopped")
			return nil, err
		}
		return pending, err
	})
}

// deleteLathe removes the objects that the move has created, except a template that another cluster has come to use.
func (r *run) deleteLathe(ctx context.Context, j *journal) error {
	inv, err := r.readInventory(ctx)
	if err != nil {
		return err
	}
	var deleted []client.Object
	for _, object := range j.latheObjects() {
		if inv.isUsedByOthers(latheReference(kindOf(object), object.GetName())) {
			r.printf("  %s stays, since another cluster uses it", describe(object))
			continue
		}
		err := remove(ctx, r, object, infrav1.Finalizer, metav1.DeletePropagationBackground, r.checkIsOurs)
		if errors.Is(err, errNotOurs) {
			continue
		}
		if err != nil {
			return err
		}
		deleted = append(deleted, object)
	}
	return awaitGone(ctx, r, deleted)
}

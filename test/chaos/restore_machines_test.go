package chaos

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// objectState is how far a LatheMachine has come.
type objectState string

const (
	objectAbsent  objectState = "absent"
	objectUnbound objectState = "without a binding"
	// objectUnanswered has a binding and no handle, and objectCloning a handle and no provider ID.
	objectUnanswered         objectState = "waiting for the answer to Create"
	objectCloning            objectState = "being cloned"
	objectHeld               objectState = "built, and waiting for its data"
	objectJoined             objectState = "ready and confirmed"
	objectDeleting           objectState = "being deleted"
	objectDeletingUnanswered objectState = "being deleted without a handle"
	objectVanished           objectState = "failed, since its VM has vanished"
	objectMismatched         objectState = "refused, since its VM has another spec"
	objectElsewhere          objectState = "in another state"
)

func stateOfObject(object *infrav1.LatheMachine) objectState {
	binding := object.Spec.Binding
	reasonOf := func(condition string) string {
		if found := meta.FindStatusCondition(object.Status.Conditions, condition); found != nil {
			return found.Reason
		}
		return ""
	}
	switch {
	case binding == nil:
		return objectUnbound
	case object.DeletionTimestamp != nil && binding.Handle == "":
		return objectDeletingUnanswered
	case object.DeletionTimestamp != nil:
		return objectDeleting
	case object.Status.Failure != nil && object.Status.Failure.Reason == "Vanished":
		return objectVanished
	case reasonOf(infrav1.ReadyCondition) == "SpecMismatch":
		return objectMismatched
	case binding.Handle == "":
		return objectUnanswered
	case object.Spec.ProviderID == "":
		return objectCloning
	case reasonOf(infrav1.ProvisionedCondition) == "WaitingForData":
		return objectHeld
	case reasonOf(infrav1.ReadyCondition) == "Ready" && reasonOf(infrav1.BootstrappedCondition) == "Confirmed":
		return objectJoined
	default:
		return objectElsewhere
	}
}

// laterChange is what happens to a machine between the backup and the restore.
type laterChange int

const (
	// isFinished means that the machine is made if need be, and then runs.
	isFinished laterChange = iota
	isLeftWithoutData
	isRemoved
	// isMadeAgain means that the machine is deleted, and another is made under its name.
	isMadeAgain
	// isMadeByHand means that a program of the user's makes the machine, in the same namespace.
	isMadeByHand
)

// restoreCase is one way in which a backup and a platform can differ.
type restoreCase struct {
	kind        string
	inBackup    objectState
	afterBackup laterChange
	// afterRestore is where the LatheMachine comes to rest without a person's help.
	afterRestore objectState
}

var (
	// pooledCase gets another address from its pool after the restore, so its spec is no longer its VM's.
	pooledCase = restoreCase{"pooled", objectUnbound, isFinished, objectMismatched}
	steadyCase = restoreCase{"steady", objectJoined, isFinished, objectJoined}
	addedCase  = restoreCase{"added", objectAbsent, isFinished, objectAbsent}
	goneCase   = restoreCase{"gone", objectJoined, isRemoved, objectVanished}

	restoreCases = []restoreCase{
		steadyCase, addedCase, goneCase, pooledCase,
		{"pending", objectUnbound, isFinished, objectJoined},
		{"unanswered", objectUnanswered, isFinished, objectJoined},
		{"cloning", objectCloning, isFinished, objectJoined},
		{"waiting", objectHeld, isFinished, objectJoined},
		{"added-waiting", objectAbsent, isLeftWithoutData, objectAbsent},
		{"deleting", objectDeleting, isRemoved, objectAbsent},
		{"again", objectJoined, isMadeAgain, objectVanished},
		{"deleting-again", objectDeleting, isMadeAgain, objectAbsent},
		{"unanswered-again", objectDeletingUnanswered, isMadeAgain, objectAbsent},
		{"by-hand", objectAbsent, isMadeByHand, objectAbsent},
	}
)

// canHappenOn is false where a platform has no such state. Only vSphere answers Create before there is a provider ID.
func (c restoreCase) canHappenOn(p *platform) bool {
	switch {
	case c.inBackup == objectCloning || c == pooledCase:
		return p.name == "vsphere"
	case c.inBackup == objectHeld || c.afterBackup == isLeftWithoutData:
		return p.holds
	default:
		return true
	}
}

// restoreMachine is one name on one platform.
type restoreMachine struct {
	*restoreRun
	restoreCase
	platform          *platform
	name, clusterName string
	isControlPlane    bool

	// These are from just before the restore. vm and protection are nil if there was no VM, or it has been deleted since.
	vm            vm
	protection    *protection
	guests, boots int
}

// planMachines has each case on each platform, some more that the seed chooses, and a cluster that the backup lacks.
func (r *restoreRun) planMachines() {
	const extraCases = 3
	for _, p := range r.platforms {
		possible := slices.DeleteFunc(slices.Clone(restoreCases), func(c restoreCase) bool { return !c.canHappenOn(p) })
		for _, c := range possible {
			r.addMachine(p, p.name, c)
		}
		for range extraCases {
			r.addMachine(p, p.name, possible[r.random.IntN(len(possible))])
		}
		r.addMachine(p, lostClusterOn(p), addedCase).isControlPlane = true
		r.addMachine(p, lostClusterOn(p), addedCase)
	}
	r.random.Shuffle(len(r.machines), func(i, j int) { r.machines[i], r.machines[j] = r.machines[j], r.machines[i] })
}

func lostClusterOn(p *platform) string { return "lost-" + p.name }

// addMachine gives the machine a name for which its guest gets a Node.
func (r *restoreRun) addMachine(p *platform, cluster string, c restoreCase) *restoreMachine {
	name := fmt.Sprintf("%s-%s-%s-%d", managed, cluster, c.kind, len(r.machines))
	m := &restoreMachine{restoreRun: r, restoreCase: c, platform: p, name: name, clusterName: cluster}
	r.machines = append(r.machines, m)
	return m
}

func (m *restoreMachine) isInLostCluster() bool { return m.clusterName == lostClusterOn(m.platform) }

// isOrphan is true of a machine that has a VM after the restore, and no LatheMachine that finds it.
func (m *restoreMachine) isOrphan() bool { return m.vm != nil && m.afterRestore != objectJoined }

func (m *restoreMachine) wantedVMs() int {
	if m.afterBackup == isRemoved {
		return 0
	}
	return 1
}

func (m *restoreMachine) findVMs() (found []vm) {
	m.administer("counting "+m.name, func(ctx context.Context) (err error) {
		found, err = m.platform.find(ctx, m.name)
		return err
	})
	return found
}

// manifests returns the machine's bootstrap Secret, and its other objects.
func (m *restoreMachine) manifests() (secret string, others []string) {
	spec := m.platform.memberSpec
	if m.restoreCase == pooledCase {
		spec = pooledSpec
	}
	objects := rig.MachineObjects("Lathe", m.clusterName, m.name, spec)
	if m.isControlPlane {
		objects[2] = strings.Replace(objects[2], "metadata: {", "metadata: {labels: {"+clusterv1.MachineControlPlaneLabel+": ''}, ", 1)
	}
	return objects[0], objects[1:]
}

func (m *restoreMachine) create() {
	secret, others := m.manifests()
	m.apply(append(others, secret))
}

// createAgain makes the LatheMachine only once Cluster API has seen the new Machine. While its cache has the deleted one,
// it deletes whichever LatheMachine has the name.
func (m *restoreMachine) createAgain() {
	_, others := m.manifests()
	machineManifest := others[1]
	m.apply([]string{machineManifest})
	machine := &clusterv1.Machine{ObjectMeta: m.meta(m.name)}
	m.until("Cluster API's finalizer on Machine "+m.name, func(ctx context.Context) string {
		err := m.management.Client.Get(ctx, client.ObjectKeyFromObject(machine), machine)
		return wait.Unless(slices.Contains(machine.Finalizers, clusterv1.MachineFinalizer), fmt.Sprint("none ", err))
	})
	m.create()
	// Cluster API would otherwise look for the LatheMachine only after half a minute.
	m.administer("waking Machine "+m.name, func(ctx context.Context) error { return m.wake(ctx, machine) })
}

func (m *restoreMachine) createWithoutData() {
	_, others := m.manifests()
	m.apply(others)
}

func (m *restoreMachine) beginDeletion() {
	m.administer("deleting Machine "+m.name, func(ctx context.Context) error {
		return client.IgnoreNotFound(m.management.Client.Delete(ctx, &clusterv1.Machine{ObjectMeta: m.meta(m.name)}))
	})
}

// awaitState waits for the LatheMachine. An absent one has no Machine either.
func (m *restoreMachine) awaitState(want objectState) {
	m.until(fmt.Sprintf("LatheMachine %s to be %s", m.name, want), func(ctx context.Context) string {
		key := client.ObjectKey{Namespace: m.run.name, Name: m.name}
		var object infrav1.LatheMachine
		err := m.management.Client.Get(ctx, key, &object)
		if apierrors.IsNotFound(err) && want == objectAbsent {
			err = m.management.Client.Get(ctx, key, &clusterv1.Machine{})
			return wait.Unless(apierrors.IsNotFound(err), fmt.Sprint("its Machine is left ", err))
		}
		state := stateOfObject(&object)
		return wait.Unless(err == nil && state == want, fmt.Sprint(state, err, object.Status.Conditions))
	})
}

func (r *restoreRun) latheMachines(options ...client.ListOption) []infrav1.LatheMachine {
	var list infrav1.LatheMachineList
	r.administer("listing the LatheMachines", func(ctx context.Context) error { return r.management.Client.List(ctx, &list, options...) })
	return list.Items
}

package vsphere

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// folderRace is three workers that each get a Create for the machine "a", in a folder of their own. vCenter makes names
// unique only within a folder, so it builds all three.
type folderRace struct {
	*lab
	workers  [3]*lab
	requests [3]*lathev1.CreateMachineRequest
	folders  [3]string
	powerOns atomic.Int32
}

func newFolderRace(t *testing.T) *folderRace {
	r := &folderRace{}
	r.lab = newLabWith(t, vcenter.Options{ExtraBootTime: func(string) time.Duration {
		r.powerOns.Add(1)
		return 0
	}})
	for i := range r.workers {
		folder := fmt.Sprint("folder-", i)
		r.folders[i] = r.sim.AddFolder(folder)
		r.workers[i] = r.another()
		r.requests[i] = r.request("a", "vsphere: {template: ubuntu-2404, folder: "+folder+"}")
	}
	return r
}

func (r *folderRace) send(i int) lathev1.ErrorReason {
	_, err := r.workers[i].Machines.Create(r.t.Context(), r.requests[i])
	return clients.Reason(err)
}

// lineUp has each worker find that there is no machine, and stops it just before its clone. The functions that it
// returns let one go on, and return the reason of its answer.
func (r *folderRace) lineUp() (proceed [3]func() lathev1.ErrorReason) {
	for i := range r.workers {
		reached, release := r.sim.StallNextCall("CloneVM_Task")
		r.t.Cleanup(release)
		answer := make(chan lathev1.ErrorReason, 1)
		go func() { answer <- r.send(i) }()
		wait.For(r.t, "the worker to ask for its clone", func() string { return wait.Unless(reached(), "nothing") })
		proceed[i] = func() lathev1.ErrorReason {
			release()
			return <-answer
		}
	}
	return proceed
}

// startClones has the workers start their clones in an order, and holds the clones. It returns the answers in that
// order, and for each worker the function that ends its clone.
func (r *folderRace) startClones(order [3]int) (answers []lathev1.ErrorReason, endClone [3]func()) {
	proceed := r.lineUp()
	for _, i := range order {
		endClone[i] = r.sim.HoldTasks("CloneVM_Task")
		answers = append(answers, proceed[i]())
	}
	return answers, endClone
}

// endClones ends the clones one after the other.
func (r *folderRace) endClones(endClone [3]func(), order [3]int) {
	for ended, i := range order {
		wait.For(r.t, "the earlier clones' VMs", func() string { return wait.Unless(len(r.sim.VMs("a")) == ended, "too few") })
		endClone[i]()
	}
}

// repeatUntilOn waits until two VMs have been removed, and then repeats the three Creates until the last is on. It
// returns their answers from after that.
func (r *folderRace) repeatUntilOn() (answers []lathev1.ErrorReason) {
	wait.For(r.t, "the losers' VMs to come and go", func() string {
		destroyed := r.sim.Calls()["Destroy_Task"]
		return wait.Unless(destroyed >= 2 && len(r.sim.VMs("a")) == 1, fmt.Sprint(destroyed, " destroyed"))
	})
	wait.For(r.t, "a VM to be on", func() string {
		isOn := r.powerOns.Load() > 0
		answers = []lathev1.ErrorReason{r.send(0), r.send(1), r.send(2)}
		return wait.Unless(isOn, answers)
	})
	return answers
}

// awaitWinner makes no call but Get until one VM is left and runs. It returns the index of the Create that made it.
func (r *folderRace) awaitWinner() int {
	r.t.Helper()
	wait.For(r.t, "the clones to end and the losers' VMs to go", func() string {
		vms := r.sim.VMs("a")
		return wait.Unless(len(vms) == 1 && vms[0].On, fmt.Sprint(len(vms), " VMs"))
	})
	machine := r.Until("a", "no step left", func(m *lathev1.Machine) bool {
		return m.GetState() == backend.Running && m.GetNext() == nil && len(m.GetDuplicates()) == 0
	})
	assert.Empty(r.t, machine.GetCopies())
	assert.Len(r.t, r.sim.Clones(), 3)
	assert.Len(r.t, r.disks(), 1)
	assert.EqualValues(r.t, 1, r.powerOns.Load(), "a loser's VM was switched on")
	for i, folder := range r.folders {
		if folder == r.vm("a").Folder {
			return i
		}
	}
	return -1
}

const (
	accepted     = lathev1.ErrorReason_ERROR_REASON_UNSPECIFIED
	specMismatch = lathev1.ErrorReason_ERROR_REASON_SPEC_MISMATCH
	notOwned     = lathev1.ErrorReason_ERROR_REASON_NOT_OWNED
)

func TestTheLosersOfARaceAreToldAtOnce(t *testing.T) {
	t.Parallel()
	// The first to start its clone need not be the first that got its Create.
	for name, order := range map[string][3]int{"in order": {0, 1, 2}, "in reverse": {2, 1, 0}} {
		t.Run(name, func(t *testing.T) {
			r := newFolderRace(t)
			r.requests[1].Ref.Owner = "other"
			for i, worker := range r.workers {
				worker.Clock.Skip(time.Duration(i) * time.Second)
			}
			answers, endClone := r.startClones(order)
			require.Equal(t, []lathev1.ErrorReason{accepted, notOwned, specMismatch}, answers)

			r.endClones(endClone, order)
			assert.Equal(t, order[0], r.awaitWinner())
		})
	}
}

func TestALoserWhoseCloneStartsLateLeavesTheMachineAlone(t *testing.T) {
	r := newFolderRace(t)
	for i, worker := range r.workers {
		worker.Clock.Skip(time.Duration(i) * time.Second)
	}
	proceed := r.lineUp()
	require.Equal(t, accepted, proceed[2]())
	r.Until("a", "started", func(m *lathev1.Machine) bool { return m.GetState() == backend.Running })
	assert.Equal(t, specMismatch, proceed[0]())
	require.Equal(t, specMismatch, proceed[1]())
	assert.Equal(t, 2, r.awaitWinner())
}

func TestAnAcceptedBuildThatIsOvertakenStaysTheMachine(t *testing.T) {
	r := newFolderRace(t)
	answers, endClone := r.startClones([3]int{0, 1, 2})
	require.Equal(t, []lathev1.ErrorReason{accepted, specMismatch, specMismatch}, answers)
	r.endClones(endClone, [3]int{1, 0, 2})

	assert.Equal(t, answers, r.repeatUntilOn())
	assert.Equal(t, 0, r.awaitWinner())
}

func TestOneVMRemainsOfThreeThatAreClonedAtOnce(t *testing.T) {
	r := newFolderRace(t)
	var group sync.WaitGroup
	for _, proceed := range r.lineUp() {
		group.Go(func() { assert.Contains(t, []lathev1.ErrorReason{accepted, specMismatch}, proceed()) })
	}
	group.Wait()

	answers := r.repeatUntilOn()
	want := []lathev1.ErrorReason{specMismatch, specMismatch, specMismatch}
	want[r.awaitWinner()] = accepted
	assert.Equal(t, want, answers)
}

func TestARefusedBuildIsRemovedEvenIfTheWinnerFails(t *testing.T) {
	r := newFolderRace(t)
	r.requests[1].Ref.Owner = "other"
	releaseClones := r.sim.HoldTasks("CloneVM_Task")
	proceed := r.lineUp()
	r.sim.FailNextTask("CloneVM_Task", "no room", &types.NoDiskSpace{})
	require.Equal(t, accepted, proceed[0]())
	require.Equal(t, notOwned, proceed[1]())
	require.Equal(t, specMismatch, proceed[2]())

	releaseClones()
	wait.For(t, "the refused callers' VMs to come and go", func() string {
		destroyed := r.sim.Calls()["Destroy_Task"]
		return wait.Unless(destroyed >= 2 && len(r.sim.VMs("a")) == 0, fmt.Sprint(destroyed, " destroyed"))
	})
	assert.Zero(t, r.powerOns.Load())
}

func TestALoserThatIsBeingRemovedDoesNotBecomeTheMachine(t *testing.T) {
	older := &vmSummary{ref: moref{Value: "vm-1"}}
	loser := &vmSummary{ref: moref{Value: "vm-2"}, stamp: stamp{VM: "vm-2"}, progress: progress{OffBy: time.Unix(1, 0)}}
	assert.Negative(t, compareClaims(older, loser))
}

// The first release's handles do not say until when a rival may have been asked for.
func TestAnEarlierReleasesHandleNamesTheCloneThatBeatItsOwn(t *testing.T) {
	r := newFolderRace(t)
	for i, worker := range r.workers {
		r.requests[i] = r.requests[0]
		worker.Clock.Skip(time.Duration(i) * time.Second)
	}
	_, endClone := r.startClones([3]int{2, 1, 0})
	pending := r.workers[0].Until("a", "both rivals", func(m *lathev1.Machine) bool { return len(m.GetDuplicates()) == 2 })
	ref := workertest.Ref("a")
	answer, err := r.Machines.Get(t.Context(), &lathev1.GetMachineRequest{Ref: ref})
	require.NoError(t, err)
	// That release answers the last worker's caller with its own clone, which was asked for first.
	handle := editHandle(t, answer.GetHandle(), `task-\d+`, pending.GetDuplicates()[1])
	handle = editHandle(t, handle, `"c":\d+,"until":\d+`, fmt.Sprint(`"c":`, pending.GetCreatedAt().AsTime().Add(-2*time.Second).UnixMilli()))

	for _, end := range slices.Backward(endClone[:]) {
		end()
	}
	winner := r.Until("a", "no rival left", func(m *lathev1.Machine) bool {
		return m.GetState() == backend.Running && len(m.GetDuplicates()) == 0
	})

	found, err := r.Machines.Get(t.Context(), &lathev1.GetMachineRequest{Ref: ref, Handle: handle})
	require.NoError(t, err)
	assert.Equal(t, winner.GetProviderId(), found.GetMachine().GetProviderId())
	r.As("").DeleteUntilGone("a", handle)
	assert.Empty(t, r.sim.VMs("a"))

	r.Clock.Skip(time.Minute)
	r.run("a", "vsphere: {template: ubuntu-2404}")
	r.As("").DeleteUntilGone("a", handle)
	assert.Len(t, r.sim.VMs("a"), 1, "a later machine of the name")
}

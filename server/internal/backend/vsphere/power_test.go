package vsphere

import (
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const (
	gracePeriod = 2 * time.Minute
	settleTime  = 5 * time.Second
)

// powerLab has a running machine, "a". It calls the backend without a worker, so that no call happens that the test
// does not make. The backend keeps nothing of a request in memory, so each call stands for any lathe-server's.
type powerLab struct {
	*lab
	clock *clockwork.FakeClock
	site  *site
}

func newPowerLab(t *testing.T) *powerLab {
	l := newLab(t)
	l.run("a", plainSpec)
	return l.withoutWorker()
}

func (l *lab) withoutWorker() *powerLab {
	block := &lathev1.VSphereSite{Url: l.sim.URL, Username: vcenter.Username, Password: l.sim.Password(), Ca: l.sim.CA()}
	target, err := configure(block, backend.Source{})
	require.NoError(l.t, err)
	clock := clockwork.NewFakeClockAt(time.Now())
	opened := target.Open(backend.Env{Log: slog.New(slog.DiscardHandler), Clock: clock, Interceptor: unlimited{}, SettleTime: settleTime})
	return &powerLab{lab: l, clock: clock, site: opened.(*site)}
}

func (p *powerLab) newRequest(id string, action backend.PowerAction) backend.PowerRequest {
	return backend.PowerRequest{ID: id, Action: action, Deadline: p.clock.Now().Add(gracePeriod).Unix()}
}

func (p *powerLab) find() *foundVM {
	found, err := p.site.Find(p.t.Context(), backend.Key{Name: "a"}, "")
	require.NoError(p.t, err)
	require.Len(p.t, found.Machines, 1)
	return found.Machines[0].(*foundVM)
}

func (p *powerLab) call(request backend.PowerRequest) (backend.PowerOutcome, error) {
	m, err := p.find().Power(p.t.Context(), request)
	return m.Power.Outcome, err
}

// requireWaiting makes one call, which must leave the request in progress.
func (p *powerLab) requireWaiting(request backend.PowerRequest) {
	p.t.Helper()
	outcome, err := p.call(request)
	require.NoError(p.t, err)
	require.Empty(p.t, outcome)
}

// complete repeats a request until it has ended.
func (p *powerLab) complete(request backend.PowerRequest) (outcome backend.PowerOutcome) {
	p.t.Helper()
	wait.For(p.t, "the request to end", func() string {
		var err error
		outcome, err = p.call(request)
		return wait.Unless(outcome != "", fmt.Sprint(err))
	})
	return outcome
}

// stall starts a request, and returns once its call of a method is on its way. resume lets the call arrive, and waits
// for Power to return.
func (p *powerLab) stall(method string, request backend.PowerRequest) (resume func()) {
	reached, release := p.sim.StallNextCall(method)
	found := p.find()
	var slow sync.WaitGroup
	slow.Go(func() {
		_, err := found.Power(p.t.Context(), request)
		assert.NoError(p.t, err)
	})
	wait.For(p.t, method+" to be called", func() string { return wait.Unless(reached(), "no call") })
	return func() {
		release()
		slow.Wait()
	}
}

func (p *powerLab) assertVM(on bool, boots int) {
	p.t.Helper()
	vm := p.vm("a")
	assert.Equal(p.t, on, vm.On, "whether the VM is on")
	assert.Equal(p.t, boots, vm.Boots, "the VM's boots")
}

func TestAWorkerFinishesARequestAndOthersWatchIt(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	untilEvent := l.another().watchMachines()
	for _, tt := range []struct {
		action lathev1.PowerAction
		want   backend.Reason
	}{
		{lathev1.PowerAction_POWER_ACTION_STOP, backend.ReasonStoppedOnRequest},
		{lathev1.PowerAction_POWER_ACTION_START, backend.ReasonRunning},
		{lathev1.PowerAction_POWER_ACTION_REBOOT, backend.ReasonRunning},
	} {
		id := tt.action.String()
		_, err := l.Machines.Power(t.Context(), &lathev1.PowerMachineRequest{Ref: workertest.Ref("a"), Action: tt.action, RequestId: id})
		require.NoError(t, err)
		untilEvent(id+" done", func(m *lathev1.Machine) bool {
			isDone := m.GetPower().GetRequestId() == id && m.GetPower().GetState() == lathev1.PowerState_POWER_STATE_DONE
			return isDone && m.GetReason() == tt.want.String()
		})
	}
	assert.Equal(t, 3, l.sim.Boots("a"))
}

func TestEachPowerActionFromEachState(t *testing.T) {
	t.Parallel()
	on := func(*vcenter.VCenter, string) error { return nil }
	off, suspended, hung := (*vcenter.VCenter).PowerOff, (*vcenter.VCenter).Suspend, (*vcenter.VCenter).StopTools
	for name, tt := range map[string]struct {
		from   func(*vcenter.VCenter, string) error
		action backend.PowerAction
		force  bool
		want   backend.PowerOutcome
		boots  int
	}{
		"start when on":         {from: on, action: backend.Start, want: backend.PowerDone, boots: 1},
		"start when off":        {from: off, action: backend.Start, want: backend.PowerDone, boots: 2},
		"start when suspended":  {from: suspended, action: backend.Start, want: backend.PowerDone, boots: 1},
		"stop when on":          {from: on, action: backend.Stop, want: backend.PowerDone, boots: 1},
		"stop when off":         {from: off, action: backend.Stop, force: true, want: backend.PowerDone, boots: 1},
		"stop without Tools":    {from: hung, action: backend.Stop, want: backend.PowerForced, boots: 1},
		"reboot when on":        {from: on, action: backend.Reboot, want: backend.PowerDone, boots: 2},
		"reboot by force":       {from: on, action: backend.Reboot, force: true, want: backend.PowerForced, boots: 2},
		"reboot when off":       {from: off, action: backend.Reboot, want: backend.PowerDone, boots: 2},
		"reboot when suspended": {from: suspended, action: backend.Reboot, want: backend.PowerForced, boots: 2},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPowerLab(t)
			require.NoError(t, tt.from(p.sim, "a"))
			request := p.newRequest("1", tt.action)
			request.Force = tt.force
			assert.Equal(t, tt.want, p.complete(request))
			assert.Equal(t, tt.want, p.complete(request))
			p.assertVM(tt.action != backend.Stop, tt.boots)
		})
	}
}

func TestAGuestHasUntilTheDeadlineEvenOnceToolsHaveStopped(t *testing.T) {
	p := newPowerLab(t)
	p.sim.IgnoreShutdown()
	request := p.newRequest("1", backend.Reboot)
	p.requireWaiting(request)
	p.requireWaiting(request)
	require.NoError(t, p.sim.StopTools("a"))
	p.clock.Advance(gracePeriod - time.Second)
	p.requireWaiting(request)
	p.assertVM(true, 1)

	p.clock.Advance(time.Second)
	assert.Equal(t, backend.PowerForced, p.complete(request))
	p.assertVM(true, 2)
	assert.Equal(t, 1, p.sim.Calls()["ShutdownGuest"])
}

func TestARebootHappensOnceOnManyWorkers(t *testing.T) {
	p := newPowerLab(t)
	request := p.newRequest("1", backend.Reboot)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() { assert.Equal(t, backend.PowerDone, p.complete(request)) })
	}
	workers.Wait()
	p.assertVM(true, 2)
	assert.Equal(t, 1, p.sim.Calls()["ShutdownGuest"])
}

// The clock stands still, so these also show that nobody waits for a claim whose call has arrived.
func TestARebootHappensOnceWhenAnAnswerIsLost(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"ReconfigVM_Task", "ShutdownGuest", "PowerOffVM_Task", "PowerOnVM_Task"} {
		t.Run(method, func(t *testing.T) {
			p := newPowerLab(t)
			request := p.newRequest("1", backend.Reboot)
			request.Force = method == "PowerOffVM_Task"
			lost := p.sim.LoseNextAnswer(method)
			assert.Equal(t, request.Force, p.complete(request) == backend.PowerForced)
			assert.True(t, lost())
			p.assertVM(true, 2)
		})
	}
}

func TestALateCallDoesNotHitTheRebootedGuest(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"ShutdownGuest", "PowerOffVM_Task"} {
		t.Run(method, func(t *testing.T) {
			p := newPowerLab(t)
			request := p.newRequest("1", backend.Reboot)
			request.Force = method == "PowerOffVM_Task"
			resume := p.stall(method, request)
			require.NoError(t, p.sim.PowerOff("a"))
			p.requireWaiting(request)
			p.assertVM(false, 1)

			resume()
			assert.Equal(t, backend.PowerDone, p.complete(request))
			p.assertVM(true, 2)
		})
	}
}

func TestALaterRequestWaitsForTheCallOfTheOneThatItSupersedes(t *testing.T) {
	p := newPowerLab(t)
	require.NoError(t, p.sim.PowerOff("a"))
	resume := p.stall("PowerOnVM_Task", p.newRequest("1", backend.Start))
	stop := p.newRequest("2", backend.Stop)
	p.requireWaiting(stop)
	resume()
	p.complete(stop)
	p.assertVM(false, 2)
}

func TestTheClaimOfAKilledWorkerExpires(t *testing.T) {
	p := newPowerLab(t)
	request := p.newRequest("1", backend.Reboot)
	claim := powerClaim{RequestID: "1", Kind: shutdownTask, Until: p.clock.Now().Add(claimLife).UnixMilli()}
	require.NoError(t, p.sim.Reconfigure("a", types.VirtualMachineConfigSpec{
		ExtraConfig: []types.BaseOptionValue{option(powerKey, backend.Encode(powerRecord{Request: request, Claim: claim}))},
	}))
	p.clock.Advance(claimLife)
	p.requireWaiting(request)
	assert.Zero(t, p.sim.Calls()["ShutdownGuest"])

	p.clock.Advance(settleTime + time.Second)
	assert.Equal(t, backend.PowerDone, p.complete(request))
	p.assertVM(true, 2)
}

func TestACallIsNotMadeOnceItsClaimHasExpired(t *testing.T) {
	p := newPowerLab(t)
	p.sim.IgnoreShutdown()
	request := p.newRequest("1", backend.Reboot)
	p.requireWaiting(request)
	p.clock.Advance(gracePeriod)

	// The slow worker's claim of the power-off is stored, and it hears of that only after another has rebooted the VM.
	hold := &rotation{t: t, sim: p.sim}
	stored, resume := make(chan struct{}), make(chan struct{})
	hold.beforeAnswer("<ReconfigVM_Task ", func() {
		close(stored)
		<-resume
	})
	found := p.find()
	var slow sync.WaitGroup
	slow.Go(func() {
		_, err := found.Power(t.Context(), request)
		assert.NoError(t, err)
	})
	<-stored
	p.sim.Meddle(nil)
	p.clock.Advance(claimLife + settleTime + time.Second)
	assert.Equal(t, backend.PowerForced, p.complete(request))
	close(resume)
	slow.Wait()
	p.assertVM(true, 2)
	assert.Equal(t, 1, p.sim.Calls()["PowerOffVM_Task"])
}

func TestAStartWaitsForAShutdownThatIsUnderWay(t *testing.T) {
	p := newPowerLab(t)
	p.sim.IgnoreShutdown()
	p.requireWaiting(p.newRequest("1", backend.Stop))
	require.NoError(t, p.sim.StopTools("a"))
	start := p.newRequest("2", backend.Start)
	p.requireWaiting(start)
	require.NoError(t, p.sim.PowerOff("a"))
	assert.Equal(t, backend.PowerDone, p.complete(start))
	p.assertVM(true, 2)
}

// A guest can take long to stop VMware Tools, as when the kubelet delays the shutdown for its pods.
func TestAStartIsNotDoneWhileAGuestMayStillObeyAShutdown(t *testing.T) {
	p := newPowerLab(t)
	p.sim.IgnoreShutdown()
	p.requireWaiting(p.newRequest("1", backend.Stop))
	start := p.newRequest("2", backend.Start)
	p.requireWaiting(start)
	require.NoError(t, p.sim.PowerOff("a"))
	assert.Equal(t, backend.PowerDone, p.complete(start))
	p.assertVM(true, 2)

	// A guest that never obeys is waited for until the stop's deadline, and is not forced.
	p.requireWaiting(p.newRequest("3", backend.Stop))
	start = p.newRequest("4", backend.Start)
	p.requireWaiting(start)
	p.clock.Advance(gracePeriod)
	assert.Equal(t, backend.PowerDone, p.complete(start))
	p.assertVM(true, 2)
}

func TestALaterStopGivesAGuestThatIsShuttingDownMoreTime(t *testing.T) {
	p := newPowerLab(t)
	p.sim.IgnoreShutdown()
	p.requireWaiting(p.newRequest("1", backend.Stop))
	require.NoError(t, p.sim.StopTools("a"))
	p.clock.Advance(gracePeriod / 2)
	later := p.newRequest("2", backend.Stop)
	p.requireWaiting(later)
	p.clock.Advance(gracePeriod / 2)
	p.requireWaiting(later)
	p.assertVM(true, 1)

	p.clock.Advance(gracePeriod / 2)
	assert.Equal(t, backend.PowerForced, p.complete(later))
}

func TestARequestIsNotStoredOverOneThatItsCallerHasNotSeen(t *testing.T) {
	p := newPowerLab(t)
	stale := p.find()
	p.complete(p.newRequest("1", backend.Stop))
	_, err := stale.Power(t.Context(), p.newRequest("2", backend.Reboot))
	assert.True(t, fault.Is(err, fault.BackendBusy), "%v", err)
	p.assertVM(false, 1)

	// Any other change to the VM is no conflict.
	stale = p.find()
	require.NoError(t, p.sim.Reconfigure("a", types.VirtualMachineConfigSpec{Annotation: "edited"}))
	_, err = stale.Power(t.Context(), p.newRequest("3", backend.Start))
	require.NoError(t, err)
	p.assertVM(true, 2)
}

func TestARequestWithAnOutcomeIsOnlyStored(t *testing.T) {
	p := newPowerLab(t)
	p.sim.IgnoreShutdown()
	request := p.newRequest("1", backend.Reboot)
	p.requireWaiting(request)
	p.clock.Advance(2 * time.Hour)
	request.Outcome = backend.PowerExpired
	assert.Equal(t, backend.PowerExpired, p.complete(request))
	p.assertVM(true, 1)
}

func TestAFailedPowerOnIsReportedAndCanBeRepeatedAtOnce(t *testing.T) {
	p := newPowerLab(t)
	p.sim.FailNextTask("PowerOnVM_Task", "no memory is left", &types.InsufficientMemoryResourcesFault{})
	request := p.newRequest("1", backend.Reboot)
	request.Force = true
	_, err := p.call(request)
	assert.True(t, fault.Is(err, fault.NoCapacity), "%v", err)
	assert.Equal(t, backend.PowerForced, p.complete(request))
	p.assertVM(true, 2)
}

func TestBootstrapDoesNotStartAStoppedMachine(t *testing.T) {
	p := newPowerLab(t)
	// The worker that first switched the VM on was killed before it could record that.
	require.NoError(t, p.sim.Reconfigure("a", types.VirtualMachineConfigSpec{
		ExtraConfig: []types.BaseOptionValue{option(progressKey, `{"prepared":true,"hasData":true}`)},
	}))
	p.complete(p.newRequest("1", backend.Stop))
	assert.Equal(t, backend.Stopped, p.Bootstrap("a", nil).GetState())
	p.assertVM(false, 1)
}

func TestARebootDoesNotStartAMachineThatIsBeingDeleted(t *testing.T) {
	p := newPowerLab(t)
	p.sim.IgnoreShutdown()
	request := p.newRequest("1", backend.Reboot)
	p.requireWaiting(request)
	require.NoError(t, p.sim.PowerOff("a"))
	stale := p.find()
	restore := p.sim.FailTasks("Destroy_Task", "the datastore is busy", &types.SystemError{})
	p.Delete("a")

	m, err := stale.Power(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, backend.StatusDeleting, m.Status)
	p.assertVM(false, 1)
	restore()
	p.DeleteUntilGone("a")
}

func TestARevertEndsTheRequestThatItUndoes(t *testing.T) {
	p := newPowerLab(t)
	_, err := p.sim.TakeSnapshot("a", true)
	require.NoError(t, err)
	p.sim.IgnoreShutdown()
	request := p.newRequest("1", backend.Reboot)
	p.requireWaiting(request)
	p.clock.Advance(gracePeriod)
	stale := p.find()
	require.NoError(t, p.sim.Revert("a"))

	m, err := stale.Power(t.Context(), request)
	require.NoError(t, err)
	assert.Zero(t, m.Power)
	p.assertVM(true, 1)
}

func TestACloneOfAMachineHasNoPowerRequest(t *testing.T) {
	p := newPowerLab(t)
	p.complete(p.newRequest("1", backend.Stop))
	assert.NotContains(t, p.run("b", cloneOf("a")).ExtraConfig(), powerKey)
}

func TestPowerIsRefusedBeforeAnythingIsStored(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*powerLab) error{
		"non-persistent": func(p *powerLab) error { return p.makeNonPersistent("a") },
		"revert to its snapshot": func(p *powerLab) error {
			_, err := p.sim.TakeSnapshot("a", false)
			require.NoError(p.t, err)
			return p.sim.Reconfigure("a", types.VirtualMachineConfigSpec{Flags: &types.VirtualMachineFlagInfo{SnapshotPowerOffBehavior: "revert"}})
		},
		"cannot reach the VM": func(p *powerLab) error {
			return p.sim.SetConnection("a", types.VirtualMachineConnectionStateDisconnected)
		},
		"waits for an answer": func(p *powerLab) error { return p.sim.Ask("a", "The datastore is full.", "button.retry") },
	} {
		t.Run(want, func(t *testing.T) {
			p := newPowerLab(t)
			require.NoError(t, change(p))
			for _, action := range []backend.PowerAction{backend.Stop, backend.Reboot} {
				_, err := p.call(p.newRequest("1", action))
				assert.True(t, fault.Is(err, fault.PowerRefused), "%v", err)
				assert.ErrorContains(t, err, want)
			}
			assert.NotContains(t, p.vm("a").ExtraConfig(), powerKey)
			p.assertVM(true, 1)
		})
	}
}

func (l *lab) makeNonPersistent(name string) error {
	disk := disksOf(l.vm(name).Config.Hardware.Device)[0]
	disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo).DiskMode = string(types.VirtualDiskModeIndependent_nonpersistent)
	return l.sim.Reconfigure(name, types.VirtualMachineConfigSpec{
		DeviceChange: []types.BaseVirtualDeviceConfigSpec{change(types.VirtualDeviceConfigSpecOperationEdit, disk)},
	})
}

package vsphere

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// watchMachines opens a Watch, and returns a function that reads it up to the first report that done accepts.
func (l *lab) watchMachines() (until func(what string, done func(*lathev1.Machine) bool)) {
	ctx, cancel := context.WithTimeout(l.t.Context(), wait.Patience)
	l.t.Cleanup(cancel)
	events, err := l.Machines.Watch(ctx, &lathev1.WatchMachinesRequest{Ref: &lathev1.Selector{Site: workertest.SiteName}})
	require.NoError(l.t, err)
	return func(what string, done func(*lathev1.Machine) bool) {
		l.t.Helper()
		for {
			event, err := events.Recv()
			require.NoError(l.t, err, "waiting for an event with %s", what)
			if event.GetMachine() != nil && done(event.GetMachine()) {
				return
			}
		}
	}
}

func TestARevertIsReportedAsItIs(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		whileHeld, memory bool
		want              lathev1.MachineState
	}{
		"to before it had data":      {whileHeld: true, want: lathev1.MachineState_MACHINE_STATE_HELD},
		"to its disks at the start":  {want: lathev1.MachineState_MACHINE_STATE_STOPPED},
		"to its memory at the start": {memory: true, want: lathev1.MachineState_MACHINE_STATE_RUNNING},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			snapshot := func() {
				_, err := l.sim.TakeSnapshot("a", tt.memory)
				require.NoError(t, err)
			}
			request := l.request("a", plainSpec)
			request.Bootstrap = nil
			_, err := l.Machines.Create(t.Context(), request)
			require.NoError(t, err)
			l.Await("a", backend.ReasonWaitingForData)
			if tt.whileHeld {
				snapshot()
			}
			l.run("a", plainSpec)
			if !tt.whileHeld {
				snapshot()
			}
			confirmed, err := l.Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{Ref: workertest.Ref("a"), NodeJoined: true})
			require.NoError(t, err)
			untilEvent := l.watchMachines()
			untilEvent("the confirmation", func(m *lathev1.Machine) bool { return m.GetBootstrap().GetConfirmed() })

			require.NoError(t, l.sim.Revert("a"))
			reverted := l.vm("a")
			isReverted := func(m *lathev1.Machine) bool { return m.GetState() == tt.want && !m.GetBootstrap().GetConfirmed() }
			untilEvent("the revert", isReverted)
			for _, worker := range []*lab{l, l.another()} {
				m := worker.Until("a", "been reverted", isReverted)
				assert.Less(t, m.GetStage(), confirmed.GetMachine().GetStage())
				assert.Equal(t, confirmed.GetMachine().GetProviderId(), m.GetProviderId())
				assert.Equal(t, tt.want, worker.Bootstrap("a", nil).GetState())
			}
			assert.Equal(t, reverted, l.vm("a"), "Lathe redid a step that nobody asked for")

			l.deleteWithHandle(confirmed.GetHandle())
			assert.Empty(t, l.disks())
		})
	}
}

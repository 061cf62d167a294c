package workers

import (
	"testing"

	"github.com/stretchr/testify/assert"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestNewsThatUsersWaitForIsUrgent(t *testing.T) {
	var woken []Urgency
	session := new(Hub).NewSession(func(urgency Urgency) { woken = append(woken, urgency) })
	s := &stream{live: true, machines: map[string]*lathev1.WatchMachinesResponse{}, readers: map[string]map[*Session]struct{}{"a": {session: {}}}}
	report := func(name string, state lathev1.MachineState, id string) {
		s.apply(&lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Machine{
			Machine: &lathev1.Machine{Ref: &lathev1.Ref{Name: name}, State: state, ProviderId: id},
		}})
	}
	report("a", lathev1.MachineState_MACHINE_STATE_PROVISIONING, "")
	report("a", lathev1.MachineState_MACHINE_STATE_HELD, "id")
	report("b", lathev1.MachineState_MACHINE_STATE_RUNNING, "other")
	report("a", lathev1.MachineState_MACHINE_STATE_RUNNING, "id")
	report("a", lathev1.MachineState_MACHINE_STATE_RUNNING, "id")
	report("a", lathev1.MachineState_MACHINE_STATE_FAILED, "id")
	report("a", lathev1.MachineState_MACHINE_STATE_DELETING, "id")
	s.apply(&lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Removed{Removed: &lathev1.Ref{Name: "a"}}})
	assert.Equal(t, []Urgency{Usual, Built, Turn, Usual, Turn, Usual, Turn}, woken)
}

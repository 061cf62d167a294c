package machines

import (
	"cmp"
	"fmt"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// machineState is a machine's state in the API, with its explanation.
type machineState struct {
	state   backend.State
	reason  backend.Reason
	message string
}

// stateOf derives a machine's state from what its backend reports.
func stateOf(m backend.Machine) machineState {
	current := platformStateOf(m)
	// What is wrong with a machine matters more than what was asked of it.
	isUntroubled := m.Reason.IsZero() || m.Reason.Severity() == lathev1.ReasonSeverity_REASON_SEVERITY_PROGRESS
	if m.Status.Final() || !isUntroubled {
		return current
	}
	because := func(reason backend.Reason, format string) machineState {
		return machineState{state: current.state, reason: reason, message: fmt.Sprintf(format, m.Power.ID)}
	}
	switch {
	case m.Power.InProgress() && m.Power.Action == backend.Stop:
		return because(backend.ReasonStopping, "power request %q is stopping the machine")
	case m.Power.InProgress() && m.Power.Action == backend.Reboot:
		return because(backend.ReasonRebooting, "power request %q is rebooting the machine")
	case m.Status == backend.StatusOff && m.Power.Action == backend.Stop && m.Power.Outcome != backend.PowerExpired:
		return because(backend.ReasonStoppedOnRequest, "power request %q has stopped the machine")
	}
	return current
}

// platformStateOf is stateOf without regard to power requests.
func platformStateOf(m backend.Machine) machineState {
	// The backend's reason and message, if it gives them, take precedence over the defaults.
	as := func(state backend.State, reason backend.Reason, message string) machineState {
		return machineState{state: state, reason: cmp.Or(m.Reason, reason), message: cmp.Or(m.Message, message)}
	}
	switch {
	case m.Status == backend.StatusDeleting:
		return as(backend.Deleting, m.Reason, m.Message)
	case m.Status.Failed():
		return as(backend.Failed, m.Reason, m.Message)
	case m.Status == backend.StatusUnknown && m.Started():
		return as(backend.Stopped, m.Reason, m.Message)
	case m.Status == backend.StatusUnknown, m.Status == backend.StatusPending, m.Status == backend.StatusPendingAndGone:
		return as(backend.Provisioning, m.Reason, m.Message)

	// Until Lathe has started a machine, its power does not matter: someone else may have switched it on.
	case m.Phase == backend.PhaseBuilt:
		return as(backend.Held, backend.ReasonWaitingForData, "the machine is built and waits for bootstrap data")
	case !m.Started():
		return as(backend.Provisioning, m.Step.Reason, m.Step.Message)

	case m.Status == backend.StatusOff:
		return as(backend.Stopped, backend.ReasonPoweredOff, "the machine was switched off")
	case m.Status == backend.StatusPaused:
		return as(backend.Stopped, backend.ReasonPaused, "the machine is paused")
	case len(m.Addresses) == 0:
		return as(backend.Provisioning, backend.ReasonWaitingForAddress, "the machine is on, and the platform has reported no address")
	case m.MustLeaveHost:
		message := fmt.Sprintf("host %s is being drained, and waits for this machine to leave", m.Host)
		return as(backend.Running, backend.ReasonEvacuating, message)
	default:
		return as(backend.Running, backend.ReasonRunning, "the machine is on and has an address")
	}
}

func hasStep(m backend.Machine) bool { return m.Step.State != backend.StepNone }

// hasBooted is true of a machine that is up, or was started and has been switched off since.
func hasBooted(m backend.Machine) bool {
	state := stateOf(m).state
	return state == backend.Running || state == backend.Stopped
}

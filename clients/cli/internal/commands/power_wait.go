package commands

import (
	"context"
	"fmt"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// untilPowered repeats a call to Power until its request is final. After a start or a reboot, it then waits until the
// machine runs.
func (w *waiter) untilPowered(
	ctx context.Context,
	call *lathev1.PowerMachineRequest,
	latest *lathev1.PowerMachineResponse,
) (*lathev1.PowerMachineResponse, error) {
	ctx, cancel := w.startWatch(ctx)
	defer cancel()
	// The handle keeps later calls away from another machine that takes the name meanwhile.
	call.Handle = latest.GetHandle()
	w.request.Handle = latest.GetHandle()
	for latest.GetPower().GetState() == lathev1.PowerState_POWER_STATE_IN_PROGRESS {
		w.showPower(latest)
		err := w.retry(ctx, latest.GetRetryAfter().AsDuration(), w.wakeFor(latest.GetMachine().GetNext()), func() (err error) {
			latest, err = w.app.client.Machines.Power(ctx, call)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	w.showPower(latest)
	if err := abandonedError(latest); err != nil {
		return nil, err
	}
	if call.GetAction() == lathev1.PowerAction_POWER_ACTION_STOP {
		return latest, nil
	}
	return latest, w.untilRunning(ctx, latest)
}

// untilRunning repeats Get until the machine runs, and keeps response.Machine up to date.
func (w *waiter) untilRunning(ctx context.Context, response *lathev1.PowerMachineResponse) error {
	for {
		m := response.GetMachine()
		if m.GetState() == running {
			return nil
		}
		if err := stateError(m); err != nil {
			return err
		}
		// Get takes no step, so a step that is due at once is no reason to call it at once.
		err := w.retry(ctx, idleDelay, w.changed, func() error {
			got, err := w.app.client.Machines.Get(ctx, w.request.get())
			if err == nil && !clients.Newer(m, got.GetMachine()) {
				response.Machine = got.GetMachine()
			}
			return err
		})
		if err != nil {
			return err
		}
		w.showMachine(response.GetMachine())
	}
}

func (w *waiter) showPower(response *lathev1.PowerMachineResponse) {
	w.show(fmt.Sprintf("%-12s  %s", stateOf(response.GetMachine()), describePower(response.GetPower())))
}

// abandonedError returns an error for a request that ended without being known to have done what it asked for.
func abandonedError(response *lathev1.PowerMachineResponse) error {
	switch response.GetPower().GetState() {
	case lathev1.PowerState_POWER_STATE_SUPERSEDED, lathev1.PowerState_POWER_STATE_EXPIRED:
		err := fmt.Errorf("%s; the machine is %s", describePower(response.GetPower()), stateOf(response.GetMachine()))
		return exitError{code: exitFailed, error: err}
	}
	return nil
}

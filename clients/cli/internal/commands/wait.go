package commands

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// idleDelay is the wait between calls when the worker's response suggests none.
	idleDelay = 5 * time.Second
	// shortestDelay prevents a tight loop when the worker keeps asking for a call at once.
	shortestDelay = 50 * time.Millisecond
)

// machineResponse is the response of Create, Get or Bootstrap.
type machineResponse interface {
	proto.Message
	GetMachine() *lathev1.Machine
	GetHandle() string
}

// waiter implements --wait for one machine. It makes the next call that each response asks for, after the suggested
// delay or as soon as a watch reports a change.
type waiter struct {
	app      *app
	request  request
	progress *progress
	timeout  time.Duration
	changed  chan struct{}
	// last is the latest progress text, for the error after a timeout.
	last string
}

func (a *app) newWaiter(r request, p *progress, w waitFlags) *waiter {
	return &waiter{app: a, request: r, progress: p, timeout: w.timeout, changed: make(chan struct{}, 1)}
}

// withTimeout applies --timeout to ctx. A timeout of zero means no limit.
func (w *waiter) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, cmp.Or(w.timeout, 100*365*24*time.Hour))
}

// startWatch applies --timeout to ctx, and watches the machine until the returned context ends. Each event signals w.changed.
func (w *waiter) startWatch(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := w.withTimeout(ctx)
	ref := w.request.GetRef()
	go func() {
		for event, err := range w.app.client.Watch(ctx, &lathev1.WatchMachinesRequest{
			Ref:        &lathev1.Selector{Site: ref.GetSite(), Name: ref.GetName(), Scope: ref.GetScope(), Tenant: ref.GetTenant()},
			InlineSite: w.request.GetInlineSite(),
		}) {
			if err != nil {
				return // Polling goes on without the watch.
			}
			if event.GetMachine() != nil || event.GetRemoved() != nil {
				select {
				case w.changed <- struct{}{}:
				default:
				}
			}
		}
	}()
	return ctx, cancel
}

func (w *waiter) show(text string) {
	w.last = text
	w.progress.set(w.request.GetRef().GetName(), text)
}

func (w *waiter) showMachine(m *lathev1.Machine) {
	w.show(fmt.Sprintf("%-12s  %s", stateOf(m), messageOf(m)))
}

// retry waits for the delay or for wake, and then calls attempt. It retries transient errors until ctx ends.
func (w *waiter) retry(ctx context.Context, delay time.Duration, wake <-chan struct{}, attempt func() error) error {
	for {
		sleep(ctx, max(delay, shortestDelay), wake)
		if ctx.Err() != nil {
			break
		}
		err := attempt()
		if ctx.Err() != nil {
			break
		}
		var transient bool
		delay, transient = retryDelay(err)
		if !transient {
			return err
		}
		wake = nil
		w.show("trying again: " + w.app.formatError(err))
	}
	return exitError{code: exitTimedOut, error: fmt.Errorf("gave up after %s, at: %s", w.timeout, sanitize(w.last))}
}

// wakeFor returns the channel that may cut the wait before the next call short. It is nil when the worker is backing off
// after a failed step: the failure is itself a watch event, and would cancel the back-off.
func (w *waiter) wakeFor(next *lathev1.NextCall) <-chan struct{} {
	if next.GetCall() != lathev1.Call_CALL_GET && next.GetAfter().AsDuration() > idleDelay {
		return nil
	}
	return w.changed
}

// untilDone makes the calls that are due until the machine is ready, is held without data, or has failed.
func (w *waiter) untilDone(ctx context.Context, latest machineResponse) (machineResponse, error) {
	ctx, cancel := w.startWatch(ctx)
	defer cancel()
	for {
		m := latest.GetMachine()
		w.showMachine(m)
		if done, err := w.isDone(m); done {
			return latest, err
		}
		w.request.Handle = latest.GetHandle()
		delay := idleDelay
		if m.GetNext() != nil {
			delay = m.GetNext().GetAfter().AsDuration()
		} else if m.GetState() == running {
			delay = 0
		}
		err := w.retry(ctx, delay, w.wakeFor(m.GetNext()), func() error {
			got, err := w.callNext(ctx, m)
			if err == nil && !clients.Newer(m, got.GetMachine()) {
				latest = got
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
}

// callNext makes the call that a report asks for.
func (w *waiter) callNext(ctx context.Context, m *lathev1.Machine) (machineResponse, error) {
	machines := w.app.client.Machines
	switch next := m.GetNext().GetCall(); {
	case next == lathev1.Call_CALL_POWER:
		// An unfinished power request holds up bootstrap. The command still prints only a machine and its handle.
		got, err := machines.Power(ctx, w.request.power(m.GetPower().GetAction(), m.GetPower().GetRequestId()))
		return &lathev1.GetMachineResponse{Machine: got.GetMachine(), Handle: got.GetHandle()}, err
	case next == lathev1.Call_CALL_BOOTSTRAP, w.request.nodeJoined:
		return machines.Bootstrap(ctx, w.request.bootstrap())
	default:
		return machines.Get(ctx, w.request.get())
	}
}

// stateError returns an error if waiting will not make the machine run.
func stateError(m *lathev1.Machine) error {
	state := m.GetState()
	staysStopped := state == lathev1.MachineState_MACHINE_STATE_STOPPED && m.GetNext() == nil
	if state == lathev1.MachineState_MACHINE_STATE_FAILED || state == lathev1.MachineState_MACHINE_STATE_DELETING || staysStopped {
		return exitError{
			code:  exitFailed,
			error: fmt.Errorf("the machine is %s: %s: %s", stateOf(m), sanitize(m.GetReason()), sanitize(m.GetMessage())),
		}
	}
	return nil
}

// isDone reports whether the wait is over, with an error if the machine or its bootstrap has failed.
func (w *waiter) isDone(m *lathev1.Machine) (bool, error) {
	if err := stateError(m); err != nil {
		return true, err
	}
	bootstrap := m.GetBootstrap()
	state := m.GetState()
	switch {
	case bootstrap.GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_FAILED:
		return true, exitError{
			code:  exitFailed,
			error: fmt.Errorf("bootstrap failed: %s: %s", bootstrap.GetReason(), sanitize(bootstrap.GetMessage())),
		}
	case state == lathev1.MachineState_MACHINE_STATE_HELD:
		return w.request.GetBootstrap() == nil, nil
	}
	awaitsConfirmation := w.request.nodeJoined && !bootstrap.GetConfirmed()
	return state == running && bootstrap.GetState() == succeeded && !awaitsConfirmation, nil
}

// untilGone repeats Delete until the worker says that the machine is gone.
func (w *waiter) untilGone(ctx context.Context, latest *lathev1.DeleteMachineResponse) (*lathev1.DeleteMachineResponse, error) {
	ctx, cancel := w.startWatch(ctx)
	defer cancel()
	for !latest.GetGone() {
		w.showMachine(latest.GetMachine())
		w.request.Handle = latest.GetHandle()
		err := w.retry(ctx, latest.GetRetryAfter().AsDuration(), w.wakeFor(latest.GetMachine().GetNext()), func() (err error) {
			latest, err = w.app.client.Machines.Delete(ctx, w.request.delete())
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	w.show("GONE")
	return latest, nil
}

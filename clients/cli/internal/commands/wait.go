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
	// idleDelay is the wait between calls when the worker names none.
	idleDelay = 5 * time.Second
	// shortestDelay keeps a step that is due and does not take from being repeated in a tight loop.
	shortestDelay = 50 * time.Millisecond
)

// answer is that of Create, Get or Bootstrap.
type answer interface {
	proto.Message
	GetMachine() *lathev1.Machine
	GetHandle() string
}

// follower makes the calls that one machine asks for, as soon as a watch shows that it has changed.
type follower struct {
	app      *app
	request  request
	progress *progress
	timeout  time.Duration
	changed  chan struct{}
	// last is what the progress last showed.
	last string
}

func (a *app) follow(r request, p *progress, w waiting) *follower {
	return &follower{app: a, request: r, progress: p, timeout: w.timeout, changed: make(chan struct{}, 1)}
}

func (f *follower) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, cmp.Or(f.timeout, 100*365*24*time.Hour))
}

func (f *follower) begin(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := f.limit(ctx)
	ref := f.request.GetRef()
	go func() {
		for event, err := range f.app.client.Watch(ctx, &lathev1.WatchMachinesRequest{
			Ref:        &lathev1.Selector{Site: ref.GetSite(), Name: ref.GetName(), Scope: ref.GetScope(), Tenant: ref.GetTenant()},
			InlineSite: f.request.GetInlineSite(),
		}) {
			if err != nil {
				return // The timers do the job.
			}
			if event.GetMachine() != nil || event.GetRemoved() != nil {
				select {
				case f.changed <- struct{}{}:
				default:
				}
			}
		}
	}()
	return ctx, cancel
}

func (f *follower) show(text string) {
	f.last = text
	f.progress.set(f.request.GetRef().GetName(), text)
}

func (f *follower) showMachine(m *lathev1.Machine) {
	f.show(fmt.Sprintf("%-12s  %s", stateOf(m), messageOf(m)))
}

// next waits, then repeats attempt through errors that waiting can help.
func (f *follower) next(ctx context.Context, delay time.Duration, wake <-chan struct{}, attempt func() error) error {
	for pause(ctx, max(delay, shortestDelay), wake) {
		err := attempt()
		if ctx.Err() != nil {
			break
		}
		var transient bool
		if delay, transient = retryDelay(err); !transient {
			return err
		}
		wake = nil
		f.show("trying again: " + f.app.describe(err))
	}
	return exitError{exitTimedOut, fmt.Errorf("gave up after %s, at: %s", f.timeout, plain(f.last))}
}

// wakeFor lets events cut a wait short, unless the wait follows a failed step, which is an event itself.
func (f *follower) wakeFor(next *lathev1.NextCall) <-chan struct{} {
	if next.GetCall() != lathev1.Call_CALL_GET && next.GetAfter().AsDuration() > idleDelay {
		return nil
	}
	return f.changed
}

func (f *follower) untilSettled(ctx context.Context, latest answer) (answer, error) {
	ctx, cancel := f.begin(ctx)
	defer cancel()
	for {
		m := latest.GetMachine()
		f.showMachine(m)
		if done, err := f.settled(m); done {
			return latest, err
		}
		f.request.Handle = latest.GetHandle()
		delay := idleDelay
		if m.GetNext() != nil {
			delay = m.GetNext().GetAfter().AsDuration()
		} else if m.GetState() == running {
			delay = 0
		}
		err := f.next(ctx, delay, f.wakeFor(m.GetNext()), func() (err error) {
			var got answer
			if m.GetNext().GetCall() == lathev1.Call_CALL_BOOTSTRAP || f.request.nodeJoined {
				got, err = f.app.client.Machines.Bootstrap(ctx, f.request.bootstrap())
			} else {
				got, err = f.app.client.Machines.Get(ctx, f.request.get())
			}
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

func (f *follower) settled(m *lathev1.Machine) (bool, error) {
	bootstrap := m.GetBootstrap()
	switch {
	case m.GetState() == lathev1.MachineState_MACHINE_STATE_FAILED, m.GetState() == lathev1.MachineState_MACHINE_STATE_DELETING,
		m.GetState() == lathev1.MachineState_MACHINE_STATE_STOPPED && m.GetNext() == nil:
		return true, exitError{exitFailed, fmt.Errorf("the machine is %s: %s: %s", stateOf(m), m.GetReason(), plain(m.GetMessage()))}
	case bootstrap.GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_FAILED:
		return true, exitError{exitFailed, fmt.Errorf("bootstrap failed: %s: %s", bootstrap.GetReason(), plain(bootstrap.GetMessage()))}
	case m.GetState() == lathev1.MachineState_MACHINE_STATE_HELD:
		return f.request.GetBootstrap() == nil, nil
	}
	return m.GetState() == running && bootstrap.GetState() == succeeded && (bootstrap.GetConfirmed() || !f.request.nodeJoined), nil
}

func (f *follower) untilGone(ctx context.Context, latest *lathev1.DeleteMachineResponse) (*lathev1.DeleteMachineResponse, error) {
	ctx, cancel := f.begin(ctx)
	defer cancel()
	for !latest.GetGone() {
		f.showMachine(latest.GetMachine())
		f.request.Handle = latest.GetHandle()
		err := f.next(ctx, latest.GetRetryAfter().AsDuration(), f.wakeFor(latest.GetMachine().GetNext()), func() (err error) {
			latest, err = f.app.client.Machines.Delete(ctx, f.request.delete())
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	f.show("GONE")
	return latest, nil
}

package chaos

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// outcome is how a call ended: with gone, a state, or the reason of a refusal.
type outcome string

const (
	// undecided is an outcome that a fault or a stale cache explains. The call is repeated.
	undecided outcome = ""
	gone      outcome = "gone"
	running   outcome = "MACHINE_STATE_RUNNING"
	// copyReported is never expected. The state of a copy would pass for that of its original.
	copyReported outcome = "a report on a copy"

	machineNotFound  outcome = "ERROR_REASON_MACHINE_NOT_FOUND"
	clusterNotFound  outcome = "ERROR_REASON_CLUSTER_NOT_FOUND"
	clusterInUse     outcome = "ERROR_REASON_CLUSTER_IN_USE"
	nameTaken        outcome = "ERROR_REASON_NAME_TAKEN"
	notOwned         outcome = "ERROR_REASON_NOT_OWNED"
	specMismatch     outcome = "ERROR_REASON_SPEC_MISMATCH"
	marksRemoved     outcome = "ERROR_REASON_MARKS_REMOVED"
	markedAsTemplate outcome = "ERROR_REASON_MARKED_AS_TEMPLATE"
)

// refusals are the errors that no fault excuses.
var refusals = []outcome{
	machineNotFound, clusterNotFound, clusterInUse, nameTaken, notOwned, specMismatch, marksRemoved, markedAsTemplate,
	"ERROR_REASON_INVALID_REQUEST", "ERROR_REASON_INVALID_SPEC", "ERROR_REASON_INVALID_HANDLE", "ERROR_REASON_SITE_CHANGED", "ERROR_REASON_INTERNAL",
	"ERROR_REASON_POWER_REFUSED", "ERROR_REASON_POWER_CONFLICT", "ERROR_REASON_ADOPT_REFUSED", "ERROR_REASON_RELEASE_REFUSED",
}

// refusalOf returns undecided for any error that is not one of refusals.
func refusalOf(err error) outcome {
	reason := outcome(clients.Reason(err).String())
	if slices.Contains(refusals, reason) {
		return reason
	}
	return undecided
}

// failed is the result of a step that expects no refusal.
func (s story) failed(err error) string {
	if refusalOf(err) != undecided {
		s.violate("wrong answer", "%s on %s: %v", s.name, s.platform.name, err)
	}
	return wait.Unless(err == nil, err)
}

// call is an RPC whose outcome a story knows.
type call struct {
	what string
	send func(context.Context) (outcome, error)
}

// expectAnswer repeats each call in turn until it is decided. Any outcome but want is a violation.
func (s story) expectAnswer(want outcome, calls ...call) bool {
	for _, c := range calls {
		s.until(c.what+" of "+s.name, func(ctx context.Context) string {
			got, err := c.send(ctx)
			if err != nil {
				got = refusalOf(err)
			}
			if got != undecided && got != want {
				s.violate("wrong answer", "%s of %s on %s gave %s (%v), not %s", c.what, s.name, s.platform.name, got, err, want)
			}
			return wait.Unless(got != undecided, err)
		})
	}
	return s.ctx.Err() == nil
}

func goneOrUndecided(isGone bool) outcome {
	if isGone {
		return gone
	}
	return undecided
}

func (r *run) outcomeOf(report *lathev1.Machine) outcome {
	if r.isForeignID(report.GetLocation().GetId()) {
		return copyReported
	}
	return outcome(report.GetState().String())
}

func (m *machine) createCall(handle string) call {
	return call{"Create", func(ctx context.Context) (outcome, error) {
		request := proto.CloneOf(m.order)
		request.Handle = handle
		request.NotAfter = timestamppb.New(time.Now().Add(3 * time.Second))
		answer, err := m.client.Machines.Create(ctx, request)
		return m.outcomeOf(answer.GetMachine()), err
	}}
}

// getCalls has a Get for each worker, since each has a cache of its own.
func (m *machine) getCalls(handle string) (calls []call) {
	for _, worker := range m.direct {
		calls = append(calls, m.getCall(worker, handle))
	}
	return calls
}

// getCall is undecided while the worker's cache still has the machine itself.
func (m *machine) getCall(worker *clients.Client, handle string) call {
	return call{"Get", func(ctx context.Context) (outcome, error) {
		answer, err := worker.Machines.Get(ctx, &lathev1.GetMachineRequest{Ref: m.order.GetRef(), Handle: handle})
		got := m.outcomeOf(answer.GetMachine())
		if got != copyReported && proto.Equal(answer.GetMachine().GetCreatedAt(), m.createdAt) {
			return undecided, err
		}
		return got, err
	}}
}

func (m *machine) bootstrapCall(handle string) call {
	return call{"Bootstrap", func(ctx context.Context) (outcome, error) {
		answer, err := m.client.Machines.Bootstrap(ctx, &lathev1.BootstrapMachineRequest{Ref: m.order.GetRef(), Handle: handle, Bootstrap: m.order.GetBootstrap()})
		return m.outcomeOf(answer.GetMachine()), err
	}}
}

func (m *machine) stopCall(handle string) call {
	return call{"Power", func(ctx context.Context) (outcome, error) {
		answer, err := m.client.Machines.Power(ctx, &lathev1.PowerMachineRequest{
			Ref: m.order.GetRef(), Handle: handle, Action: lathev1.PowerAction_POWER_ACTION_STOP, RequestId: "stale", Force: true,
		})
		return m.outcomeOf(answer.GetMachine()), err
	}}
}

// deleteCall keeps sending the same handle, as a caller that was restored from a backup does.
func (m *machine) deleteCall(handle string) call {
	return call{"Delete", func(ctx context.Context) (outcome, error) {
		answer, err := m.client.Machines.Delete(ctx, &lathev1.DeleteMachineRequest{Ref: m.order.GetRef(), Handle: handle, NotAfter: m.unanswered})
		return goneOrUndecided(answer.GetGone()), err
	}}
}

// expectGone requires that no call with the handle finds a machine. Delete is first, since it can do the most harm.
func (m *machine) expectGone(handle string) bool {
	m.expectAnswer(gone, m.deleteCall(handle))
	m.expectAnswer(machineNotFound, m.bootstrapCall(handle), m.stopCall(handle))
	return m.expectAnswer(machineNotFound, m.getCalls(handle)...)
}

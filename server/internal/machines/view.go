package machines

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

const (
	maxAddresses = 256
	maxCopies    = 16
	// pollDelay is how often a caller without a Watch should poll while the platform is working.
	pollDelay = 2 * time.Second
	// retryDelay is the wait before retrying a step that failed.
	retryDelay = 30 * time.Second
)

// view turns reports from one site and scope into the API's messages.
type view struct {
	site, backend, scope string
	platformID           backend.PlatformID
}

func (v view) ref(r *watchcache.Report) *lathev1.Ref {
	return &lathev1.Ref{Site: v.site, Name: r.Name, Owner: r.Owner, Scope: v.scope, Tenant: r.Tenant}
}

func (v view) handle(r *watchcache.Report) string { return v.handleAt(r, r.Observed) }

// handleAt returns the handle of a machine that was known to be the one of its name at seen.
func (v view) handleAt(r *watchcache.Report, seen time.Time) string {
	h := handle{Backend: v.backend, PlatformID: v.platformID, Scope: v.scope, Name: r.Name, Created: createdMillis(r), LookupHint: r.LookupHint}
	if r.ProviderID != "" {
		h.UID = r.UID
	} else {
		h.Until = seen.UnixMilli()
	}
	return h.String()
}

func firstCopies(ids []string) []string { return ids[:min(len(ids), maxCopies)] }

func createdMillis(r *watchcache.Report) int64 {
	if r.Created.IsZero() {
		return 0
	}
	return r.Created.UnixMilli()
}

func (v view) machine(r *watchcache.Report) *lathev1.Machine {
	current := stateOf(r.Machine)
	machine := &lathev1.Machine{
		Ref:           v.ref(r),
		State:         current.state,
		Reason:        current.reason.String(),
		Severity:      current.reason.SeverityIn(current.state),
		Message:       fault.Clip(current.message),
		ProviderId:    r.ProviderID,
		FailureDomain: r.FailureDomain,
		Bootstrap:     bootstrapStatus(r),
		Location:      &lathev1.Location{Backend: v.backend, Id: r.ID, Host: r.Host, Task: r.Task},
		Next:          nextCall(r),
		Role:          string(r.Role),
		ObservedAt:    timestamppb.New(r.Observed),
		Stage:         r.Stage(),
		Duplicates:    r.Duplicates,
		Copies:        firstCopies(r.Copies),
		MustLeaveHost: r.MustLeaveHost,
		Power:         powerStatus(r.Power),
		Cluster:       r.Cluster,

		EphemeralRootDisk: r.EphemeralRootDisk != "",
	}
	if r.Size != (backend.Size{}) {
		machine.Size = &lathev1.MachineSize{Cpus: r.Size.CPUs, MemoryMib: r.Size.MemoryMiB}
	}
	if !r.Created.IsZero() {
		machine.CreatedAt = timestamppb.New(r.Created)
	}
	for _, address := range r.Addresses[:min(len(r.Addresses), maxAddresses)] {
		machine.Addresses = append(machine.Addresses, &lathev1.Address{Type: address.Type, Address: address.Value})
	}
	return machine
}

func bootstrapStatus(r *watchcache.Report) *lathev1.BootstrapStatus {
	status := func(state lathev1.BootstrapState, reason backend.Reason, message string) *lathev1.BootstrapStatus {
		return &lathev1.BootstrapStatus{
			State:     state,
			Reason:    reason.String(),
			Severity:  reason.Severity(),
			Message:   fault.Clip(message),
			Confirmed: r.Confirmed(),
		}
	}
	const (
		waiting    = lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING
		inProgress = lathev1.BootstrapState_BOOTSTRAP_STATE_IN_PROGRESS
		succeeded  = lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED
	)
	current := stateOf(r.Machine)
	switch {
	case !r.HasData():
		return status(waiting, backend.ReasonWaitingForData, "the machine has no bootstrap data yet")
	case hasStep(r.Machine):
		return status(inProgress, cmp.Or(r.Step.Reason, current.reason), cmp.Or(r.Step.Message, current.message))
	case r.Confirmed() && r.DataKeptBecause != "":
		return status(succeeded, backend.ReasonConfirmed,
			"the guest is known to have finished; its bootstrap data was not erased, because "+r.DataKeptBecause)
	case r.Confirmed():
		return status(succeeded, backend.ReasonConfirmed, "the guest is known to have finished")
	case r.Check.Failure != "":
		return status(lathev1.BootstrapState_BOOTSTRAP_STATE_FAILED, backend.ReasonCheckFailed, "the check's deadline passed: "+r.Check.Failure)
	case checkPending(r):
		return status(inProgress, backend.ReasonChecking, "waiting for the guest to finish; repeat Bootstrap with the check")
	case hasBooted(r.Machine):
		return status(succeeded, backend.ReasonDelivered, "the guest has started with its data")
	default:
		return status(inProgress, current.reason, current.message)
	}
}

func nextCall(r *watchcache.Report) *lathev1.NextCall {
	next := func(call lathev1.Call, after time.Duration) *lathev1.NextCall {
		return &lathev1.NextCall{Call: call, After: durationpb.New(after)}
	}
	state := stateOf(r.Machine).state
	switch {
	case state == backend.Failed:
		return next(lathev1.Call_CALL_DELETE, 0)
	case state == backend.Deleting:
		return next(lathev1.Call_CALL_DELETE, stepDelay(r))
	case r.Power.InProgress():
		return next(lathev1.Call_CALL_POWER, pollDelay)
	case hasStep(r.Machine) || r.Unmarked:
		return next(lathev1.Call_CALL_BOOTSTRAP, stepDelay(r))
	case state == backend.Held:
		return next(lathev1.Call_CALL_BOOTSTRAP, 0)
	case checkPending(r) && r.Check.Failure == "":
		return next(lathev1.Call_CALL_BOOTSTRAP, checkDelay)
	case r.MarksOutdated:
		return next(lathev1.Call_CALL_BOOTSTRAP, 0)
	case state == backend.Provisioning:
		return next(lathev1.Call_CALL_GET, pollDelay)
	default:
		return nil
	}
}

// stepDelay is how long to wait before the call that takes the machine's next step.
func stepDelay(r *watchcache.Report) time.Duration {
	switch r.Step.State {
	case backend.StepFailed:
		return retryDelay
	case backend.StepDue:
		return 0
	default:
		return pollDelay
	}
}

package machines

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

const (
	defaultGracePeriod = 2 * time.Minute
	// powerLife is how long after its deadline a request is still acted on. Without a limit, a stop that lacked a right
	// on the platform would happen on the day that the right is granted.
	powerLife = time.Hour
	// powerRounds bounds how often one call starts again because another lathe-server changed the machine first.
	powerRounds = 3
)

var powerActions = map[lathev1.PowerAction]backend.PowerAction{
	lathev1.PowerAction_POWER_ACTION_START:  backend.Start,
	lathev1.PowerAction_POWER_ACTION_STOP:   backend.Stop,
	lathev1.PowerAction_POWER_ACTION_REBOOT: backend.Reboot,
}

var powerStates = map[backend.PowerOutcome]lathev1.PowerState{
	"":                       lathev1.PowerState_POWER_STATE_IN_PROGRESS,
	backend.PowerDone:        lathev1.PowerState_POWER_STATE_DONE,
	backend.PowerForced:      lathev1.PowerState_POWER_STATE_FORCED,
	backend.PowerUnconfirmed: lathev1.PowerState_POWER_STATE_UNCONFIRMED,
	backend.PowerExpired:     lathev1.PowerState_POWER_STATE_EXPIRED,
}

// Power records a request on the machine unless it is there already, and takes its next steps.
func (s *Service) Power(ctx context.Context, req *lathev1.PowerMachineRequest) (*lathev1.PowerMachineResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()
	if err := checkPowerRequest(req, c.Driver); err != nil {
		return nil, err
	}

	var report *watchcache.Report
	err = c.change(ctx, site.Powers, func(ctx context.Context) (err error) {
		for range powerRounds {
			report, err = c.power(ctx, req)
			if !fault.Is(err, fault.BackendBusy) {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	response := &lathev1.PowerMachineResponse{Machine: c.view().machine(report), Handle: c.view().handle(report), Power: powerStatus(report.Power)}
	switch {
	case report.Power.ID != req.GetRequestId():
		response.Power = &lathev1.PowerStatus{RequestId: req.GetRequestId(), Action: req.GetAction(), State: lathev1.PowerState_POWER_STATE_SUPERSEDED}
	case report.Power.InProgress():
		response.RetryAfter = durationpb.New(pollDelay)
		c.followUp(report, job{powerID: req.GetRequestId()})
	}
	return response, nil
}

// checkPowerRequest refuses the fields that the action, or the backend, has no use for.
func checkPowerRequest(req *lathev1.PowerMachineRequest, driver backend.Driver) error {
	var bad fault.Fields
	action := powerActions[req.GetAction()]
	if req.GetForce() && action == backend.Start {
		bad.Add("force", "is only for a stop or a reboot")
	}
	switch {
	case req.GetGracePeriod() == nil:
	case action == backend.Start:
		bad.Add("grace_period", "is only for a stop or a reboot")
	case req.GetForce():
		bad.Add("grace_period", "cannot be set together with force")
	}
	switch {
	case !req.GetLeaveHost():
	case action != backend.Reboot:
		bad.Add("leave_host", "is only for a reboot")
	case !driver.Capabilities.GetLeaveHost():
		bad.Add("leave_host", "%s cannot be asked to place a machine afresh", driver.Name)
	}
	return bad.Err(fault.InvalidRequest)
}

func (c *call) power(ctx context.Context, req *lathev1.PowerMachineRequest) (*watchcache.Report, error) {
	seen, err := c.findOwn(ctx)
	if err != nil {
		return nil, err
	}
	last := seen.report.Power
	isLast := last.ID == req.GetRequestId()
	switch {
	case isLast && last.Action != powerActions[req.GetAction()]:
		return nil, fault.Invalid(fault.InvalidRequest, "request_id", "was used for a %s of this machine; use a new one", strings.ToLower(string(last.Action)))
	case isLast:
		return c.continuePower(ctx, seen)
	case last.Remembers(req.GetRequestId()):
		return seen.report, nil
	case req.AfterRequestId != nil && req.GetAfterRequestId() != last.ID:
		return nil, fault.New(fault.PowerConflict, "the machine's last power request is %q, not %q", last.ID, req.GetAfterRequestId())
	}
	request := newPowerRequest(req, last, c.now())
	if err := checkMayPower(seen.report.Machine, request); err != nil {
		return nil, err
	}
	return c.applyPower(ctx, seen, request)
}

// continuePower takes the next steps of the request that is stored on the machine.
func (c *call) continuePower(ctx context.Context, seen observation) (*watchcache.Report, error) {
	request := seen.report.Power
	if !request.InProgress() {
		return seen.report, nil
	}
	if seen.report.Status.Failed() {
		return nil, refuseFailed(seen.report.Machine)
	}
	isOverdue := c.now().Sub(time.Unix(request.Deadline, 0)) > powerLife
	if isOverdue && !onlyOutcomeLeft(seen.report.Machine) {
		request.Outcome = backend.PowerExpired
	}
	return c.applyPower(ctx, seen, request)
}

// onlyOutcomeLeft reports whether a machine is as its start or stop wants it.
func onlyOutcomeLeft(m backend.Machine) bool {
	hasStopped := m.Power.Action == backend.Stop && m.Status == backend.StatusOff
	hasStarted := m.Power.Action == backend.Start && m.Status == backend.StatusOn
	return hasStopped || hasStarted
}

func (c *call) applyPower(ctx context.Context, seen observation, request backend.PowerRequest) (*watchcache.Report, error) {
	began := c.now()
	machine, err := seen.found[0].Power(ctx, request)
	if err != nil {
		return nil, err
	}
	return c.record(slices.Concat([]backend.Machine{machine}, reportsOf(seen.found[1:]), seen.copies), began), nil
}

// newPowerRequest returns the request to store in place of last.
func newPowerRequest(req *lathev1.PowerMachineRequest, last backend.PowerRequest, now time.Time) backend.PowerRequest {
	request := backend.PowerRequest{ID: req.GetRequestId(), Action: powerActions[req.GetAction()], LeaveHost: req.GetLeaveHost(), Force: req.GetForce()}
	deadline := now
	if !request.Force && request.Action != backend.Start {
		// The deadline is stored in whole seconds, and is rounded up so that the guest gets all of its time.
		deadline = now.Add(cmp.Or(req.GetGracePeriod().AsDuration(), defaultGracePeriod) + time.Second - 1)
	}
	request.Deadline = deadline.Unix()
	request.Earlier = last.History()
	return request
}

// checkMayPower refuses a new request that would harm the machine, or that it is in no state for.
func checkMayPower(m backend.Machine, request backend.PowerRequest) error {
	switchesOff := request.Action == backend.Stop || request.LeaveHost
	switch {
	case m.Status.Failed():
		return refuseFailed(m)
	case m.Unmarked || !m.Started():
		return fault.New(fault.PowerRefused, "machine %q has not had its first boot; Bootstrap starts it once it is built and has its data", m.Name)
	case switchesOff && m.EphemeralRootDisk != "":
		return fault.New(fault.PowerRefused, "switching machine %q off would wipe its root disk: %s", m.Name, m.EphemeralRootDisk)
	}
	return nil
}

func refuseFailed(m backend.Machine) error {
	return fault.New(fault.PowerRefused, "machine %q has failed, and can only be deleted: %s", m.Name, m.Message)
}

// powerStatus returns nil if there has been no request.
func powerStatus(request backend.PowerRequest) *lathev1.PowerStatus {
	if request.ID == "" {
		return nil
	}
	status := &lathev1.PowerStatus{RequestId: request.ID, State: powerStates[request.Outcome]}
	for action, stored := range powerActions {
		if stored == request.Action {
			status.Action = action
		}
	}
	if request.Action != backend.Start {
		status.ForceAt = timestamppb.New(time.Unix(request.Deadline, 0))
	}
	return status
}

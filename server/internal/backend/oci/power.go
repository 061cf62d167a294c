package oci

import (
	"context"
	"maps"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// OCI may refuse to update an instance that is stopping or starting, so nothing on an instance can say that an action has
// been sent. Each action has a retry token instead. A call that cannot tell sends the action again, and OCI does it once.

// midChangeRetry is how long a caller waits for an instance that cannot take a new request yet.
const midChangeRetry = 2 * time.Second

// powerCall is the state of one call of Power.
type powerCall struct {
	*foundInstance
	request backend.PowerRequest
	// replaces is the id of the request that Find saw.
	replaces string
	// metadata is the instance's, with its bootstrap data, which an update must repeat.
	metadata map[string]string
	// metadataRoom is how many bytes the extended metadata leaves for it.
	metadataRoom int
}

func (f *foundInstance) Power(ctx context.Context, request backend.PowerRequest) (backend.Machine, error) {
	if f.preemptible {
		return backend.Machine{}, fault.New(fault.PowerRefused, "OCI cannot start, stop or reboot a preemptible instance")
	}
	p := &powerCall{foundInstance: f, request: request, replaces: f.power.ID}
	for range maxRounds {
		err := p.advance(ctx)
		if isEtagMismatch(err) {
			continue
		}
		// OCI's 409 for a step of a stored request only means that a later call must take the step.
		mustWait := p.isStored() && isBusy(err)
		if err != nil && !mustWait {
			return backend.Machine{}, err
		}
		if err := f.compartment.fetchDetails(ctx, f.instance); err != nil {
			return backend.Machine{}, err
		}
		return f.Report(), nil
	}
	return backend.Machine{}, fault.New(fault.BackendBusy, "something else is changing the instance")
}

func (p *powerCall) isStored() bool { return p.power.ID == p.request.ID }

func (p *powerCall) isInProgress() bool { return p.isStored() && p.power.InProgress() }

// advance reads the instance, and takes the steps that its state allows. Each of them names the etag that it read.
func (p *powerCall) advance(ctx context.Context) error {
	if err := p.read(ctx); err != nil {
		return err
	}
	if !p.isStored() {
		if err := p.begin(ctx); err != nil {
			return err
		}
	}
	switch {
	case !p.isInProgress():
		return nil
	case p.request.Outcome != "":
		return p.finishAs(ctx, p.request.Outcome)
	case p.state == core.InstanceLifecycleStateRunning:
		return p.advanceRunning(ctx)
	case p.state == core.InstanceLifecycleStateStopped:
		return p.advanceStopped(ctx)
	default:
		return p.forceIfDue(ctx, p.power.PowerRequest)
	}
}

// begin stores the request in place of the earlier one.
func (p *powerCall) begin(ctx context.Context) error {
	if p.power.ID != p.replaces {
		return fault.New(fault.BackendBusy, "another power request has just been made")
	}
	record := powerRecord{PowerRequest: p.request, FoundOff: p.state == core.InstanceLifecycleStateStopped, StaleEtag: value(p.etag)}
	if missing := sizeAsJSON(p.metadataWith(record.atItsLargest())) - p.metadataRoom; missing > 0 {
		return fault.New(fault.PowerRefused, "the request is recorded in the instance's metadata, which would be %d bytes over OCI's limit of %d",
			missing, maxMetadata)
	}
	if !p.steady() {
		return p.awaitSteadyState(ctx)
	}
	return p.write(ctx, record)
}

// awaitSteadyState turns away a new request for an instance that is in mid-change. A guest that hangs while it shuts down
// would keep the instance so for 15 minutes, so it is forced if either the new request or the stored one calls for that.
func (p *powerCall) awaitSteadyState(ctx context.Context) error {
	state := p.state
	hurried := p.power.PowerRequest
	if p.request.Force {
		hurried = p.request
	}
	if err := p.forceIfDue(ctx, hurried); err != nil && !isBusy(err) {
		return err
	}
	return fault.New(fault.BackendBusy, "the instance is %s, and OCI can record a new power request only once it is running or stopped", state).
		After(midChangeRetry)
}

func (p *powerCall) advanceRunning(ctx context.Context) error {
	request := p.power.PowerRequest
	needsOnlyStart := request.Action == backend.Start || (request.Action == backend.Reboot && p.power.FoundOff)
	if needsOnlyStart {
		return p.finish(ctx)
	}
	action := forcedActions[request.Action]
	if !request.Force {
		forced, err := p.wasForced(ctx)
		if err != nil {
			return err
		}
		if forced {
			return p.finishAs(ctx, backend.PowerForced)
		}
		action = gracefulActions[request.Action]
	}
	err := p.sendFromRunning(ctx, action)
	if isTokenSpent(err) {
		return p.finishAs(ctx, backend.PowerUnconfirmed)
	}
	if err != nil {
		return err
	}
	if err := p.read(ctx); err != nil {
		return err
	}
	switch {
	case !p.isInProgress():
		return nil
	case p.state == core.InstanceLifecycleStateRunning:
		// A new action leaves this state at once. So OCI has recognised the token, and the action is over.
		return p.finish(ctx)
	case p.state == core.InstanceLifecycleStateStopped:
		return p.advanceStopped(ctx)
	default:
		return p.forceIfDue(ctx, request)
	}
}

func (p *powerCall) advanceStopped(ctx context.Context) error {
	if p.power.Action == backend.Stop {
		return p.finish(ctx)
	}
	record := p.power
	if !record.FoundOff {
		// Without this, a later call would reset the instance that this one starts.
		record.FoundOff = true
		if err := p.write(ctx, record); err != nil {
			return err
		}
	}
	if err := p.send(ctx, record.ID, core.InstanceActionActionStart, record.FailedStarts, p.etag); err != nil {
		return err
	}
	if err := p.read(ctx); err != nil {
		return err
	}
	switch {
	case p.power != record:
		return nil
	case p.state == core.InstanceLifecycleStateRunning:
		return p.finish(ctx)
	case p.state == core.InstanceLifecycleStateStopped:
		return p.noteFailedStart(ctx)
	default:
		return nil
	}
}

// noteFailedStart is for an instance that is stopped although OCI has accepted its start. The next start needs a new token.
func (p *powerCall) noteFailedStart(ctx context.Context) error {
	record := p.power
	record.FailedStarts++
	if err := p.write(ctx, record); err != nil {
		return err
	}
	return fault.New(fault.NoCapacity, "OCI accepted the start and left the instance stopped, as it does when %s lacks capacity", p.Report().Host)
}

// finish stores the outcome of a request whose steps are done.
func (p *powerCall) finish(ctx context.Context) error {
	if p.power.Force && !p.power.FoundOff {
		return p.finishAs(ctx, backend.PowerForced)
	}
	forced, err := p.wasForced(ctx)
	if err != nil {
		return err
	}
	if forced {
		return p.finishAs(ctx, backend.PowerForced)
	}
	return p.finishAs(ctx, backend.PowerDone)
}

func (p *powerCall) finishAs(ctx context.Context, outcome backend.PowerOutcome) error {
	record := p.power
	record.Outcome = outcome
	return p.write(ctx, record)
}

// read gets the instance afresh, since what Find returns has no metadata.
func (p *powerCall) read(ctx context.Context) error {
	c := p.compartment
	began := c.Clock.Now()
	response, err := call(ctx, c.client, c.compute.GetInstance, core.GetInstanceRequest{InstanceId: &p.id})
	if err != nil {
		return err
	}
	return p.accept(response.Instance, response.Etag, began)
}

func (p *powerCall) write(ctx context.Context, record powerRecord) error {
	c := p.compartment
	began := c.Clock.Now()
	response, err := call(ctx, c.client, c.compute.UpdateInstance, core.UpdateInstanceRequest{
		InstanceId: &p.id, IfMatch: p.etag, UpdateInstanceDetails: core.UpdateInstanceDetails{Metadata: p.metadataWith(record)},
	})
	if err != nil {
		return err
	}
	return p.accept(response.Instance, response.Etag, began)
}

// accept makes the instance in a response the one that the call acts on.
func (p *powerCall) accept(raw core.Instance, etag *string, began time.Time) error {
	fresh := p.compartment.learn(raw, etag, began)
	if fresh == nil || !fresh.isStill(p.instance) {
		return backend.MarksRemoved("instance " + p.id)
	}
	if fresh.progress.Deleted || fresh.ending() {
		return fault.New(fault.MachineDeleting, beingTerminated)
	}
	p.instance = fresh
	p.metadata = raw.Metadata
	p.metadataRoom = maxMetadata - sizeAsJSON(raw.ExtendedMetadata)
	return nil
}

func (p *powerCall) metadataWith(record powerRecord) map[string]string {
	metadata := map[string]string{}
	maps.Copy(metadata, p.metadata)
	metadata[powerKey] = backend.Encode(record)
	return metadata
}

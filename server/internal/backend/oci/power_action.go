package oci

import (
	"context"
	"net/http"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// A reboot is a reset, and not a stop and a start, because a stopped instance gives up its capacity.
var (
	gracefulActions = map[backend.PowerAction]core.InstanceActionActionEnum{
		backend.Stop: core.InstanceActionActionSoftstop, backend.Reboot: core.InstanceActionActionSoftreset,
	}
	forcedActions = map[backend.PowerAction]core.InstanceActionActionEnum{
		backend.Stop: core.InstanceActionActionStop, backend.Reboot: core.InstanceActionActionReset,
	}
)

// sendOnce sends an InstanceAction with one of the retry tokens of a request's action.
func (p *powerCall) sendOnce(ctx context.Context, requestID string, action core.InstanceActionActionEnum, token int, etag *string) error {
	c := p.compartment
	return errorOf(call(ctx, c.client, c.compute.InstanceAction, core.InstanceActionRequest{
		InstanceId: &p.id, Action: action, IfMatch: etag, OpcRetryToken: new(actionToken(p.id, requestID, action, token)),
	}))
}

// send is sendOnce with the first token that OCI has not invalidated. It is for an action that the instance's state
// shows to be needed, whatever became of an earlier token.
func (p *powerCall) send(ctx context.Context, requestID string, action core.InstanceActionActionEnum, firstToken int, etag *string) error {
	for token := firstToken; token < firstToken+maxTokens; token++ {
		if err := p.sendOnce(ctx, requestID, action, token, etag); !isTokenSpent(err) {
			return err
		}
	}
	return fault.New(fault.BackendError, "OCI has invalidated %d retry tokens of this request's %s; make a new request", maxTokens, action)
}

// sendFromRunning sends the stored request's first action. A reboot has only one token for that, because an instance
// that is running may have been rebooted with a token that OCI has since invalidated.
func (p *powerCall) sendFromRunning(ctx context.Context, action core.InstanceActionActionEnum) error {
	if p.power.Action == backend.Reboot {
		return p.sendOnce(ctx, p.power.ID, action, 0, p.etag)
	}
	// The earlier tokens are forceIfDue's. It may have stopped the instance before the request could be stored, and an
	// unfinished reboot may then have started it again.
	return p.send(ctx, p.power.ID, action, maxTokens, p.etag)
}

// isForceDue reports whether a request is an unfinished stop or reboot that waits for the guest no longer.
func (p *powerCall) isForceDue(request backend.PowerRequest) bool {
	return request.InProgress() && request.Action != backend.Start && request.ShouldForce(p.compartment.Clock.Now())
}

// forceIfDue cuts the power of an instance that is still waiting for its guest to shut down. The etag keeps that from an
// instance that has meanwhile begun to boot.
func (p *powerCall) forceIfDue(ctx context.Context, request backend.PowerRequest) error {
	if p.state != core.InstanceLifecycleStateStopping || !p.isForceDue(request) {
		return nil
	}
	return p.send(ctx, request.ID, forcedActions[request.Action], 0, p.etag)
}

// wasForced reports whether any worker has sent the stored request's forced action. It repeats that action with an etag
// that cannot match, so OCI does nothing. It answers with success only if it has already acted on the token.
func (p *powerCall) wasForced(ctx context.Context) (bool, error) {
	record := p.power
	if !p.isForceDue(record.PowerRequest) || record.StaleEtag == "" {
		return false, nil
	}
	err := p.send(ctx, record.ID, forcedActions[record.Action], 0, &record.StaleEtag)
	if isEtagMismatch(err) || hasStatus(err, http.StatusConflict) {
		return false, nil
	}
	return err == nil, err
}

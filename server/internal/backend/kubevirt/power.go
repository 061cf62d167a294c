package kubevirt

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// callTimeout is how long after claiming a call a worker may still be sending it.
const callTimeout = 10 * time.Second

// subresource is one of KubeVirt's. Its values are stored data.
type subresource string

const (
	callStop       subresource = "stop"
	callSoftReboot subresource = "softreboot"
	callReset      subresource = "reset"
	callUnpause    subresource = "unpause"
)

func (s subresource) parent() string {
	if s == callStop {
		return vms.Resource
	}
	return instances.Resource
}

func (s subresource) right() right {
	return right{verb: "update", group: virt.SubresourceGroupName, resource: s.parent() + "/" + string(s)}
}

func (f *foundVM) Power(ctx context.Context, request backend.PowerRequest) (backend.Machine, error) {
	record := f.powerRecord()
	isNew := record.Request.ID != request.ID
	if isNew {
		var err error
		record, err = f.newPowerRecord(request)
		if err != nil {
			return backend.Machine{}, err
		}
	}
	record.Request = request
	step := f.nextPowerStep(record, f.site.Clock.Now())
	if isNew {
		if err := f.site.requireRights(ctx, f.vm.Namespace, step.rights()); err != nil {
			return backend.Machine{}, err
		}
	}
	if err := f.takePowerStep(ctx, step); err != nil {
		return backend.Machine{}, err
	}
	return f.Report(), nil
}

// rights returns those that a request needs, given its first step. A graceful stop needs none, because KubeVirt itself
// cuts the power in the end.
func (s powerStep) rights() []right {
	var rights []right
	if s.call != "" {
		rights = append(rights, s.call.right())
	}
	if s.record.InPlace && s.call != callReset {
		rights = append(rights, callReset.right())
	}
	return rights
}

func (f *foundVM) takePowerStep(ctx context.Context, step powerStep) error {
	before := f.powerRecord()
	if err := f.storePower(ctx, step); err != nil {
		return err
	}
	switch {
	case step.deletesInstance:
		return classify(f.site.remove(ctx, instances, f.instance))
	case step.call == callUnpause:
		// A conflict means that the instance is no longer paused, or cannot be resumed yet. The next step shows which.
		if err := f.send(ctx, step.call); !apierrors.IsConflict(err) {
			return callError(step.call, err)
		}
	case step.call != "":
		return f.sendClaimed(ctx, step.record, before)
	}
	return nil
}

// sendClaimed sends the call that this worker has just claimed, and stores what became of it. before is the record that
// the claim replaced.
func (f *foundVM) sendClaimed(ctx context.Context, record, before powerRecord) error {
	call := record.Call
	sendCtx, cancel := context.WithTimeout(ctx, time.Unix(record.CallEnds, 0).Sub(f.site.Clock.Now()))
	defer cancel()
	sendErr := f.send(sendCtx, call)
	if call == callStop && apierrors.IsConflict(sendErr) {
		// The instance has gone, or has no grace period left.
		sendErr = nil
	}
	switch {
	case sendErr == nil:
		record.Answered = true
	case !wasRefused(sendErr):
		// The call may have had its effect, so the claim stays.
		return callError(call, sendErr)
	case before.Request.ID == record.Request.ID:
		// Nothing happened, but the request's earlier call, if it made one, may still take effect.
		record.Call = before.Call
		record.Answered = before.Answered
	default:
		// Nothing happened, so the claim is given up.
		record.Call = ""
	}
	record.CallEnds = 0
	step := powerStep{record: record}
	if sendErr == nil && record.InPlace {
		step = f.nextPowerStep(record, f.site.Clock.Now())
		if step.call != "" {
			// The guest has had no time to obey yet.
			step = powerStep{record: record}
		}
	}
	if err := f.storePower(ctx, step); err != nil && sendErr == nil {
		return err
	}
	return callError(call, sendErr)
}

// wasRefused reports whether a request certainly had no effect: the cluster turned it down, or the site's own limits kept
// it from being sent.
func wasRefused(err error) bool {
	if lost, ok := errors.AsType[lostRequest](err); ok {
		_, isOurs := errors.AsType[*fault.Error](lost.cause)
		return isOurs
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Code >= http.StatusBadRequest && status.ErrStatus.Code < http.StatusInternalServerError
}

func callError(call subresource, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err):
		return fault.New(fault.SiteMisconfigured, "the cluster's KubeVirt does not serve %s", call.right().resource)
	case apierrors.IsNotFound(err):
		return fault.New(fault.BackendBusy, "the VM's instance has just ended")
	}
	return fmt.Errorf("calling %s: %w", call.right().resource, classify(err))
}

// send calls a subresource once. client-go would otherwise repeat a request whose answer has Retry-After.
func (f *foundVM) send(ctx context.Context, call subresource) error {
	request := f.subresourceRequest(http.MethodPut, call.parent(), string(call)).MaxRetries(0)
	if call == callStop {
		request.SetHeader("Content-Type", "application/json").Body([]byte(backend.Encode(virt.StopOptions{GracePeriod: new(int64(0))})))
	}
	return request.Do(ctx).Error()
}

func (f *foundVM) subresourceRequest(method, parent, path string) *rest.Request {
	return f.site.raw.Verb(method).SetHeader("Accept", "application/json, */*").
		AbsPath("apis", virt.SubresourceGroupName, "v1", "namespaces", f.vm.Namespace, parent, f.vm.Name, path)
}

// storePower writes a step's record and run strategy. It fails with BACKEND_BUSY if someone else has changed either since
// the VM was read.
func (f *foundVM) storePower(ctx context.Context, step powerStep) error {
	if step.record == f.powerRecord() && step.strategy == "" {
		return nil
	}
	changes := []operation{{"add", annotationPath(powerKey), backend.Encode(step.record)}}
	if step.strategy != "" {
		if was := f.vm.Spec.RunStrategy; was != "" {
			changes = append(changes, operation{"test", "/spec/runStrategy", string(was)})
		}
		changes = append(changes, f.setStrategy(step.strategy)...)
	}
	// Keep a size that only the instance shows, so that the machine still counts in quotas while it is off.
	if size := f.size(); step.strategy == virt.RunStrategyHalted && f.vm.Spec.Template.Spec.Size == (backend.Size{}) && size != (backend.Size{}) {
		changes = append(changes, operation{"add", annotationPath(sizeKey), backend.Encode(size)})
	}
	before := f.vm
	refusal := f.patch(ctx, powerKey, changes)
	if !apierrors.IsInvalid(refusal) && !isAbsent(refusal, f.vm.Name) {
		return classify(refusal)
	}
	// The API server reports a failed "test" like any other invalid patch, so only a change to the VM tells them apart.
	there, err := f.reread(ctx)
	switch {
	case err != nil:
		return err
	case there && f.vm.ResourceVersion == before.ResourceVersion:
		return classify(refusal)
	}
	return fault.New(fault.BackendBusy, "something else is changing or removing the VM")
}

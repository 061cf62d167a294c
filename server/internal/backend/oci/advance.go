package oci

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// maxRounds bounds how often one call retries after a write conflict with another worker.
const maxRounds = 4

// foundInstance is an instance that Find has just read.
type foundInstance struct {
	compartment *compartment
	*instance
}

func (f *foundInstance) Report() backend.Machine { return f.compartment.report(f.instance) }

func (f *foundInstance) Advance(ctx context.Context, goal backend.Goal) (backend.Machine, error) {
	wasFinished := f.progress.Finished
	var left backend.Step
	finished := false
	if f.Report().Step.State == backend.StepDue {
		var err error
		left, err = f.beginSteps(ctx)
		if err != nil {
			return backend.Machine{}, err
		}
		finished = left.State == backend.StepNone
	}
	err := f.store(ctx, func(done *progress, check *backend.Check) {
		wanted := goal.Merge(f.bootstrapProgress())
		done.Finished = done.Finished || finished
		done.Confirmed = wanted.Confirmed()
		*check = wanted.Check
	})
	if err != nil {
		return backend.Machine{}, err
	}
	// The steps may have added addresses, whether this worker finished them or a write found that another had.
	if f.progress.Finished && !wasFinished {
		if err := f.compartment.fetchDetails(ctx, f.instance); err != nil {
			return backend.Machine{}, err
		}
	}
	m := f.Report()
	if m.Step.State == backend.StepDue {
		m.Step = cmp.Or(left, m.Step)
	}
	return m, nil
}

// beginSteps starts every post-launch step without waiting for any, so that one that is stuck does not hold up the
// others. It returns the first that is not finished.
func (f *foundInstance) beginSteps(ctx context.Context) (backend.Step, error) {
	var first backend.Step
	for _, step := range []func(context.Context) (backend.Step, error){f.join, f.attachVnics, f.tuneVolumes} {
		pending, err := step(ctx)
		if err != nil {
			return backend.Step{}, err
		}
		first = cmp.Or(first, pending)
	}
	return first, nil
}

// store writes what edit changes to the instance's tags. If someone else has changed the instance first, it reads
// the instance again and repeats edit.
func (f *foundInstance) store(ctx context.Context, edit func(*progress, *backend.Check)) error {
	c := f.compartment
	for range maxRounds {
		done := f.progress
		check := f.check
		edit(&done, &check)
		if done == f.progress && check == f.check {
			return nil
		}
		if f.etag != nil {
			tags := maps.Clone(f.tags)
			done.Stamp = stampOf(f.id)
			tags[progressTag] = backend.Encode(done)
			if check != (backend.Check{}) {
				tags[checkTag] = backend.Encode(check)
			}
			began := c.Clock.Now()
			response, err := call(ctx, c.client, c.compute.UpdateInstance, core.UpdateInstanceRequest{
				InstanceId: &f.id, IfMatch: f.etag, UpdateInstanceDetails: core.UpdateInstanceDetails{FreeformTags: tags},
			})
			if err == nil {
				f.instance = cmp.Or(c.learn(response.Instance, response.Etag, began), f.instance)
			}
			if !isEtagMismatch(err) {
				return err
			}
		}
		fresh, err := c.getInstance(ctx, f.id)
		if err != nil {
			return err
		}
		if fresh == nil {
			return fault.New(fault.BackendForbidden, "instance %s is listed, and cannot be read", f.id)
		}
		if !fresh.isStill(f.instance) {
			return backend.MarksRemoved("instance " + f.id)
		}
		f.instance = fresh
	}
	return fault.New(fault.BackendBusy, "something else is changing the instance")
}

func waitingFor(reason backend.Reason, what string) backend.Step {
	return backend.Step{State: backend.StepPolling, Reason: reason, Message: what}
}

func failedAt(reason backend.Reason, what, words string) backend.Step {
	return backend.Step{State: backend.StepFailed, Reason: reason, Message: fault.Clip(what + " failed: " + words)}
}

// begun converts the result of a step's request to a Step. If OCI rejected the request, that is a failed step in the
// report, and not an error.
func begun(err error, reason, failure backend.Reason, what string) (backend.Step, error) {
	switch refusal := refusalIn(err); {
	case err == nil, isBusy(err):
		return waitingFor(reason, what), nil
	case fault.Is(err, fault.BackendError), fault.Is(err, fault.BackendForbidden), fault.Is(err, fault.QuotaExceeded):
		return failedAt(failure, what, refusal.words+" ("+refusal.code+")"), nil
	}
	return backend.Step{}, err
}

// attachVnics attaches one at a time, which keeps their order in the guest.
func (f *foundInstance) attachVnics(ctx context.Context) (backend.Step, error) {
	c := f.compartment
	if len(f.plan.Vnics) == 0 {
		return backend.Step{}, nil
	}
	attachments, err := list[core.VnicAttachment](ctx, c.client, c.compute.ListVnicAttachments,
		core.ListVnicAttachmentsRequest{CompartmentId: &f.instance.compartment, InstanceId: &f.id})
	if err != nil {
		return backend.Step{}, err
	}
	for n, vnic := range f.plan.Vnics {
		name := attachmentName("vnic", n)
		what := fmt.Sprintf("attaching secondary VNIC %d", n)
		states := map[core.VnicAttachmentLifecycleStateEnum]int{}
		for _, attachment := range attachments {
			if value(attachment.DisplayName) == name {
				states[attachment.LifecycleState]++
			}
		}
		switch {
		case states[core.VnicAttachmentLifecycleStateAttached] > 0:
			continue
		case states[core.VnicAttachmentLifecycleStateAttaching] > 0:
			return waitingFor(backend.ReasonConfiguring, what), nil
		}
		// The retry token depends on the number of failed attachments. Workers that see the same number send the same
		// token, so OCI creates only one attachment.
		failures := states[core.VnicAttachmentLifecycleStateDetaching] + states[core.VnicAttachmentLifecycleStateDetached]
		details := vnic.details()
		details.DefinedTags = f.plan.VnicTags
		for token := failures; token < failures+maxTokens; token++ {
			_, err = call(ctx, c.client, c.compute.AttachVnic, core.AttachVnicRequest{
				OpcRetryToken:     new(backend.Digest("vnic", f.id, name, strconv.Itoa(token))),
				AttachVnicDetails: core.AttachVnicDetails{InstanceId: &f.id, DisplayName: &name, NicIndex: optional(vnic.NICIndex), CreateVnicDetails: details},
			})
			if !isTokenSpent(err) {
				break
			}
		}
		if err == nil && failures > 0 {
			return failedAt(backend.ReasonConfigureFailed, what, "OCI detached it, so it has been asked again"), nil
		}
		return begun(err, backend.ReasonConfiguring, backend.ReasonConfigureFailed, what)
	}
	return backend.Step{}, nil
}

func (c *compartment) volumesOf(ctx context.Context, i *instance) ([]core.VolumeAttachment, error) {
	attachments, err := list[core.VolumeAttachment](ctx, c.client, c.compute.ListVolumeAttachments,
		core.ListVolumeAttachmentsRequest{CompartmentId: &i.compartment, InstanceId: &i.id})
	return slices.DeleteFunc(attachments, func(a core.VolumeAttachment) bool { return !isOfLaunch(a) }), err
}

// tuneVolumes sets the volumes' autotune policies, for which LaunchInstance has no field.
func (f *foundInstance) tuneVolumes(ctx context.Context) (backend.Step, error) {
	const what = "tuning the volumes"
	c := f.compartment
	if len(f.plan.Tuning) == 0 {
		return backend.Step{}, nil
	}
	attachments, err := c.volumesOf(ctx, f.instance)
	if err != nil {
		return backend.Step{}, err
	}
	for _, tuned := range f.plan.Tuning {
		n := slices.IndexFunc(attachments, func(a core.VolumeAttachment) bool { return value(a.GetDisplayName()) == tuned.Attachment })
		if n < 0 {
			return waitingFor(backend.ReasonConfiguring, what), nil
		}
		var details core.UpdateVolumeDetails
		if tuned.MaxVPUs > 0 {
			details.AutotunePolicies = append(details.AutotunePolicies, core.PerformanceBasedAutotunePolicy{MaxVpusPerGB: &tuned.MaxVPUs})
		}
		if tuned.Detached {
			details.AutotunePolicies = append(details.AutotunePolicies, core.DetachedVolumeAutotunePolicy{})
		}
		if _, err := call(ctx, c.client, c.storage.UpdateVolume, core.UpdateVolumeRequest{VolumeId: attachments[n].GetVolumeId(), UpdateVolumeDetails: details}); err != nil {
			return begun(err, backend.ReasonConfiguring, backend.ReasonConfigureFailed, what)
		}
	}
	return backend.Step{}, nil
}

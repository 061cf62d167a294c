package oci

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// maxTagWait is how long Delete waits for a busy instance to take its tag.
const maxTagWait = 5 * time.Minute

// Delete tags the instance as deleted, so that no worker reports its termination as a failure, and then terminates it.
// An instance that OCI will not tag is terminated all the same.
func (f *foundInstance) Delete(ctx context.Context) (*backend.Machine, error) {
	c := f.compartment
	if err := f.tagKeptVolumes(ctx); err != nil {
		return nil, err
	}
	err := f.store(ctx, func(done *progress, _ *backend.Check) { done.Deleted = true })
	tagged := err == nil
	switch {
	case f.terminated():
		// OCI may refuse to tag a terminated instance as deleted. Record the deletion in memory too, so that at least
		// this worker stops reporting the termination.
		c.with(f.instance, func(memory *instanceMemory) { memory.dismissed = true })
		return nil, nil
	case f.ending() && tagged:
		return new(f.Report()), nil
	case f.ending():
		return f.reportWaiting(), nil
	case isBusy(err):
		waited := f.noteTagRefused()
		if waited < maxTagWait {
			return f.reportWaiting(), nil
		}
	case hasStatus(err, http.StatusBadRequest):
		// Waiting would not help. Someone may have used up the instance's ten tags, for example.
		c.Log.Warn("could not tag the instance as deleted", "machine", f.marks.Name, "error", err)
	case err != nil:
		return nil, err
	}
	return f.terminate(ctx)
}

// noteTagRefused returns how long ago this worker first found the instance too busy to be tagged.
func (f *foundInstance) noteTagRefused() time.Duration {
	c := f.compartment
	memory := c.with(f.instance, func(memory *instanceMemory) {
		if memory.tagRefusedAt.IsZero() {
			memory.tagRefusedAt = c.Clock.Now()
		}
	})
	return c.Clock.Since(memory.tagRefusedAt)
}

func (f *foundInstance) terminate(ctx context.Context) (*backend.Machine, error) {
	c := f.compartment
	// A load balancer error must not keep the instance running. Sweep retries the removal from the backend set.
	if _, err := c.leave(ctx, f.lookupHint(), f.marks, true); err != nil {
		c.Log.Warn("could not leave the load balancer yet", "machine", f.marks.Name, "error", err)
	}
	_, err := call(ctx, c.client, c.compute.TerminateInstance, core.TerminateInstanceRequest{
		InstanceId: &f.id, PreserveBootVolume: &f.plan.KeepBootVolume, PreserveDataVolumesCreatedAtLaunch: &f.plan.KeepVolumes,
	})
	switch {
	case isBusy(err):
		return f.reportDeleting(backend.ReasonRemoving, "OCI will not terminate the instance yet: "+refusalIn(err).words), nil
	case err != nil:
		return nil, err
	}
	return f.reportDeleting(backend.ReasonShuttingDown, beingTerminated), nil
}

func (f *foundInstance) reportWaiting() *backend.Machine {
	return f.reportDeleting(backend.ReasonRemoving, fmt.Sprintf("waiting for the instance, which is %s", f.state))
}

// reportDeleting reports the machine as being deleted, whether or not its instance has the tag that says so.
func (f *foundInstance) reportDeleting(reason backend.Reason, message string) *backend.Machine {
	m := f.Report()
	m.SetStatus(backend.StatusDeleting, reason, message)
	m.Step = backend.Step{}
	return &m
}

// sweep removes the volumes and load balancer backends of the terminated instances that Find has just seen. It also
// removes the backend of the instance in the handle, which OCI may no longer list, and the machine's console captures.
func (c *compartment) sweep(ctx context.Context, key backend.Key, owner backend.Owner, encodedHint string) (string, error) {
	given, err := parseLookupHint(encodedHint)
	if err != nil {
		return "", err
	}
	var hints []lookupHint
	originals, _ := sortOut(c.knownInstances(key.Name), key.Name)
	for _, i := range originals {
		if i.id == given.Instance {
			given = lookupHint{}
		}
		if !i.terminated() || !owner.Owns(i.marks) {
			continue
		}
		hints = append(hints, i.lookupHint())
		if left, err := c.deleteVolumes(ctx, i); left != "" || err != nil {
			return left, err
		}
	}
	given, err = c.trustedHint(ctx, given, owner.Tenant)
	if err != nil {
		return "", err
	}
	hints = append(hints, given)
	marks := backend.Marks{Name: key.Name, Owner: owner.ID, Tenant: owner.Tenant}
	for n := range hints {
		hints[n].Instance = ""
		if slices.Contains(hints[:n], hints[n]) {
			continue
		}
		if left, err := c.leave(ctx, hints[n], marks, false); err != nil {
			return "", fmt.Errorf("leaving the load balancer: %w", err)
		} else if left != "" {
			return "the instance is gone, and has yet to leave " + left, nil
		}
	}
	return "", c.sweepCaptures(ctx, key, owner)
}

// ownVolumes returns the OCIDs of the block volumes that were made for an instance.
func (c *compartment) ownVolumes(ctx context.Context, i *instance) (ids []string, err error) {
	if i.adopted() {
		return i.plan.Adoption.Volumes, nil
	}
	if !i.plan.NewVolumes {
		return nil, nil
	}
	attachments, err := c.volumesOf(ctx, i)
	for _, attachment := range attachments {
		ids = append(ids, value(attachment.GetVolumeId()))
	}
	return ids, err
}

func (c *compartment) bootVolumes(ctx context.Context, i *instance) (ids []string, err error) {
	return idsOf(func(a core.BootVolumeAttachment) *string { return a.BootVolumeId })(list[core.BootVolumeAttachment](ctx, c.client,
		c.compute.ListBootVolumeAttachments,
		core.ListBootVolumeAttachmentsRequest{CompartmentId: &i.compartment, AvailabilityDomain: &i.domain, InstanceId: &i.id}))
}

// deleteVolumes deletes the volumes that were made for a terminated instance. OCI keeps them by default if someone else
// terminated it, and always keeps one that was attached after the launch.
func (c *compartment) deleteVolumes(ctx context.Context, i *instance) (left string, err error) {
	if i.plan.KeepVolumes {
		return "", nil
	}
	ids, err := c.ownVolumes(ctx, i)
	if err != nil {
		return "", err
	}
	for _, id := range ids {
		volume, err := call(ctx, c.client, c.storage.GetVolume, core.GetVolumeRequest{VolumeId: &id})
		if isUnseen(err) || volume.LifecycleState == core.VolumeLifecycleStateTerminated {
			continue
		}
		if err == nil && volume.LifecycleState != core.VolumeLifecycleStateTerminating {
			_, err = call(ctx, c.client, c.storage.DeleteVolume, core.DeleteVolumeRequest{VolumeId: &id})
		}
		if err != nil && !isBusy(err) {
			return "", err
		}
		left = "the instance is gone, but not yet volume " + id
	}
	return left, nil
}

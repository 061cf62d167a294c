package oci

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// This file keeps a tenant from attaching the volumes that Lathe made for another. A launch cannot tag the volumes
// that it makes, so a volume belongs to the instance that it was made or adopted with. One that is to outlive its
// instance gets tenantTag when the machine is deleted.

// ownVolumeName matches the display names that newVolume gives.
var ownVolumeName = regexp.MustCompile(`-` + keyPrefix + `volume-[0-9]+$`)

// volume is a block volume or a boot volume. OCI attaches either kind as a data volume.
type volume struct {
	id, name, compartment, domain string
	tags                          map[string]string
	etag                          *string
}

func isBootVolume(id string) bool { return strings.HasPrefix(id, "ocid1.bootvolume.") }

func (c *client) getVolume(ctx context.Context, id string) (volume, error) {
	if isBootVolume(id) {
		got, err := call(ctx, c, c.storage.GetBootVolume, core.GetBootVolumeRequest{BootVolumeId: &id})
		return volume{id, value(got.DisplayName), value(got.CompartmentId), value(got.AvailabilityDomain), got.FreeformTags, got.Etag}, err
	}
	got, err := call(ctx, c, c.storage.GetVolume, core.GetVolumeRequest{VolumeId: &id})
	return volume{id, value(got.DisplayName), value(got.CompartmentId), value(got.AvailabilityDomain), got.FreeformTags, got.Etag}, err
}

// checkVolumes refuses each existing volume in the spec that the tenant may not attach.
func (b *builder) checkVolumes() {
	if b.tenant == "" {
		return
	}
	for i, wanted := range b.spec.GetVolumes() {
		id := wanted.GetVolumeId()
		field := fmt.Sprintf("volumes[%d].volume_id", i)
		if id == "" || b.err != nil {
			continue
		}
		if !ocidPattern.MatchString(id) {
			b.refuse(field, "is not an OCID")
			continue
		}
		o, err := b.originOfVolume(b.ctx, id)
		switch {
		case err != nil && !isUnseen(err):
			b.err = err
		case err != nil || !o.IsOpenTo(b.tenant):
			b.refuse(field, "was not found, or is not known to be this tenant's; the volume's tag "+tenantTag+" can say that it is")
		}
	}
}

func (c *compartment) originOfVolume(ctx context.Context, id string) (backend.Provenance, error) {
	v, err := c.getVolume(ctx, id)
	if err != nil {
		return backend.Provenance{}, err
	}
	if o, tagged := originOf(v.tags); tagged {
		return o, nil
	}
	// The site need not be allowed to list attachments in the compartment of a user's own volume.
	instanceID, err := c.madeWith(ctx, v)
	if err != nil && !isUnseen(err) {
		return backend.Provenance{}, err
	}
	if instanceID == nil {
		// Nothing on a boot volume says whether Lathe launched its instance.
		return backend.Provenance{Unknown: isBootVolume(id) || ownVolumeName.MatchString(v.name)}, nil
	}
	launched, err := call(ctx, c.client, c.compute.GetInstance, core.GetInstanceRequest{InstanceId: instanceID})
	return originOfInstance(launched.Instance), err
}

func originOfInstance(raw core.Instance) backend.Provenance {
	if o, tagged := originOf(raw.FreeformTags); tagged {
		return o
	}
	return backend.Provenance{Unknown: raw.Metadata[planKey] != ""}
}

// volumesOpenTo returns those of the compartment's block volumes that a tenant may attach. It decides as originOfVolume
// does, from two lists in place of three reads for each volume.
func (c *compartment) volumesOpenTo(ctx context.Context, tenant string, volumes []core.Volume) ([]core.Volume, error) {
	if tenant == "" || len(volumes) == 0 {
		return volumes, nil
	}
	attachments, err := list[core.VolumeAttachment](ctx, c.client, c.compute.ListVolumeAttachments, core.ListVolumeAttachmentsRequest{CompartmentId: &c.id})
	if err != nil {
		return nil, err
	}
	instances, err := list[core.Instance](ctx, c.client, c.compute.ListInstances, core.ListInstancesRequest{CompartmentId: &c.id})
	if err != nil {
		return nil, err
	}
	byInstance := map[string]backend.Provenance{}
	adopted := map[string][]string{}
	for _, raw := range instances {
		byInstance[value(raw.Id)] = originOfInstance(raw)
		adopted[value(raw.Id)] = adoptedVolumes(raw)
	}
	byVolume := map[string]backend.Provenance{}
	for _, attachment := range attachments {
		isAdopted := slices.Contains(adopted[value(attachment.GetInstanceId())], value(attachment.GetVolumeId()))
		if isOfLaunch(attachment) || isAdopted {
			o, listed := byInstance[value(attachment.GetInstanceId())]
			o.Unknown = o.Unknown || !listed
			byVolume[value(attachment.GetVolumeId())] = o
		}
	}
	return slices.DeleteFunc(volumes, func(v core.Volume) bool {
		if o, tagged := originOf(v.FreeformTags); tagged {
			return !o.IsOpenTo(tenant)
		}
		if o, launched := byVolume[value(v.Id)]; launched {
			return !o.IsOpenTo(tenant)
		}
		return ownVolumeName.MatchString(value(v.DisplayName))
	}), nil
}

// isOfLaunch reports whether an attachment is that of a volume which one of Lathe's launches made.
func isOfLaunch(attachment core.VolumeAttachment) bool {
	return value(attachment.GetIsVolumeCreatedDuringLaunch()) && isOurs(attachment.GetDisplayName())
}

// adoptedVolumes returns the OCIDs of the block volumes that Adopt took with an instance.
func adoptedVolumes(raw core.Instance) []string {
	var stored plan
	if !decode(raw.Metadata[planKey], &stored) {
		return nil
	}
	return value(stored.Adoption).Volumes
}

// madeWith returns the OCID of the instance for which a volume was made. It returns nil if there is none, or if OCI no
// longer lists the attachment. A block volume counts only if Lathe asked for it or adopted it.
func (c *compartment) madeWith(ctx context.Context, v volume) (*string, error) {
	if isBootVolume(v.id) {
		attachments, err := list[core.BootVolumeAttachment](ctx, c.client, c.compute.ListBootVolumeAttachments,
			core.ListBootVolumeAttachmentsRequest{CompartmentId: &v.compartment, AvailabilityDomain: &v.domain, BootVolumeId: &v.id})
		if len(attachments) == 0 {
			return nil, err
		}
		oldest := slices.MinFunc(attachments, func(a, b core.BootVolumeAttachment) int {
			return value(a.TimeCreated).Compare(value(b.TimeCreated).Time)
		})
		return oldest.InstanceId, nil
	}
	attachments, err := list[core.VolumeAttachment](ctx, c.client, c.compute.ListVolumeAttachments,
		core.ListVolumeAttachmentsRequest{CompartmentId: &v.compartment, VolumeId: &v.id})
	if err != nil {
		return nil, err
	}
	if n := slices.IndexFunc(attachments, isOfLaunch); n >= 0 {
		return attachments[n].GetInstanceId(), nil
	}
	for _, attachment := range attachments {
		user, err := call(ctx, c.client, c.compute.GetInstance, core.GetInstanceRequest{InstanceId: attachment.GetInstanceId()})
		if err != nil && !isUnseen(err) {
			return nil, err
		}
		if slices.Contains(adoptedVolumes(user.Instance), v.id) {
			return user.Id, nil
		}
	}
	return nil, nil
}

// tagKeptVolumes writes tenantTag on the volumes that the machine's deletion will keep. It returns only errors that
// pass by themselves, since a volume without the tag is closed to all tenants and so must not hold up the deletion.
func (f *foundInstance) tagKeptVolumes(ctx context.Context) error {
	if f.progress.Deleted {
		return nil
	}
	ids, err := f.keptVolumes(ctx)
	if err := f.unlessLasting(err); err != nil {
		return err
	}
	for _, id := range ids {
		err := f.compartment.tagVolume(ctx, id, f.marks.Tenant)
		if err := f.unlessLasting(err); err != nil {
			return err
		}
	}
	return nil
}

// unlessLasting returns err if a later attempt is likely to work. It logs any other error.
func (f *foundInstance) unlessLasting(err error) error {
	if err == nil || fault.Is(err, fault.SiteUnreachable) || fault.Is(err, fault.BackendThrottled) {
		return err
	}
	f.compartment.Log.Warn("could not tag a kept volume with its tenant", "machine", f.marks.Name, "error", err)
	return nil
}

func (f *foundInstance) keptVolumes(ctx context.Context) (ids []string, err error) {
	c := f.compartment
	if f.plan.KeepVolumes {
		ids, err = c.ownVolumes(ctx, f.instance)
	}
	if err != nil || !f.plan.KeepBootVolume {
		return ids, err
	}
	boot, err := c.bootVolumes(ctx, f.instance)
	return slices.Concat(ids, boot), err
}

// tagVolume adds tenantTag to a volume, unless it has one.
func (c *client) tagVolume(ctx context.Context, id, tenant string) error {
	v, err := c.getVolume(ctx, id)
	if _, tagged := v.tags[tenantTag]; tagged || err != nil {
		return err
	}
	tags := map[string]string{tenantTag: tenant}
	maps.Copy(tags, v.tags)
	if isBootVolume(id) {
		return errorOf(call(ctx, c, c.storage.UpdateBootVolume, core.UpdateBootVolumeRequest{
			BootVolumeId: &id, IfMatch: v.etag, UpdateBootVolumeDetails: core.UpdateBootVolumeDetails{FreeformTags: tags},
		}))
	}
	return errorOf(call(ctx, c, c.storage.UpdateVolume, core.UpdateVolumeRequest{
		VolumeId: &id, IfMatch: v.etag, UpdateVolumeDetails: core.UpdateVolumeDetails{FreeformTags: tags},
	}))
}

package oci

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// This file reads what belongs to an instance that someone else launched.

const (
	// capociClusterTag is the free-form tag that cluster-api-provider-oci puts on all that it makes for one cluster.
	capociClusterTag = "ClusterResourceIdentifier"
	maxHostname      = 63
)

// planAdoption returns an instance as it will be once it is marked. It changes nothing, also not in this worker's memory.
func (c *compartment) planAdoption(ctx context.Context, req backend.AdoptRequest, raw core.Instance) (*instance, error) {
	id, spec := value(raw.Id), req.Spec.GetOci()
	i := &instance{
		id: id, compartment: c.id, domain: value(raw.AvailabilityDomain), marks: req.Marks,
		progress: progress{Finished: true, Confirmed: true, Stamp: stampOf(id)},
		plan: plan{
			Compartment: c.id, FailureDomain: req.Spec.GetFailureDomain(), Cluster: req.Cluster.GetName(),
			BareProviderID: req.ProviderID == id,
			KeepBootVolume: spec.GetBootVolume().GetPreserve(), KeepVolumes: spec.GetPreserveVolumes(),
			Adoption: &adoption{At: req.Marks.Created.UnixMilli()},
		},
	}
	hostname := strings.ToLower(value(raw.DisplayName))
	if hostname != req.Marks.Name && len(hostname) <= maxHostname && hostnamePattern.MatchString(hostname) {
		i.plan.Adoption.Hostname = hostname
	}
	subnet, addresses, err := c.planAddresses(ctx, i, spec)
	if err != nil {
		return nil, err
	}
	if addresses.primary == "" {
		return nil, refuseAdoption(raw, "has no address that the site can read; it needs `use virtual-network-family` in the subnet's compartment")
	}
	b := c.newBuilder(ctx, backend.CreateRequest{Scope: req.Scope, Marks: req.Marks, Spec: req.Spec, Bounds: req.Bounds, Cluster: req.Cluster})
	reachable, err := b.reachable(subnetKind, []string{subnet})
	if err != nil {
		return nil, err
	}
	if len(reachable) == 0 || !tagsAdmit(raw.FreeformTags, req.Marks.Tenant) {
		return nil, fault.New(fault.NotOwned, "instance %s, or its subnet, is not open to tenant %q", id, req.Marks.Tenant)
	}
	if missing := backend.MissingStaticAddress(req.Spec, addresses.report(hostname)); missing.IsValid() {
		return nil, refuseAdoption(raw, "lacks the spec's static address %s", missing)
	}
	i.plan.Member, err = b.existingMember(subnet, addresses.primary)
	if err != nil {
		return nil, err
	}
	if i.plan.Member != (member{}) {
		i.progress.MemberIP = addresses.primary
	}
	i.plan.Adoption.Volumes, err = c.volumesMadeFor(ctx, raw)
	if isUnseen(err) {
		return nil, fault.New(fault.BackendForbidden, "adopting needs `inspect volume-family`, to learn which volumes are the instance's own: %v", err)
	}
	return i, err
}

// planAddresses notes in the plan which addresses to report. It returns the primary VNIC's subnet, and those of the
// addresses that the site can read.
//
// Nothing tells a VNIC that a provider attached from one that a CNI did, except that the provider's come first. So as
// many of the oldest count as the spec has.
func (c *compartment) planAddresses(ctx context.Context, i *instance, spec *lathev1.OCIMachine) (subnet string, addresses addressSet, err error) {
	lister := &addressLister{client: c.client, ctx: ctx, instances: []*instance{i}}
	attachments := lister.attachmentsOf(i)
	if len(attachments) == 0 {
		return "", addressSet{}, lister.err
	}
	for _, attachment := range attachments[1:] {
		isAttached := attachment.LifecycleState == core.VnicAttachmentLifecycleStateAttached
		if isAttached && len(i.plan.Adoption.Vnics) < len(spec.GetSecondaryVnics()) {
			i.plan.Adoption.Vnics = append(i.plan.Adoption.Vnics, stampOf(value(attachment.Id)))
		}
	}
	subnet = value(attachments[0].SubnetId)
	got, err := call(ctx, c.client, c.network.GetSubnet, core.GetSubnetRequest{SubnetId: &subnet})
	if err != nil && !isUnseen(err) {
		return "", addressSet{}, err
	}
	hasIPv6 := got.Ipv6CidrBlock != nil || len(got.Ipv6CidrBlocks) > 0
	i.plan.IPv6 = hasIPv6 || slices.ContainsFunc(spec.GetSecondaryVnics(), (*lathev1.OCIVnic).GetIpv6)
	// Look for public addresses once, so that later polls list them only if there are any.
	i.plan.PublicIP = true
	addresses = lister.addressesOf(i)
	i.plan.PublicIP = len(addresses.public) > 0
	return subnet, addresses, lister.err
}

// existingMember returns the load balancer and backend set that a launch would join, or the zero member. Unless the spec
// has a port, it takes that of the backend with the instance's address, since cluster-api-provider-oci uses the
// endpoint's port there.
func (b *builder) existingMember(subnet, address string) (member, error) {
	b.spec = b.req.Spec.GetOci()
	b.launch.CreateVnicDetails = &core.CreateVnicDetails{SubnetId: &subnet}
	if cluster := b.req.Cluster.GetSpec(); cluster != nil {
		b.layout, b.bad = newLayout(cluster)
	}
	b.setMember()
	if b.err != nil {
		return member{}, b.err
	}
	m := b.plan.Member
	if len(b.bad) > 0 || m == (member{}) || b.spec.GetLoadBalancer().GetPort() != 0 {
		return m, b.bad.Err(fault.InvalidSpec)
	}
	state, err := b.balancer(m.Balancer).read(b.ctx)
	var ports []int
	for _, entry := range state.sets[m.Set] {
		if entry.ip == address {
			ports = append(ports, entry.port)
		}
	}
	if len(ports) > 0 && !slices.Contains(ports, m.Port) {
		m.Port = ports[0]
	}
	return m, err
}

// volumesMadeFor returns the OCIDs of an instance's attached volumes that its launch made, or that
// cluster-api-provider-oci made for it afterwards. The others, such as a CSI driver's, are not its own.
func (c *compartment) volumesMadeFor(ctx context.Context, raw core.Instance) (ids []string, err error) {
	attachments, err := list[core.VolumeAttachment](ctx, c.client, c.compute.ListVolumeAttachments,
		core.ListVolumeAttachmentsRequest{CompartmentId: raw.CompartmentId, InstanceId: raw.Id})
	if err != nil {
		return nil, err
	}
	for _, attachment := range attachments {
		if attachment.GetLifecycleState() != core.VolumeAttachmentLifecycleStateAttached {
			continue
		}
		id := value(attachment.GetVolumeId())
		isOwn := value(attachment.GetIsVolumeCreatedDuringLaunch())
		if !isOwn {
			isOwn, err = c.isCAPOCIBlockVolume(ctx, raw, id)
		}
		if err != nil {
			return nil, err
		}
		if isOwn {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, nil
}

// isCAPOCIBlockVolume reports whether a volume comes from an OCIMachine's blockvolumeSpec. Such a volume has its cluster's
// tag, and a name that begins with its machine's.
func (c *compartment) isCAPOCIBlockVolume(ctx context.Context, raw core.Instance, id string) (bool, error) {
	cluster := raw.FreeformTags[capociClusterTag]
	if cluster == "" || isBootVolume(id) {
		return false, nil
	}
	v, err := c.getVolume(ctx, id)
	if isUnseen(err) {
		// It is in another compartment, or has just been deleted.
		return false, nil
	}
	return v.tags[capociClusterTag] == cluster && strings.HasPrefix(v.name, value(raw.DisplayName)+"-"), err
}

// describeOwnResources lists what Delete would remove with an instance now.
func (c *compartment) describeOwnResources(ctx context.Context, i *instance) (resources []string, err error) {
	if !i.plan.KeepBootVolume {
		ids, err := c.bootVolumes(ctx, i)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			resources = append(resources, "boot volume "+id)
		}
	}
	if !i.plan.KeepVolumes {
		ids, err := c.ownVolumes(ctx, i)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			resources = append(resources, "block volume "+id)
		}
	}
	m := i.plan.Member
	if m == (member{}) {
		return resources, nil
	}
	state, err := c.balancer(m.Balancer).read(ctx)
	if err != nil && !isUnseen(err) {
		return nil, err
	}
	entry, err := c.findMember(ctx, state.sets[m.Set], i.lookupHint(), i.marks, true)
	if entry != nil && !state.deleted {
		resources = append(resources, fmt.Sprintf("backend %q in set %s of load balancer %s", entry.name, m.Set, m.Balancer))
	}
	return resources, err
}

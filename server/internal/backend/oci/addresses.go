package oci

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const addressLife = 5 * time.Minute

// addressSet has an instance's addresses. It is never changed once made.
type addressSet struct {
	// primary is the private IPv4 address of the primary VNIC.
	primary string
	// hostname is the primary VNIC's hostname label, if it has one. The guest takes it for its own name.
	hostname        string
	private, public []string
	vnics           int
}

func (a addressSet) report(name string) (addresses []backend.Address) {
	for _, ip := range a.private {
		addresses = append(addresses, backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP, Value: ip})
	}
	for _, ip := range a.public {
		addresses = append(addresses, backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_EXTERNAL_IP, Value: ip})
	}
	hostname := cmp.Or(a.hostname, name)
	return append(addresses,
		backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_HOSTNAME, Value: hostname},
		backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_DNS, Value: hostname})
}

func (c *compartment) needsAddresses(i *instance) bool {
	if !i.up() || i.progress.Deleted {
		return false
	}
	memory := c.memoryOf(i)
	// In an instance's first hour, assume that a planned public IP or VNIC that is missing will still appear.
	young := c.Clock.Since(i.marks.Created) < time.Hour
	lacksPublicIP := i.plan.PublicIP && len(memory.addresses.public) == 0
	lacksVnic := i.progress.Finished && memory.addresses.vnics <= len(i.plan.Vnics)
	expectsMore := young && (lacksPublicIP || lacksVnic)
	return memory.addresses.primary == "" || expectsMore || c.Clock.Since(memory.addressesListed) > addressLife
}

// refreshAddresses reads an instance's addresses if it needs them. Calls that wait at the same time share a listing.
// It repeats if the shared listing left this instance out, as when it was for another one that needed nothing.
func (c *compartment) refreshAddresses(ctx context.Context, i *instance) error {
	asked := c.Clock.Now()
	for c.needsAddresses(i) && c.memoryOf(i).addressesListed.Before(asked) {
		_, err := c.surveys.Fresh(ctx, func() (none struct{}, _ error) { return none, c.listAddresses(ctx, i) })
		if err != nil {
			return err
		}
	}
	return nil
}

// listAddresses reads the addresses of every running instance at once, if wanted needs its own. The cost grows
// with subnets, not with machines.
//
// It uses wanted as the caller read it, and not the cached copy. That may come from a list that raced with the caller's
// write, and so show an earlier state.
func (c *compartment) listAddresses(ctx context.Context, wanted *instance) error {
	if !c.needsAddresses(wanted) {
		return nil
	}
	running := []*instance{wanted}
	c.memoryMu.Lock()
	for id, memory := range c.known {
		if id != wanted.id && memory.latest.up() {
			running = append(running, memory.latest)
		}
	}
	c.memoryMu.Unlock()
	s := &addressLister{client: c.client, ctx: ctx, began: c.Clock.Now()}
	for _, i := range running {
		addresses := s.addressesOf(i)
		if s.err != nil {
			return s.err
		}
		c.with(i, func(memory *instanceMemory) {
			if !s.began.Before(memory.addressesListed) {
				memory.addresses = addresses
				memory.addressesListed = s.began
			}
		})
	}
	return nil
}

// addressLister reads each list at most once, and stops at its first error.
type addressLister struct {
	*client
	ctx   context.Context
	began time.Time
	err   error

	attachments index[core.VnicAttachment]
	privateIPs  index[core.PrivateIp]
	ipv6s       index[core.Ipv6]
	publicIPs   index[core.PublicIp]
}

// index caches list results: first by the query, then by the OCID of the resource that each item belongs to.
type index[Item any] map[string]map[string][]Item

func lookUp[Item, Request, Response any](
	s *addressLister, lists *index[Item], asked string, send func(context.Context, Request) (Response, error), request Request, ownerOf func(Item) *string,
) map[string][]Item {
	if *lists == nil {
		*lists = index[Item]{}
	}
	if (*lists)[asked] == nil && s.err == nil {
		var items []Item
		// If the site may not read a subnet, only the machines in that subnet go without addresses.
		items, s.err = list[Item](s.ctx, s.client, send, request)
		if isUnseen(s.err) {
			s.Log.Warn("addresses cannot be read", "error", s.err)
			s.err = nil
		}
		(*lists)[asked] = map[string][]Item{}
		for _, item := range items {
			(*lists)[asked][value(ownerOf(item))] = append((*lists)[asked][value(ownerOf(item))], item)
		}
	}
	return (*lists)[asked]
}

// attachmentsOf returns an instance's VNIC attachments, oldest first.
func (s *addressLister) attachmentsOf(i *instance) []core.VnicAttachment {
	attachments := lookUp(s, &s.attachments, i.compartment, s.compute.ListVnicAttachments,
		core.ListVnicAttachmentsRequest{CompartmentId: &i.compartment}, func(a core.VnicAttachment) *string { return a.InstanceId })[i.id]
	// The primary VNIC is made at launch, so it is the oldest, wherever the list has it.
	slices.SortStableFunc(attachments, func(a, b core.VnicAttachment) int { return value(a.TimeCreated).Compare(value(b.TimeCreated).Time) })
	return attachments
}

func (s *addressLister) addressesOf(i *instance) (set addressSet) {
	for n, attachment := range s.attachmentsOf(i) {
		vnic := value(attachment.VnicId)
		subnet := value(attachment.SubnetId)
		// Skip secondary VNICs that Lathe did not attach or adopt. Those that a CNI attaches carry pods' addresses.
		isAdopted := i.adopted() && slices.Contains(i.plan.Adoption.Vnics, stampOf(value(attachment.Id)))
		foreign := n > 0 && !isOurs(attachment.DisplayName) && !isAdopted
		if attachment.LifecycleState != core.VnicAttachmentLifecycleStateAttached || vnic == "" || foreign {
			continue
		}
		set.vnics++
		for _, ip := range lookUp(s, &s.privateIPs, subnet, s.network.ListPrivateIps,
			core.ListPrivateIpsRequest{SubnetId: &subnet}, func(ip core.PrivateIp) *string { return ip.VnicId })[vnic] {
			if !value(ip.IsPrimary) {
				continue
			}
			set.private = append(set.private, value(ip.IpAddress))
			if n == 0 {
				set.primary = value(ip.IpAddress)
				set.hostname = strings.ToLower(value(ip.HostnameLabel))
			}
			if i.plan.PublicIP {
				set.public = append(set.public, s.publicIPsOf(ip, i.domain)...)
			}
		}
		if !i.plan.IPv6 {
			continue
		}
		for _, ip := range lookUp(s, &s.ipv6s, subnet, s.network.ListIpv6s,
			core.ListIpv6sRequest{SubnetId: &subnet}, func(ip core.Ipv6) *string { return ip.VnicId })[vnic] {
			if parsed, err := netip.ParseAddr(value(ip.IpAddress)); err == nil {
				set.private = append(set.private, parsed.String())
			}
		}
	}
	return set
}

// publicIPsOf looks among the ephemeral addresses, then among the reserved ones that may have replaced them.
func (s *addressLister) publicIPsOf(private core.PrivateIp, domain string) (addresses []string) {
	for _, request := range []core.ListPublicIpsRequest{
		{CompartmentId: private.CompartmentId, Scope: core.ListPublicIpsScopeAvailabilityDomain, AvailabilityDomain: &domain},
		{CompartmentId: private.CompartmentId, Scope: core.ListPublicIpsScopeRegion},
	} {
		for _, ip := range lookUp(s, &s.publicIPs, value(request.CompartmentId)+value(request.AvailabilityDomain), s.network.ListPublicIps,
			request, func(ip core.PublicIp) *string { return ip.AssignedEntityId })[value(private.Id)] {
			addresses = append(addresses, value(ip.IpAddress))
		}
		if len(addresses) > 0 {
			break
		}
	}
	return addresses
}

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
// It repeats if the shared listing left this instance out, as when it was for another one that needed nothing, or if it
// looked in a compartment that the instance has left.
func (c *compartment) refreshAddresses(ctx context.Context, i *instance) error {
	asked := c.Clock.Now()
	isListed := func() bool {
		memory := c.memoryOf(i)
		return !memory.addressesListed.Before(asked) && memory.addressesListedIn == i.compartment
	}
	for c.needsAddresses(i) && !isListed() {
		_, err := c.surveys.Fresh(ctx, func() (none struct{}, _ error) { return none, c.listAddresses(ctx, i) })
		if err != nil {
			return err
		}
	}
	return nil
}

// listAddresses reads the addresses of many instances at once, if wanted needs its own.
//
// It uses wanted as the caller read it, and not the cached copy. That may come from a list that raced with the caller's
// write, and so show an earlier state.
func (c *compartment) listAddresses(ctx context.Context, wanted *instance) error {
	if !c.needsAddresses(wanted) {
		return nil
	}
	s := &addressLister{client: c.client, ctx: ctx, instances: c.instancesToList(wanted), began: c.Clock.Now()}
	for _, i := range s.instances {
		addresses := s.addressesOf(i)
		if s.err != nil {
			return s.err
		}
		c.with(i, func(memory *instanceMemory) {
			if s.began.Before(memory.addressesListed) {
				return
			}
			// An instance cannot lose its primary address. If the lists lack it, they lag or are of a compartment that the
			// instance has left, so the known addresses stay.
			if addresses.primary != "" {
				memory.addresses = addresses
			}
			memory.addressesListed = s.began
			memory.addressesListedIn = i.compartment
		})
	}
	return nil
}

// instancesToList chooses the instances whose addresses are read with wanted's. If the only ones that need that have
// just come up, it returns those, which the first pages of OCI's lists cover. Otherwise it returns all that run, so that
// their addresses also grow old together.
func (c *compartment) instancesToList(wanted *instance) []*instance {
	running := []*instance{wanted}
	c.memoryMu.Lock()
	for id, memory := range c.known {
		if id != wanted.id && memory.latest.up() {
			running = append(running, memory.latest)
		}
	}
	c.memoryMu.Unlock()
	needy := slices.DeleteFunc(slices.Clone(running), func(i *instance) bool { return !c.needsAddresses(i) })
	if slices.ContainsFunc(needy, func(i *instance) bool { return !c.memoryOf(i).addressesListed.IsZero() }) {
		return running
	}
	return needy
}

// addressLister reads each list at most once, and only as far as its instances need. It stops at its first error.
type addressLister struct {
	*client
	ctx       context.Context
	instances []*instance
	began     time.Time
	err       error

	attachments index[core.VnicAttachment]
	privateIPs  index[core.PrivateIp]
	ipv6s       index[core.Ipv6]
	publicIPs   index[core.PublicIp]
}

// index caches list results: first by the query, then by the OCID of the resource that each item belongs to.
type index[Item any] map[string]map[string][]Item

func lookUp[Item any](s *addressLister, lists *index[Item], asked string, read func() ([]Item, error), ownerOf func(Item) *string) map[string][]Item {
	if *lists == nil {
		*lists = index[Item]{}
	}
	if (*lists)[asked] == nil && s.err == nil {
		// If the site may not read a subnet, only the machines in that subnet go without addresses.
		items, err := read()
		if isUnseen(err) {
			s.Log.Warn("addresses cannot be read", "error", err)
			err = nil
		}
		// One read may have made another, which failed.
		s.err = cmp.Or(s.err, err)
		(*lists)[asked] = map[string][]Item{}
		for _, item := range items {
			(*lists)[asked][value(ownerOf(item))] = append((*lists)[asked][value(ownerOf(item))], item)
		}
	}
	return (*lists)[asked]
}

// attachmentsOf returns an instance's VNIC attachments, oldest first.
func (s *addressLister) attachmentsOf(i *instance) []core.VnicAttachment {
	read := func() ([]core.VnicAttachment, error) {
		request := core.ListVnicAttachmentsRequest{CompartmentId: &i.compartment}
		return listUntil(s.ctx, s.client, s.compute.ListVnicAttachments, request, s.hasAllAttachments)
	}
	attachments := lookUp(s, &s.attachments, i.compartment, read, func(a core.VnicAttachment) *string { return a.InstanceId })[i.id]
	// The primary VNIC is made at launch, so it is the oldest, wherever the list has it.
	slices.SortStableFunc(attachments, compareCreation)
	return attachments
}

// hasAllAttachments reports whether the rest of a list can have no attachment of the instances. OCI does not document
// the list's order. So this requires that it is newest first so far, that each instance has appeared in it, and that it
// has gone back to before their launches.
func (s *addressLister) hasAllAttachments(listed []core.VnicAttachment) bool {
	newestFirst := func(a, b core.VnicAttachment) int { return compareCreation(b, a) }
	if len(listed) == 0 || !slices.IsSortedFunc(listed, newestFirst) {
		return false
	}
	hasAppeared := map[string]bool{}
	for _, attachment := range listed {
		hasAppeared[value(attachment.InstanceId)] = true
	}
	reached := value(listed[len(listed)-1].TimeCreated)
	return !slices.ContainsFunc(s.instances, func(i *instance) bool { return !hasAppeared[i.id] || !reached.Before(i.launched) })
}

func compareCreation(a, b core.VnicAttachment) int {
	return value(a.TimeCreated).Compare(value(b.TimeCreated).Time)
}

// privateIPsOf returns the private IPs of a VNIC. They include its primary one, if it has any.
func (s *addressLister) privateIPsOf(vnic, subnet string) []core.PrivateIp {
	read := func() ([]core.PrivateIp, error) {
		missing := s.vnicsIn(subnet)
		hasAllPrimaries := func(listed []core.PrivateIp) bool {
			for _, ip := range listed {
				if value(ip.IsPrimary) {
					delete(missing, value(ip.VnicId))
				}
			}
			return len(missing) == 0
		}
		return listUntil(s.ctx, s.client, s.network.ListPrivateIps, core.ListPrivateIpsRequest{SubnetId: &subnet}, hasAllPrimaries)
	}
	return lookUp(s, &s.privateIPs, subnet, read, func(ip core.PrivateIp) *string { return ip.VnicId })[vnic]
}

// vnicsIn returns the OCIDs of the instances' VNICs in a subnet.
func (s *addressLister) vnicsIn(subnet string) map[string]bool {
	vnics := map[string]bool{}
	for _, i := range s.instances {
		for _, attachment := range s.attachmentsOf(i) {
			if value(attachment.SubnetId) == subnet && attachment.LifecycleState == core.VnicAttachmentLifecycleStateAttached {
				vnics[value(attachment.VnicId)] = true
			}
		}
	}
	return vnics
}

func (s *addressLister) ipv6sOf(vnic, subnet string) []core.Ipv6 {
	read := func() ([]core.Ipv6, error) {
		return list[core.Ipv6](s.ctx, s.client, s.network.ListIpv6s, core.ListIpv6sRequest{SubnetId: &subnet})
	}
	return lookUp(s, &s.ipv6s, subnet, read, func(ip core.Ipv6) *string { return ip.VnicId })[vnic]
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
		for _, ip := range s.privateIPsOf(vnic, subnet) {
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
		for _, ip := range s.ipv6sOf(vnic, subnet) {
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
		read := func() ([]core.PublicIp, error) {
			return list[core.PublicIp](s.ctx, s.client, s.network.ListPublicIps, request)
		}
		asked := value(request.CompartmentId) + value(request.AvailabilityDomain)
		for _, ip := range lookUp(s, &s.publicIPs, asked, read, func(ip core.PublicIp) *string { return ip.AssignedEntityId })[value(private.Id)] {
			addresses = append(addresses, value(ip.IpAddress))
		}
		if len(addresses) > 0 {
			break
		}
	}
	return addresses
}

package oci

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// A static address becomes the private IP or the IPv6 address of a VNIC. Lathe tells the guest nothing of it, since OCI's
// DHCP does. So the prefix length and the gateway can only be those of the subnet.

// staticAddress is an entry of the spec's static_addresses, and the OCID of its VNIC's subnet.
type staticAddress struct {
	backend.StaticAddress
	subnet string
}

// planStaticAddresses gives a VNIC its static addresses. position is 0 for the primary VNIC, and then counts the secondary
// ones. path and wanted are the VNIC's in the spec.
func (b *builder) planStaticAddresses(vnic *plannedVnic, position int, path string, wanted *lathev1.OCIVnic) {
	for _, static := range backend.StaticAddresses(b.req.Spec) {
		if static.Interface != position {
			continue
		}
		ip := static.Prefix.Addr()
		planned := &vnic.PrivateIP
		if ip.Is6() {
			planned = &vnic.IPv6Address
		}
		switch {
		case *planned != "":
			b.bad.Add(static.Path+".address", "a VNIC takes one address of each family, and interface %d has %s", position, *planned)
		case ip.Is6() && !wanted.GetIpv6():
			b.bad.Add(path+".ipv6", "must be true for the static address %s", ip)
		default:
			*planned = ip.String()
			b.checkInSubnet(static, b.subnetOf(vnic.Subnet, path, wanted))
			b.staticAddresses = append(b.staticAddresses, staticAddress{static, vnic.Subnet})
		}
	}
}

func (b *builder) checkInterfacePositions() {
	count := 1 + len(b.spec.GetSecondaryVnics())
	for _, static := range backend.StaticAddresses(b.req.Spec) {
		if static.Interface >= count {
			b.bad.Add(static.Path+".interface", "is %d, and the machine has %d VNICs, counted from 0", static.Interface, count)
		}
	}
}

// subnetOf reads a VNIC's subnet. In a trial, a subnet that Lathe makes for the cluster has no OCID, and the result then has
// only the IPv4 range that it will get. It has no range at all if the subnet is not known.
func (b *builder) subnetOf(id, path string, wanted *lathev1.OCIVnic) core.Subnet {
	if id != "" {
		return b.readSubnet(id, path)
	}
	role := roleOf(b.req.Marks.Role)
	listed := b.layout.subnets.withRole(role)
	switch {
	case wanted.GetSubnet() != "":
		return core.Subnet{CidrBlock: optional(b.layout.subnets.named(wanted.GetSubnet()).spec.GetCidr())}
	case len(listed) > 0:
		return core.Subnet{CidrBlock: optional(listed[0].spec.GetCidr())}
	case b.layout.hasUsableRange() && !b.layout.isListed():
		return core.Subnet{CidrBlock: new(b.layout.subnetRange(role).String())}
	}
	return core.Subnet{}
}

func (b *builder) readSubnet(id, vnicPath string) core.Subnet {
	if b.err != nil {
		return core.Subnet{}
	}
	response, err := call(b.ctx, b.client, b.network.GetSubnet, core.GetSubnetRequest{SubnetId: &id})
	// In a trial, checkVnics reports a subnet that cannot be read.
	if !b.trial || !isUnseen(err) {
		b.seen(vnicPath+".subnet", err)
	}
	return response.Subnet
}

// rangesOf returns a subnet's ranges of an address's family.
func rangesOf(subnet core.Subnet, ip netip.Addr) (ranges []netip.Prefix) {
	for _, text := range slices.Concat([]string{value(subnet.CidrBlock), value(subnet.Ipv6CidrBlock)}, subnet.Ipv4CidrBlocks, subnet.Ipv6CidrBlocks) {
		block, err := netip.ParsePrefix(text)
		if err == nil && block.Addr().Is4() == ip.Is4() && !slices.Contains(ranges, block) {
			ranges = append(ranges, block)
		}
	}
	return ranges
}

func (b *builder) checkInSubnet(static backend.StaticAddress, subnet core.Subnet) {
	ip := static.Prefix.Addr()
	ranges := rangesOf(subnet, ip)
	if len(ranges) == 0 {
		if subnet.Id != nil {
			b.bad.Add(static.Path+".address", "the subnet of interface %d has no range of this family", static.Interface)
		}
		return
	}
	index := slices.IndexFunc(ranges, func(block netip.Prefix) bool { return block.Contains(ip) })
	if index < 0 {
		b.bad.Add(static.Path+".address", "%s is outside the subnet of interface %d, which has %s", ip, static.Interface, strings.Trim(fmt.Sprint(ranges), "[]"))
		return
	}
	block := ranges[index]
	router := block.Addr().Next()
	// OCI keeps the first two addresses of an IPv4 range, and the last.
	isReserved := ip.Is4() && (ip == block.Addr() || ip == router || !block.Contains(ip.Next()))
	if ip.Is6() {
		router, _ = netip.ParseAddr(value(subnet.Ipv6VirtualRouterIp)) // Without one, no gateway is right.
	}
	switch {
	case isReserved:
		b.bad.Add(static.Path+".address", "OCI reserves the first two addresses of %s, and the last", block)
	case static.Prefix.Bits() != block.Bits():
		b.bad.Add(static.Path+".address", "must have the prefix length of its subnet, %s", block)
	}
	if static.Gateway.IsValid() && static.Gateway != router {
		b.bad.Add(static.Path+".gateway", "must be empty or the subnet's virtual router, which is %s", router)
	}
}

// checkAddressesAreFree returns ADDRESS_TAKEN if something else has one of the machine's static addresses. OCI may accept
// such a launch and fail it minutes later, and would find a secondary VNIC's clash only once the instance runs.
func (b *builder) checkAddressesAreFree() error {
	for _, static := range b.staticAddresses {
		isTaken, err := b.isTaken(static)
		if err != nil {
			return err
		}
		if isTaken {
			return fault.New(fault.AddressTaken, "%s.address: %s is in use in subnet %s", static.Path, static.Prefix.Addr(), static.subnet)
		}
	}
	return nil
}

// warnOfTakenAddresses only warns, since the address may be that of a machine that is about to be replaced.
func (b *builder) warnOfTakenAddresses(v *backend.Validation, group *backend.Group) error {
	for _, static := range b.staticAddresses {
		if group.Count == 0 || static.subnet == "" {
			continue
		}
		isTaken, err := b.isTaken(static)
		if err != nil {
			return err
		}
		if isTaken {
			v.Warn(addressTopic, group.Path(static.Path+".address"), "%s is in use, and no machine can get it until it is free", static.Prefix.Addr())
		}
	}
	return nil
}

// isTaken reports whether anything but the machine's own instance has an address. That instance may be missing from the
// lists that Find has read, if another worker has just launched it. OCI then replays that launch.
func (b *builder) isTaken(static staticAddress) (bool, error) {
	vnic, isInUse, err := b.holderOf(static)
	switch {
	case isUnseen(err):
		// The launch says more of a subnet that the site cannot use.
		return false, nil
	case err != nil || !isInUse:
		return false, err
	case vnic == "":
		return true, nil
	}
	attachments, err := list[core.VnicAttachment](b.ctx, b.client, b.compute.ListVnicAttachments,
		core.ListVnicAttachmentsRequest{CompartmentId: &b.id, VnicId: &vnic})
	if isUnseen(err) || (err == nil && len(attachments) == 0) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	holder, err := b.getInstance(b.ctx, value(attachments[0].InstanceId))
	isOwn := holder != nil && !holder.lostMarks && !holder.ending() && holder.marks.Name == b.req.Marks.Name
	return !isOwn, err
}

// holderOf returns the OCID of the VNIC that has an address. That is empty for an address that is only reserved.
func (b *builder) holderOf(static staticAddress) (vnic string, isInUse bool, err error) {
	ip := static.Prefix.Addr()
	if ip.Is4() {
		found, err := list[core.PrivateIp](b.ctx, b.client, b.network.ListPrivateIps,
			core.ListPrivateIpsRequest{SubnetId: &static.subnet, IpAddress: new(ip.String())})
		if len(found) == 0 {
			return "", false, err
		}
		return value(found[0].VnicId), true, err
	}
	// An IPv6 address has many spellings, and Oracle does not say which of them its filter matches.
	all, err := list[core.Ipv6](b.ctx, b.client, b.network.ListIpv6s, core.ListIpv6sRequest{SubnetId: &static.subnet})
	for _, one := range all {
		if parsed, _ := netip.ParseAddr(value(one.IpAddress)); parsed == ip {
			return value(one.VnicId), true, err
		}
	}
	return "", false, err
}

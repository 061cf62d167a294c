package oci

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// This file keeps a tenant out of the networks and load balancers that Lathe made for another. It applies on every
// site, whatever its config. Another tenant's resource gets the same answer as one that does not exist. A call without
// a tenant is an administrator's, and may use anything.

// originOf returns the origin that a resource's free-form tags record. tagged is false if they record none.
func originOf(tags map[string]string) (o backend.Provenance, tagged bool) {
	if tenant, found := tags[tenantTag]; found {
		return backend.Provenance{Tenant: tenant}, true
	}
	if marks, _, ok := decodeMarks("", tags[marksTag]); ok {
		return backend.Provenance{Tenant: marks.Tenant}, true
	}
	damaged := tags[marksTag] != "" || tags[machineTag] != "" || tags[clusterTag] != ""
	return backend.Provenance{Unknown: damaged}, damaged
}

// tagsAdmit reports whether a tenant may use a resource that has these free-form tags.
func tagsAdmit(tags map[string]string, tenant string) bool {
	o, _ := originOf(tags)
	return o.IsOpenTo(tenant)
}

// reachable returns those of the subnets or security groups that the tenant may use. Images are all returned, since
// Lathe makes none.
func (r *resolver) reachable(kind string, ids []string) (usable []string, err error) {
	if r.tenant == "" || kind == imageKind {
		return ids, nil
	}
	for _, id := range ids {
		found, err := r.lookUp(r.ctx, backend.Digest("reachable", kind, r.tenant, id), func() ([]string, error) {
			admitted, err := r.networkAdmits(kind, id)
			if !admitted {
				return nil, err
			}
			return []string{id}, err
		})
		if err != nil {
			return nil, err
		}
		usable = append(usable, found...)
	}
	return usable, nil
}

// networkAdmits reports whether a subnet or security group exists and the tenant may use it. One that somebody added
// to a cluster's VCN belongs to the cluster's tenant.
func (r *resolver) networkAdmits(kind, id string) (bool, error) {
	tags, vcnID, err := r.readNetworkPart(kind, id)
	if isUnseen(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if o, tagged := originOf(tags); tagged {
		return o.IsOpenTo(r.tenant), nil
	}
	return r.vcnAdmits(r.ctx, vcnID, r.tenant)
}

func (c *client) vcnAdmits(ctx context.Context, vcnID *string, tenant string) (bool, error) {
	vcn, err := vcns.get(ctx, c, vcnID)
	if isUnseen(err) {
		// A site may be given a subnet without its VCN. It can read every VCN that it made.
		return true, nil
	}
	return tagsAdmit(vcn.tags, tenant), err
}

func (r *resolver) readNetworkPart(kind, id string) (tags map[string]string, vcnID *string, err error) {
	if kind == subnetKind {
		subnet, err := call(r.ctx, r.client, r.network.GetSubnet, core.GetSubnetRequest{SubnetId: &id})
		return subnet.FreeformTags, subnet.VcnId, err
	}
	group, err := call(r.ctx, r.client, r.network.GetNetworkSecurityGroup, core.GetNetworkSecurityGroupRequest{NetworkSecurityGroupId: &id})
	return group.FreeformTags, group.VcnId, err
}

// choices returns names for the end of an error message. A tenant gets instead, since the names may be other tenants'.
func (r *resolver) choices(names []string, instead string) string {
	if r.tenant != "" {
		return instead
	}
	return strings.Join(names, ", ")
}

// trustedHint takes a handle's hint about an instance that Find has not seen under the name. It returns as much of it as
// cannot remove another's backend.
//
// leave finds a backend by its address too, and a caller can write any address into a handle. leave removes that backend
// only if nothing in the hint's subnet has the address, so that must be the subnet in which the load balancer finds it.
func (c *compartment) trustedHint(ctx context.Context, hint lookupHint, tenant string) (lookupHint, error) {
	if hint.Member == (member{}) {
		return hint, nil
	}
	if isAnothers, err := c.isAnothersNow(ctx, hint.Instance); isAnothers || err != nil {
		return lookupHint{}, err
	}
	isAdministratorsClassic := tenant == "" && !isNetworkBalancer(hint.Member.Balancer)
	if hint.MemberIP == "" || isAdministratorsClassic {
		return hint, nil
	}
	trusted, err := c.mayRemoveByAddress(ctx, hint, tenant)
	if err != nil && !isUnseen(err) {
		return lookupHint{}, fmt.Errorf("leaving the load balancer: %w", err)
	}
	if !trusted {
		hint.MemberIP = ""
	}
	return hint, nil
}

// isAnothersNow is for an instance that is not the machine of a handle's name. It reports whether OCI shows that the
// instance is alive, or had been released when it ended.
func (c *compartment) isAnothersNow(ctx context.Context, id string) (bool, error) {
	response, err := call(ctx, c.client, c.compute.GetInstance, core.GetInstanceRequest{InstanceId: &id})
	if isUnseen(err) {
		return false, nil
	}
	i := readInstance(response.Instance, c.id)
	return i == nil || !i.terminated() || (i.adopted() && !i.lostMarks), err
}

func (c *compartment) mayRemoveByAddress(ctx context.Context, hint lookupHint, tenant string) (bool, error) {
	id := hint.Member.Balancer
	lb, err := kindOfBalancer(id).get(ctx, c.client, &id)
	if err != nil || !tagsAdmit(lb.tags, tenant) {
		return false, err
	}
	if o, _ := originOf(lb.tags); o != (backend.Provenance{}) && !isNetworkBalancer(id) {
		return true, nil
	}
	if len(lb.subnets) == 0 || !ocidPattern.MatchString(hint.Member.Subnet) {
		return false, nil
	}
	own, err := call(ctx, c.client, c.network.GetSubnet, core.GetSubnetRequest{SubnetId: &lb.subnets[0]})
	if err != nil {
		return false, err
	}
	named, err := call(ctx, c.client, c.network.GetSubnet, core.GetSubnetRequest{SubnetId: &hint.Member.Subnet})
	if err != nil {
		return false, err
	}
	return value(named.VcnId) == value(own.VcnId) && holds(named.Subnet, hint.MemberIP), nil
}

// holds reports whether an address is in one of a subnet's IPv4 ranges.
func holds(subnet core.Subnet, ip string) bool {
	address, err := netip.ParseAddr(ip)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(slices.Concat([]string{value(subnet.CidrBlock)}, subnet.Ipv4CidrBlocks), func(block string) bool {
		prefix, err := netip.ParsePrefix(block)
		return err == nil && prefix.Contains(address)
	})
}

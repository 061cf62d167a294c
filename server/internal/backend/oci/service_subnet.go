package oci

import (
	"fmt"
	"net/netip"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	// serviceRuleRole is the role in a spec of a rule for the load balancers of Services.
	serviceRuleRole = "Service"
	// maxServiceBits leaves five addresses, after the three that OCI keeps in every subnet.
	maxServiceBits = 29

	serviceRangePath = clusterPath + "service_subnet.cidr"
)

// serviceSubnet is the subnet for the load balancers of Kubernetes Services. The zero value stands for none.
type serviceSubnet struct {
	cidr    netip.Prefix
	private bool
	// asked means that the spec mentions the subnet, and does not just get it by default.
	asked bool
}

func (s serviceSubnet) wanted() bool { return s.cidr.IsValid() }

// planServiceSubnet returns the Service subnet of a layout whose VCN has a valid range.
func (l layout) planServiceSubnet() (s serviceSubnet, bad fault.Fields) {
	wanted := l.spec.GetOci().GetServiceSubnet()
	s = serviceSubnet{cidr: l.block(64, 27), private: !l.isPublic(endpointRole), asked: wanted != nil}
	for i, rule := range l.spec.GetOci().GetRules() {
		if rule.GetRole() != serviceRuleRole {
			continue
		}
		s.asked = true
		if wanted.GetDisabled() {
			bad.Add(fmt.Sprintf("%srules[%d].role", clusterPath, i), "is for the Service subnet, which is disabled")
		}
	}
	if wanted == nil {
		return s, bad
	}
	if wanted.GetDisabled() {
		if wanted.GetCidr() != "" || wanted.Private != nil {
			bad.Add(clusterPath+"service_subnet.disabled", "leaves nothing for cidr and private to apply to")
		}
		return serviceSubnet{}, bad
	}
	if wanted.Private != nil {
		s.private = wanted.GetPrivate()
	}
	if wanted.GetCidr() != "" {
		s.cidr, _ = netip.ParsePrefix(wanted.GetCidr()) // The proto's rules have checked it.
		if problem := l.checkServiceRange(s.cidr); problem != "" {
			bad.Add(serviceRangePath, "%s", problem)
		}
	}
	return s, bad
}

// checkServiceRange returns what is wrong with a range for the Service subnet, or "".
func (l layout) checkServiceRange(cidr netip.Prefix) string {
	if !l.network.Contains(cidr.Addr()) || cidr.Bits() < l.network.Bits() || cidr.Bits() > maxServiceBits {
		return fmt.Sprintf("must be within %s, and no smaller than /%d", l.network, maxServiceBits)
	}
	for _, role := range []string{endpointRole, controlPlaneRole, workerRole} {
		if taken := l.subnetRange(role); taken.Overlaps(cidr) {
			return fmt.Sprintf("overlaps %s, which is for the %s subnet", taken, role)
		}
	}
	return ""
}

// adapt fits a spec's layout to the network that exists. A network of the first layout keeps it, because new routes or
// security lists would disturb its traffic. It gets a Service subnet only if the spec asks, because its users were told
// that the range was theirs.
func (f *foundCluster) adapt(wanted layout) (layout, fault.Fields) {
	hasSharedParts := f.find(securityLists, privateRole).id != "" || f.find(routeTables, privateRole).id != ""
	// A worker of an earlier release adds those to any network, so the parts of today's layout take precedence.
	wanted.firstLayout = hasSharedParts && f.find(securityLists, controlPlaneRole).id == ""
	if f.find(subnets, serviceRole).id != "" {
		return wanted, nil
	}
	if wanted.firstLayout && !wanted.services.asked {
		wanted.services = serviceSubnet{}
	}
	var bad fault.Fields
	vcn := f.find(vcns, networkRole).id
	for _, other := range f.unmarked {
		isInVCN := other.kind == subnets && other.vcn == vcn
		if isInVCN && other.cidr.Overlaps(wanted.services.cidr) {
			bad.Add(serviceRangePath, "%s overlaps subnet %s; give a free range, or disable the Service subnet", wanted.services.cidr, other.id)
			break
		}
	}
	return wanted, bad
}

// serviceMismatch says why the existing Service subnet conflicts with the wanted one, or returns "" if it does not.
func (f *foundCluster) serviceMismatch(wanted layout) string {
	subnet := f.find(subnets, serviceRole)
	isSame := subnet.cidr == wanted.services.cidr && subnet.private == wanted.services.private
	// The hash covers the subnets of a listed network.
	if subnet.id == "" || isSame || wanted.isListed() {
		return ""
	}
	return fmt.Sprintf("cluster %q has a Service subnet with the settings cidr: %s and private: %t", f.name, subnet.cidr, subnet.private)
}

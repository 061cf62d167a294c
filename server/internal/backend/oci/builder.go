package oci

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	specPath    = "spec.oci."
	defaultPort = 6443
)

var allFaultDomains = []string{"FAULT-DOMAIN-1", "FAULT-DOMAIN-2", "FAULT-DOMAIN-3"}

// builder turns an order into a launch, and collects all that is wrong with it. The same order gives the same
// launch on every worker.
type builder struct {
	*compartment
	ctx   context.Context
	order backend.Order
	spec  *lathev1.OCIMachine
	bad   fault.Fields
	// err is the first failure to ask OCI.
	err error

	launch core.LaunchInstanceDetails
	plan   plan
	// faultDomains are those to try, where "" leaves the choice to OCI.
	faultDomains []string
}

func (c *compartment) build(ctx context.Context, order backend.Order) (*builder, error) {
	b := &builder{compartment: c, ctx: ctx, order: order, spec: order.Spec.GetOci()}
	b.plan = plan{Compartment: c.id, FailureDomain: order.Spec.GetFailureDomain(), BareProviderID: b.spec.GetBareProviderId()}
	b.launch = core.LaunchInstanceDetails{CompartmentId: &c.id, DisplayName: &order.Marks.Name}
	for _, step := range []func(){b.place, b.setShape, b.setVolumes, b.setNetwork, b.setMember, b.setOptions, b.setPlatform, b.setTags, b.setMetadata} {
		step()
	}
	return b, cmp.Or(b.err, b.bad.Err(fault.InvalidSpec))
}

func (b *builder) refuse(field, format string, args ...any) {
	b.bad.Add(specPath+field, format, args...)
}

// only returns the one OCID that a name stands for.
func (b *builder) only(field, kind, name string) string {
	if b.err != nil {
		return ""
	}
	var ids []string
	switch ids, b.err = b.resolve(b.ctx, kind, name); len(ids) {
	case 0:
		b.refuse(field, "%s %q was not found in the compartment", kind, name)
	case 1:
		return ids[0]
	default:
		b.refuse(field, "%s %q is ambiguous: %s", kind, name, strings.Join(ids, ", "))
	}
	return ""
}

// matchDomain returns the availability domain that has name as its whole or its end, or "".
func matchDomain(domains []string, name string) string {
	for _, domain := range domains {
		whole, wanted := strings.ToUpper(domain), strings.ToUpper(name)
		if whole == wanted || strings.HasSuffix(whole, ":"+wanted) || strings.HasSuffix(whole, "-"+wanted) {
			return domain
		}
	}
	return ""
}

func (b *builder) place() {
	var domains []string
	if domains, b.err = b.availabilityDomains(b.ctx); len(domains) == 0 {
		b.err = cmp.Or(b.err, error(fault.New(fault.SiteMisconfigured, "OCI lists no availability domain")))
		return
	}
	domains = slices.Sorted(slices.Values(domains))
	chosen := domains[int(crc32.ChecksumIEEE([]byte(b.order.Marks.Name)))%len(domains)]
	if wanted := b.spec.GetAvailabilityDomain(); wanted != "" {
		if chosen = matchDomain(domains, wanted); chosen == "" {
			b.refuse("availability_domain", "%q is none of: %s", wanted, strings.Join(domains, ", "))
		}
	}
	if b.faultDomains = b.spec.GetFaultDomains(); len(b.faultDomains) == 0 {
		b.faultDomains = append([]string{""}, allFaultDomains...)
		if b.spec.GetDedicatedVmHostId() != "" {
			b.faultDomains = b.faultDomains[:1]
		}
	}
	switch failure := b.plan.FailureDomain; {
	case failure == "":
	case slices.Contains(allFaultDomains, failure):
		if len(b.spec.GetFaultDomains()) > 0 && !slices.Contains(b.faultDomains, failure) {
			b.refuse("fault_domains", "leaves out the machine's failure domain, %s", failure)
		}
		b.faultDomains = []string{failure}
	case matchDomain(domains, failure) == "":
		b.bad.Add("spec.failure_domain", "%q is none of: %s", failure, strings.Join(slices.Concat(domains, allFaultDomains), ", "))
	case b.spec.GetAvailabilityDomain() != "" && chosen != matchDomain(domains, failure):
		b.refuse("availability_domain", "is not the machine's failure domain, %s", failure)
	default:
		chosen = matchDomain(domains, failure)
	}
	b.launch.AvailabilityDomain = &chosen
	b.launch.CapacityReservationId = optional(b.spec.GetCapacityReservationId())
	b.launch.DedicatedVmHostId = optional(b.spec.GetDedicatedVmHostId())
	b.launch.ComputeClusterId = optional(b.spec.GetComputeClusterId())
}

func (b *builder) setShape() {
	b.launch.Shape = new(b.spec.GetShape())
	size := b.spec.GetShapeConfig()
	b.launch.ShapeConfig = optional(core.LaunchInstanceShapeConfigDetails{
		Ocpus: optional(float32(size.GetOcpus())), MemoryInGBs: optional(float32(size.GetMemoryGb())), Nvmes: optional(int(size.GetNvmes())),
		BaselineOcpuUtilization: core.LaunchInstanceShapeConfigDetailsBaselineOcpuUtilizationEnum(size.GetBaselineOcpuUtilization()),
	})
}

func (b *builder) setNetwork() {
	b.launch.CreateVnicDetails = b.planVnic("vnic", b.spec.GetVnic()).details()
	if b.spec.GetVnic().GetNicIndex() != 0 {
		b.refuse("vnic.nic_index", "is only for a secondary VNIC")
	}
	for i, wanted := range b.spec.GetSecondaryVnics() {
		b.plan.Vnics = append(b.plan.Vnics, b.planVnic(fmt.Sprintf("secondary_vnics[%d]", i), wanted))
	}
}

func (b *builder) planVnic(field string, wanted *lathev1.OCIVnic) plannedVnic {
	if wanted.GetSubnet() == "" {
		b.refuse(field+".subnet", "is required")
		return plannedVnic{}
	}
	vnic := plannedVnic{
		Subnet: b.only(field+".subnet", subnetKind, wanted.GetSubnet()), PublicIP: wanted.GetPublicIp(), IPv6: wanted.GetIpv6(),
		SkipCheck: wanted.GetSkipSourceDestCheck(), DNSRecord: wanted.PrivateDnsRecord,
		HostnameLabel: wanted.GetHostnameLabel(), DisplayName: wanted.GetDisplayName(), NICIndex: int(wanted.GetNicIndex()),
	}
	for i, group := range wanted.GetNetworkSecurityGroups() {
		vnic.Groups = append(vnic.Groups, b.only(fmt.Sprintf("%s.network_security_groups[%d]", field, i), groupKind, group))
	}
	b.plan.PublicIP, b.plan.IPv6 = b.plan.PublicIP || vnic.PublicIP, b.plan.IPv6 || vnic.IPv6
	return vnic
}

func (b *builder) setMember() {
	wanted := b.spec.GetLoadBalancer()
	if wanted == nil || b.err != nil {
		return
	}
	state, err := b.balancer(wanted.GetId()).read(b.ctx)
	sets := slices.Sorted(maps.Keys(state.sets))
	set := wanted.GetBackendSet()
	if set == "" && len(sets) == 1 {
		set = sets[0]
	}
	switch {
	case isUnseen(err):
		b.refuse("load_balancer.id", "was not found, or the site may not read it")
	case err != nil:
		b.err = err
	case !slices.Contains(sets, set):
		b.refuse("load_balancer.backend_set", "must be one of: %s", strings.Join(sets, ", "))
	}
	b.plan.Member = member{
		Balancer: wanted.GetId(), Compartment: state.compartment, Subnet: value(b.launch.CreateVnicDetails.SubnetId),
		Set: set, Port: int(cmp.Or(wanted.GetPort(), defaultPort)),
	}
}

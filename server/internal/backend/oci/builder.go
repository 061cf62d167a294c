package oci

import (
	"context"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const specPath = "spec.oci."

var allFaultDomains = []string{"FAULT-DOMAIN-1", "FAULT-DOMAIN-2", "FAULT-DOMAIN-3"}

// launchFormat says which release's launch a builder makes. See repeatAsEarlierRelease.
type launchFormat int

const (
	currentFormat launchFormat = iota
	// secondFormat does not record the machine's cluster, and keeps no room for a power request.
	secondFormat
	// firstFormat also lacks the default size, the VNICs' tags and the default for the legacy metadata endpoints.
	firstFormat
)

// builder turns a request into LaunchInstanceDetails, and collects every invalid field. The same request gives the same
// details on every worker.
type builder struct {
	resolver
	req  backend.CreateRequest
	spec *lathev1.OCIMachine
	// trial is set by Validate, for which the cluster's resources need not exist yet.
	trial  bool
	format launchFormat

	layout layout
	image  string
	launch core.LaunchInstanceDetails
	plan   plan
	// staticAddresses are those that a VNIC has been given.
	staticAddresses []staticAddress
	// faultDomains are those to try, where "" leaves the choice to OCI.
	faultDomains []string
}

func (c *compartment) newBuilder(ctx context.Context, req backend.CreateRequest) *builder {
	return &builder{resolver: resolver{compartment: c, ctx: ctx, tenant: req.Marks.Tenant}, req: req}
}

// build fills in b.launch, or returns why it cannot.
func (b *builder) build() error {
	b.run()
	if b.err != nil {
		return b.err
	}
	return b.bad.Err(fault.InvalidSpec)
}

func (b *builder) run() {
	b.spec = b.req.Spec.GetOci()
	b.plan = plan{
		Compartment: b.id, FailureDomain: b.req.Spec.GetFailureDomain(),
		BareProviderID: b.spec.GetBareProviderId() || b.req.Cluster.GetInfrastructureKind() == "OCIManagedCluster",
	}
	if b.format == currentFormat {
		b.plan.Cluster = b.req.Cluster.GetName()
	}
	b.launch = core.LaunchInstanceDetails{CompartmentId: &b.id, DisplayName: &b.req.Marks.Name}
	for _, step := range []func(){b.place, b.setShape, b.setVolumes, b.checkVolumes, b.setNetwork, b.setMember, b.setOptions, b.setPlatform, b.setTags, b.tagVnics, b.setMetadata} {
		step()
	}
}

func (b *builder) refuse(field, format string, args ...any) {
	b.bad.Add(specPath+field, format, args...)
}

// matchDomain returns the availability domain whose full name or suffix, such as "AD-1", is name. It returns "" if
// there is none.
func matchDomain(domains []string, name string) string {
	for _, domain := range domains {
		whole := strings.ToUpper(domain)
		wanted := strings.ToUpper(name)
		if whole == wanted || strings.HasSuffix(whole, ":"+wanted) || strings.HasSuffix(whole, "-"+wanted) {
			return domain
		}
	}
	return ""
}

func (b *builder) place() {
	var domains []string
	domains, b.err = b.availabilityDomains(b.ctx)
	if len(domains) == 0 {
		if b.err == nil {
			b.err = fault.New(fault.SiteMisconfigured, "OCI lists no availability domain")
		}
		return
	}
	domains = slices.Sorted(slices.Values(domains))
	chosen := domains[int(crc32.ChecksumIEEE([]byte(b.req.Marks.Name)))%len(domains)]
	if wanted := b.spec.GetAvailabilityDomain(); wanted != "" {
		chosen = matchDomain(domains, wanted)
		if chosen == "" {
			b.refuse("availability_domain", "%q is none of: %s", wanted, strings.Join(domains, ", "))
		}
	}
	b.faultDomains = b.spec.GetFaultDomains()
	if len(b.faultDomains) == 0 {
		b.faultDomains = append([]string{""}, allFaultDomains...)
		if b.spec.GetDedicatedVmHostId() != "" {
			b.faultDomains = b.faultDomains[:1]
		}
	}
	failure := b.plan.FailureDomain
	// cluster-api-provider-oci names failure domains by number. In a region with one availability domain, the numbers
	// mean fault domains.
	if len(domains) == 1 && slices.Contains(allFaultDomains, "FAULT-DOMAIN-"+failure) {
		failure = "FAULT-DOMAIN-" + failure
	}
	switch {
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

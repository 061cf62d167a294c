package oci

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

var (
	compartmentTopic = backend.Topic{Name: "compartment", Advice: "Correct the compartment's OCID, or give the site's user a policy in it."}
	imageTopic       = backend.Topic{Name: "image", Advice: "Name one image; `oci compute image list` lists them."}
	shapeTopic       = backend.Topic{Name: "shape", Advice: "Pick a shape and size that `oci compute shape list` has for the image and the domain."}
	domainTopic      = backend.Topic{Name: "failure-domains", Advice: "Name one of the region's domains."}
	subnetTopic      = backend.Topic{Name: "networks", Advice: "Name a subnet and security groups of one VCN, by OCID if names repeat."}
	balancerTopic    = backend.Topic{Name: "endpoint", Advice: "Have Lathe make the load balancer, or name an existing one and its backend set."}
	existingTopic    = backend.Topic{Name: "existing-cluster", Advice: "Put back what cannot change, or pick another name."}
	limitTopic       = backend.Topic{Name: "tags-and-metadata", Advice: "Shorten them, and leave Lathe's own keys out."}

	topics = backend.Topics{
		"image": imageTopic, "shape": shapeTopic, "shape_config": shapeTopic,
		"failure_domain": domainTopic, "availability_domain": domainTopic, "fault_domains": domainTopic,
		"vnic": subnetTopic, "secondary_vnics": subnetTopic, "subnets": subnetTopic, "cidr": subnetTopic, "load_balancer": balancerTopic,
		"freeform_tags": limitTopic, "defined_tags": limitTopic, "metadata": limitTopic, "extended_metadata": limitTopic,
	}
)

// roomForData is about what kubeadm's data for a control-plane machine takes, gzipped and as base64.
const roomForData = 16000

func (s *site) Validate(ctx context.Context, v *backend.Validation) error {
	c := s.compartment(v.Scope)
	c.forgetNames()
	v.Ran(compartmentTopic)
	err := errorOf(call(ctx, c.client, c.compute.ListInstances, core.ListInstancesRequest{CompartmentId: &c.id, Limit: new(1)}))
	if isUnseen(err) {
		v.Fail(compartmentTopic, "site.compartment_id", "%s was not found, or the site may not list its instances", c.id)
		return nil
	}
	if err != nil {
		return err
	}
	if v.Cluster != nil {
		v.Ran(subnetTopic, balancerTopic)
		r := &resolver{compartment: c, ctx: ctx, tenant: v.Owner.Tenant}
		wanted := r.layOut(v.Cluster)
		if r.err != nil {
			return r.err
		}
		v.Refuse(topics, nil, r.bad)
		if len(r.bad) == 0 {
			if err := s.checkExisting(ctx, v, wanted); err != nil {
				return err
			}
		}
	}
	for _, group := range v.Groups {
		v.Ran(imageTopic, shapeTopic, domainTopic, subnetTopic, limitTopic)
		b := &builder{resolver: resolver{compartment: c, ctx: ctx, tenant: v.Owner.Tenant}, req: group.CreateRequest, trial: true}
		b.run()
		b.checkVnics()
		b.checkShape(group.Capacity)
		if b.err != nil {
			return b.err
		}
		v.Refuse(topics, group, b.bad)
		if room := maxMetadata - sizeAsJSON(b.launch.Metadata) - sizeAsJSON(b.launch.ExtendedMetadata); room > 0 && room < roomForData {
			v.Warn(limitTopic, group.Path(specPath+"metadata"), "leaves only %d of OCI's %d bytes for the bootstrap data", room, maxMetadata)
		}
	}
	return nil
}

// checkExisting compares the spec with what has been made under the cluster's name.
func (s *site) checkExisting(ctx context.Context, v *backend.Validation, wanted layout) error {
	v.Ran(existingTopic)
	switch f, err := s.readClusterRoots(ctx, v.Key); {
	case isUnseen(err):
		v.Fail(compartmentTopic, "site.compartment_id", "a cluster needs the right to list VCNs and both kinds of load balancer: %v", err)
	case err != nil || len(f.parts) == 0:
		return err
	case !v.Owner.Owns(f.parts[0].marks()):
		v.Fail(existingTopic, "ref.name", "cluster %q has another owner or tenant", v.Name)
	case f.mismatch(wanted) != "":
		v.Fail(existingTopic, "cluster", "%s", f.mismatch(wanted))
	}
	return nil
}

func (b *builder) checkVnics() {
	check := func(path string, wanted *lathev1.OCIVnic, at placement) {
		switch subnet := b.inspect(path, at); {
		case subnet.Id == nil:
		case wanted.GetPublicIp() && value(subnet.ProhibitPublicIpOnVnic):
			b.bad.Add(path+".public_ip", "subnet %s is private", value(subnet.DisplayName))
		case wanted.GetIpv6() && subnet.Ipv6CidrBlock == nil && len(subnet.Ipv6CidrBlocks) == 0:
			b.bad.Add(path+".ipv6", "subnet %s has no IPv6", value(subnet.DisplayName))
		}
	}
	// The cluster's groups come first, and have been checked with the cluster.
	primary := b.launch.CreateVnicDetails
	own := len(b.spec.GetVnic().GetNetworkSecurityGroups())
	check(specPath+"vnic", b.spec.GetVnic(), placement{value(primary.SubnetId), primary.NsgIds[len(primary.NsgIds)-own:]})
	for i, planned := range b.plan.Vnics {
		check(secondaryPath(i), b.spec.GetSecondaryVnics()[i], placement{planned.Subnet, planned.Groups})
	}
}

// offered returns the spec's shape if OCI lists it. The image and the domain may be empty.
func (b *builder) offered(image, domain string) (shape core.Shape, err error) {
	shapes, err := list[core.Shape](b.ctx, b.client, b.compute.ListShapes,
		core.ListShapesRequest{CompartmentId: &b.id, ImageId: optional(image), AvailabilityDomain: optional(domain)})
	if i := slices.IndexFunc(shapes, func(one core.Shape) bool { return value(one.Shape) == b.spec.GetShape() }); i >= 0 {
		shape = shapes[i]
	}
	return shape, err
}

func (b *builder) checkShape(capacity *lathev1.Capacity) {
	if b.err != nil {
		return
	}
	if b.image != "" {
		_, err := call(b.ctx, b.client, b.compute.GetImage, core.GetImageRequest{ImageId: &b.image})
		found := b.seen(specPath+"image", err)
		if !found {
			b.image = ""
		}
	}
	shape, err := b.offered("", "")
	b.err = cmp.Or(b.err, err)
	if shape.Shape == nil {
		b.refuse("shape", "%q is not offered in the compartment", b.spec.GetShape())
		return
	}
	b.measure(shape, capacity)
	lacks := func(image, domain string) bool {
		shape, err := b.offered(image, domain)
		b.err = cmp.Or(b.err, err)
		return shape.Shape == nil
	}
	if b.image != "" {
		incompatible := lacks(b.image, "")
		if incompatible {
			b.refuse("shape", "%s cannot run image %q", b.spec.GetShape(), b.spec.GetImage())
		}
	}
	// A machine that is pinned to no availability domain may land in any.
	domains := []string{value(b.launch.AvailabilityDomain)}
	if b.spec.GetAvailabilityDomain() == "" && (b.plan.FailureDomain == "" || slices.Contains(allFaultDomains, b.plan.FailureDomain)) {
		domains, err = b.availabilityDomains(b.ctx)
		b.err = cmp.Or(b.err, err)
	}
	var without []string
	for _, domain := range domains {
		missing := lacks("", domain)
		if missing {
			without = append(without, domain)
		}
	}
	if len(without) > 0 {
		b.refuse("shape", "%s is not offered in %s, where the machines can land", b.spec.GetShape(), strings.Join(without, ", "))
	}
}

// An OCPU is two of the guest's CPUs, except on the first Ampere shapes.
var (
	armShape       = regexp.MustCompile(`\.A[0-9]+\.`)
	singleThreaded = regexp.MustCompile(`\.A1\.`)
)

func (b *builder) measure(shape core.Shape, capacity *lathev1.Capacity) {
	size := b.spec.GetShapeConfig()
	name := value(shape.Shape)
	ocpus := cmp.Or(float32(size.GetOcpus()), value(shape.Ocpus))
	memory := value(shape.MemoryInGBs)
	cores := shape.OcpuOptions
	limits := shape.MemoryOptions
	if cores != nil && limits != nil {
		memory = cmp.Or(float32(size.GetMemoryGb()), ocpus*value(limits.DefaultPerOcpuInGBs))
		least := max(value(limits.MinInGBs), ocpus*value(limits.MinPerOcpuInGBs))
		most := min(value(limits.MaxInGBs), ocpus*value(limits.MaxPerOcpuInGBs))
		if ocpus < value(cores.Min) || ocpus > value(cores.Max) {
			b.refuse("shape_config.ocpus", "must be from %g to %g on %s", value(cores.Min), value(cores.Max), name)
		} else if size.GetMemoryGb() != 0 && most > 0 && (memory < least || memory > most) {
			b.refuse("shape_config.memory_gb", "must be from %g to %g with %g OCPUs", least, most, ocpus)
		}
	} else if size.GetOcpus() != 0 || size.GetMemoryGb() != 0 {
		b.refuse("shape_config", "%s has a fixed size", name)
	}
	threads := cmp.Or(b.spec.GetPlatformConfig(), &lathev1.OCIPlatformConfig{}).SymmetricMultiThreading
	if !singleThreaded.MatchString(name) && (threads == nil || *threads) {
		ocpus *= 2
	}
	capacity.Cpus = int32(ocpus)
	capacity.MemoryMib = int32(memory * 1024)
	capacity.Architecture = "amd64"
	capacity.Gpus = int32(value(shape.Gpus))
	if armShape.MatchString(name) && !strings.Contains(name, ".GPU") {
		capacity.Architecture = "arm64"
	}
}

package oci

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/internal/addresses"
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
	identityTopic    = backend.Topic{Name: "identity", Advice: "Give all workers one API key or workload identity, or run them on one node."}
	hostnameTopic    = backend.Topic{Name: "host-names", Advice: "Leave hostnameLabel out of a spec for several machines."}
	addressTopic     = backend.Topic{Name: addresses.Check, Advice: "Give each VNIC a free address of its subnet, with the subnet's prefix length."}
	limitTopic       = backend.Topic{Name: "tags-and-metadata", Advice: "Shorten them, and leave Lathe's own keys out."}

	serviceSubnetTopic = backend.Topic{Name: "service-subnet", Advice: "Give it a free range of the VCN that Lathe makes, or disable it."}
	layoutTopic        = backend.Topic{Name: "network-layout", Advice: "Correct the subnets and security groups that Lathe is to make."}

	topics = backend.Topics{
		"image": imageTopic, "shape": shapeTopic, "shape_config": shapeTopic,
		"failure_domain": domainTopic, "availability_domain": domainTopic, "fault_domains": domainTopic,
		"vnic": subnetTopic, "secondary_vnics": subnetTopic, "subnets": subnetTopic, "cidr": subnetTopic, "load_balancer": balancerTopic,
		"service_subnet": serviceSubnetTopic, "network": layoutTopic, "security_groups": layoutTopic, "static_addresses": addressTopic,
		"freeform_tags": limitTopic, "defined_tags": limitTopic, "metadata": limitTopic, "extended_metadata": limitTopic,
	}
)

const notOffered = "%q is not offered in the compartment"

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
	if s.hasIdentityPerNode {
		v.Ran(identityTopic)
		v.Warn(identityTopic, "site.auth", "workers on different nodes are different instance principals, and Oracle does not say "+
			"whether those share retry tokens; if they do not, two workers can each launch an instance for one machine")
	}
	if v.Cluster != nil {
		v.Ran(subnetTopic, balancerTopic)
		r := &resolver{compartment: c, ctx: ctx, tenant: v.Owner.Tenant}
		wanted := r.layOut(v.Cluster)
		if r.err != nil {
			return r.err
		}
		v.Refuse(topics, nil, r.bad)
		for _, path := range r.preserving {
			warnOfPreservedSources(v, path)
		}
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
		warnOfSharedHostnames(v, group)
		if err := b.warnOfTakenAddresses(v, group); err != nil {
			return err
		}
		if group.Marks.Role == backend.ControlPlane {
			for _, path := range b.preserving {
				warnOfPreservedSources(v, group.Path(path))
			}
		}
		if room := maxMetadata - sizeAsJSON(b.launch.Metadata) - sizeAsJSON(b.launch.ExtendedMetadata); room > 0 && room < roomForData {
			v.Warn(limitTopic, group.Path(specPath+"metadata"), "leaves only %d of OCI's %d bytes for the bootstrap data", room, maxMetadata)
		}
	}
	return nil
}

// warnOfSharedHostnames warns of labels that several machines would have. OCI accepts their launches, and fails them later.
func warnOfSharedHostnames(v *backend.Validation, group *backend.Group) {
	check := func(path string, vnic *lathev1.OCIVnic) {
		if group.Count > 1 && vnic.GetHostnameLabel() != "" {
			v.Ran(hostnameTopic)
			v.Warn(hostnameTopic, group.Path(path+".hostname_label"),
				"must be unique in its subnet, so only one of the %d machines can get this VNIC", group.Count)
		}
	}
	check(specPath+"vnic", group.Spec.GetOci().GetVnic())
	for i, vnic := range group.Spec.GetOci().GetSecondaryVnics() {
		check(secondaryPath(i), vnic)
	}
}

func warnOfPreservedSources(v *backend.Validation, path string) {
	v.Ran(balancerTopic)
	v.Warn(balancerTopic, path, "its backend set preserves source addresses, so a control-plane machine may not reach itself through it; "+
		"turn that off in OCI")
}

// checkExisting compares the spec with what has been made under the cluster's name.
func (s *site) checkExisting(ctx context.Context, v *backend.Validation, wanted layout) error {
	v.Ran(existingTopic)
	switch f, err := s.readCluster(ctx, v.Key); {
	case isUnseen(err):
		v.Fail(compartmentTopic, "site.compartment_id", "a cluster needs the right to list VCNs and both kinds of load balancer: %v", err)
	case len(wanted.groups) > 0 && f.groupsErr != nil:
		v.Fail(compartmentTopic, clusterPath+"security_groups", "need the right to manage network security groups: %v", f.groupsErr)
	case err != nil || len(f.parts) == 0:
		return err
	case !v.Owner.Owns(f.parts[0].marks()):
		v.Fail(existingTopic, "ref.name", "cluster %q has another owner or tenant", v.Name)
	case f.mismatch(wanted) != "":
		v.Fail(existingTopic, "cluster", "%s", f.mismatch(wanted))
	default:
		_, bad := f.adapt(wanted)
		v.Refuse(topics, nil, bad)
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
		case wanted.GetHostnameLabel() != "" && value(subnet.DnsLabel) == "":
			b.bad.Add(path+".hostname_label", "subnet %s has no DNS label, so its VNICs can have none", value(subnet.DisplayName))
		case subnet.AvailabilityDomain != nil && !slices.Equal(b.possibleDomains(), []string{*subnet.AvailabilityDomain}):
			b.bad.Add(path+".subnet", "subnet %s is only in %s, so the machines must be kept there with availability_domain",
				value(subnet.DisplayName), *subnet.AvailabilityDomain)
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

// possibleDomains returns the availability domains in which a machine of the spec can land. Unless the spec pins it, that
// is any.
func (b *builder) possibleDomains() []string {
	hasOwnDomain := b.plan.FailureDomain != "" && !slices.Contains(allFaultDomains, b.plan.FailureDomain)
	if b.spec.GetAvailabilityDomain() != "" || hasOwnDomain {
		return []string{value(b.launch.AvailabilityDomain)}
	}
	domains, err := b.availabilityDomains(b.ctx)
	b.err = cmp.Or(b.err, err)
	return domains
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
		b.refuse("shape", notOffered, b.spec.GetShape())
		return
	}
	b.checkSize(shape)
	b.checkVnicCount(shape)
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
	var without []string
	for _, domain := range b.possibleDomains() {
		missing := lacks("", domain)
		if missing {
			without = append(without, domain)
		}
	}
	if len(without) > 0 {
		b.refuse("shape", "%s is not offered in %s, where the machines can land", b.spec.GetShape(), strings.Join(without, ", "))
	}
}

package oci

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
)

func (c *Cloud) routeAttachments() {
	c.route("AttachVnic", "POST "+coreAPI+"vnicAttachments", c.once(c.attachVnic))
	c.route("ListVnicAttachments", "GET "+coreAPI+"vnicAttachments", c.listing("vnicAttachments", "compartmentId", "instanceId", "vnicId"))
	c.route("ListPrivateIps", "GET "+coreAPI+"privateIps", c.listing("privateIps", "subnetId", "ipAddress"))
	c.route("ListIpv6s", "GET "+coreAPI+"ipv6", c.listing("ipv6s", "subnetId"))
	c.route("ListPublicIps", "GET "+coreAPI+"publicIps", c.listing("publicIps", "compartmentId", "scope", "availabilityDomain"))
	c.route("GetPublicIp", "GET "+coreAPI+"publicIps/{id}", c.reading("publicIps"))
	c.route("ListVolumeAttachments", "GET "+coreAPI+"volumeAttachments", c.listing("volumeAttachments", "compartmentId", "instanceId", "volumeId"))
	c.route("GetVolume", "GET "+coreAPI+"volumes/{id}", c.reading("volumes"))
	c.route("UpdateVolume", "PUT "+coreAPI+"volumes/{id}", c.on("volumes", updateVolume))
	c.route("DeleteVolume", "DELETE "+coreAPI+"volumes/{id}", c.on("volumes", func(_ *request, volume *resource) *answer {
		if slices.ContainsFunc(c.where("volumeAttachments", "volumeId", volume.id()), (*resource).live) {
			return conflict("Volume %s is attached.", volume.id())
		}
		volume.set("lifecycleState", "TERMINATING")
		c.after(c.options.WorkTime, func() { volume.set("lifecycleState", "TERMINATED") })
		return &answer{status: http.StatusNoContent}
	}))
}

func (c *Cloud) checkVnic(vnic Doc) *answer {
	subnet, refusal := c.related("subnets", vnic.Text("subnetId"))
	if refusal != nil {
		return refusal
	}
	for _, id := range vnic.Texts("nsgIds") {
		if group, refusal := c.related("networkSecurityGroups", id); refusal != nil {
			return refusal
		} else if group.Text("vcnId") != subnet.Text("vcnId") {
			return invalid("Network security group %s is in another VCN.", id)
		}
	}
	label := vnic.Text("hostnameLabel")
	switch {
	case vnic.Text("assignPublicIp") == "true" && subnet.Text("prohibitPublicIpOnVnic") == "true":
		return invalid("Public IP addresses are prohibited in subnet %s.", subnet.id())
	case vnic.Text("assignIpv6Ip") == "true" && subnet.Text("ipv6CidrBlock") == "":
		return invalid("Subnet %s has no IPv6.", subnet.id())
	// SDK core/create_vnic_details.go.
	case label != "" && vnic.Text("assignPrivateDnsRecord") == "false":
		return invalid("Hostname %s is provided when AssignPrivateDnsRecord is false", label)
	// oracle/terraform-provider-oci#460.
	case label != "" && subnet.Text("dnsLabel") == "":
		return invalid("Invalid VNIC creation parameters.")
	}
	return checkChosenAddresses(vnic, subnet)
}

// clash says what of a VNIC is taken in its subnet, or returns "".
func (c *Cloud) clash(vnic Doc) string { return cmp.Or(c.hostnameClash(vnic), c.addressClash(vnic)) }

// hostnameClash says so if a VNIC's host name is taken in its subnet, and otherwise returns "".
func (c *Cloud) hostnameClash(vnic Doc) string {
	label, subnet := vnic.Text("hostnameLabel"), vnic.Text("subnetId")
	hasLabel := func(ip *resource) bool { return ip.Text("hostnameLabel") == label }
	if label == "" || !slices.ContainsFunc(c.where("privateIps", "subnetId", subnet), hasLabel) {
		return ""
	}
	return fmt.Sprintf("Hostname %s is already used in subnet %s", label, subnet)
}

func (c *Cloud) attachVnic(r *request) (*resource, *answer) {
	vnic := r.body.At("createVnicDetails")
	instance, refusal := c.related("instances", r.body.Text("instanceId"))
	switch {
	case refusal != nil:
		return nil, refusal
	case instance.state() != "RUNNING":
		return nil, refuse(http.StatusConflict, "IncorrectState", "The instance is %s.", instance.state())
	}
	if refusal := c.checkVnic(vnic); refusal != nil {
		return nil, refusal
	}
	if clash := c.clash(vnic); clash != "" {
		return nil, invalid("%s.", clash)
	}
	attached := slices.DeleteFunc(c.where("vnicAttachments", "instanceId", instance.id()), func(a *resource) bool { return !a.live() })
	if len(attached) >= c.vnicLimit(instance) {
		return nil, invalid("Instance %s has as many VNICs as its shape allows.", instance.id())
	}
	attachment, failure := c.beginAttachment(instance, vnic, r.body.pick("displayName", "nicIndex")), c.takeLateFailure("AttachVnic", instance.Doc)
	c.after(c.options.WorkTime, func() {
		if failure == "" && attachment.live() && c.addressClash(vnic) == "" {
			c.finishAttachment(attachment, vnic)
		} else {
			attachment.set("lifecycleState", "DETACHED")
		}
	})
	return attachment, attachment.answer()
}

// beginAttachment makes a VNIC attachment that has no VNIC yet.
func (c *Cloud) beginAttachment(instance *resource, vnic, doc Doc) *resource {
	doc["instanceId"], doc["subnetId"] = instance.id(), vnic["subnetId"]
	doc["compartmentId"], doc["availabilityDomain"] = instance.Text("compartmentId"), instance.Text("availabilityDomain")
	return c.add("vnicAttachments", "ATTACHING", doc)
}

// freeAddress returns a subnet's lowest free address, so an address is used again as soon as it is free.
func (c *Cloud) freeAddress(subnet *resource) string {
	taken := map[string]bool{}
	for _, ip := range c.where("privateIps", "subnetId", subnet.id()) {
		taken[ip.Text("ipAddress")] = true
	}
	address := netip.MustParsePrefix(subnet.Text("cidrBlock")).Addr().Next().Next()
	for taken[address.String()] {
		address = address.Next()
	}
	return address.String()
}

func (c *Cloud) publicAddress() string {
	c.addresses++
	return fmt.Sprintf("203.0.113.%d", c.addresses%254+1)
}

func (c *Cloud) finishAttachment(attachment *resource, vnic Doc) {
	subnet, id := c.byID[vnic.Text("subnetId")], newID("vnic")
	attachment.set("vnicId", id)
	attachment.set("nsgIds", vnic["nsgIds"])
	attachment.set("lifecycleState", "ATTACHED")
	private := c.add("privateIps", "", Doc{
		"vnicId": id, "subnetId": subnet.id(), "compartmentId": subnet.Text("compartmentId"), "isPrimary": true,
		"ipAddress": cmp.Or(vnic.Text("privateIp"), c.freeAddress(subnet)), "hostnameLabel": vnic["hostnameLabel"],
	})
	// Left out, it means yes.
	if vnic.Text("assignPublicIp") != "false" && subnet.Text("prohibitPublicIpOnVnic") != "true" {
		c.add("publicIps", "ASSIGNED", Doc{
			"vnicId": id, "assignedEntityId": private.id(), "compartmentId": subnet.Text("compartmentId"), "ipAddress": c.publicAddress(),
			"scope": "AVAILABILITY_DOMAIN", "lifetime": "EPHEMERAL", "availabilityDomain": attachment.Text("availabilityDomain"),
		})
	}
	if vnic.Text("assignIpv6Ip") == "true" {
		c.add("ipv6s", "AVAILABLE", Doc{"vnicId": id, "subnetId": subnet.id(), "ipAddress": c.ipv6For(vnic)})
	}
}

func (c *Cloud) attachVolumes(instance *resource, wanted []Doc) {
	for _, one := range wanted {
		attachment := one.pick("displayName", "volumeId")
		attachment["attachmentType"], attachment["instanceId"], attachment["compartmentId"] = one["type"], instance.id(), instance.Text("compartmentId")
		if details := one.At("launchCreateVolumeDetails"); details != nil {
			volume := details.pick("displayName", "sizeInGBs")
			volume["compartmentId"] = instance.Text("compartmentId")
			attachment["volumeId"] = c.add("volumes", "AVAILABLE", volume).id()
			attachment["isVolumeCreatedDuringLaunch"] = true
		}
		c.add("volumeAttachments", "ATTACHED", attachment)
	}
}

func (c *Cloud) detachAll(instance *resource, keepVolumes bool) {
	for _, attachment := range c.where("vnicAttachments", "instanceId", instance.id()) {
		attachment.set("lifecycleState", "DETACHED")
		for _, kind := range []string{"privateIps", "publicIps", "ipv6s"} {
			for _, address := range c.where(kind, "vnicId", attachment.Text("vnicId")) {
				c.forget(address)
			}
		}
	}
	for _, attachment := range c.where("volumeAttachments", "instanceId", instance.id()) {
		attachment.set("lifecycleState", "DETACHED")
		if !keepVolumes && attachment.Text("isVolumeCreatedDuringLaunch") == "true" {
			c.byID[attachment.Text("volumeId")].set("lifecycleState", "TERMINATED")
		}
	}
}

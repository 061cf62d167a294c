package oci

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	coreAPI     = "/20160918/"
	maxMetadata = 32000
)

func (c *Cloud) routeCompute() {
	c.route("LaunchInstance", "POST "+coreAPI+"instances", c.once(c.launch))
	c.route("ListInstances", "GET "+coreAPI+"instances", c.listing("instances", "compartmentId", "displayName"))
	c.route("GetInstance", "GET "+coreAPI+"instances/{id}", c.reading("instances"))
	c.route("UpdateInstance", "PUT "+coreAPI+"instances/{id}", c.on("instances", c.updateInstance))
	c.route("InstanceAction", "POST "+coreAPI+"instances/{id}", c.once(c.instanceAction))
	c.route("TerminateInstance", "DELETE "+coreAPI+"instances/{id}", c.on("instances", func(r *request, instance *resource) *answer {
		if c.options.NoTerminationDuringLaunch && instance.state() == "PROVISIONING" {
			return beingModified(instance)
		}
		query := r.URL.Query()
		c.terminate(instance, query.Get("preserveBootVolume") == "true", query.Get("preserveDataVolumesCreatedAtLaunch") != "false")
		return &answer{status: http.StatusNoContent}
	}))
	c.route("ListImages", "GET "+coreAPI+"images", c.listing("images", "compartmentId", "displayName", "lifecycleState"))
	c.route("GetImage", "GET "+coreAPI+"images/{id}", c.reading("images"))
	c.route("ListShapes", "GET "+coreAPI+"shapes", c.listShapes)
	c.route("ListWorkRequests", "GET "+coreAPI+"workRequests", c.listing("workRequests", "compartmentId", "resourceId"))
	c.route("ListWorkRequestErrors", "GET "+coreAPI+"workRequests/{id}/errors", c.on("workRequests", c.listErrors))
	c.route("ListAvailabilityDomains", "GET "+coreAPI+"availabilityDomains", func(r *request) *answer {
		if !c.hasCompartment(r.URL.Query().Get("compartmentId")) {
			return unseen()
		}
		var domains []Doc
		for _, name := range c.Domains() {
			domains = append(domains, Doc{"name": name})
		}
		return &answer{status: http.StatusOK, body: domains}
	})
	c.routeAttachments()
	c.routeVolumes()
	c.routeConsole()
}

// Domains returns the region's availability domains.
func (c *Cloud) Domains() []string {
	domains := []string{"Uocm:PHX-AD-1", "Uocm:PHX-AD-2", "Uocm:PHX-AD-3"}
	if c.options.OneDomain {
		return domains[:1]
	}
	return domains
}

func (c *Cloud) listErrors(r *request, work *resource) *answer {
	return c.page(r, work.Items("errors"))
}

func (c *Cloud) checkLaunch(body Doc) *answer {
	if refusal := c.require(body, "availabilityDomain", "compartmentId", "shape", "sourceDetails", "createVnicDetails"); refusal != nil {
		return refusal
	}
	image, refusal := c.related("images", body.At("sourceDetails").Text("imageId"))
	if refusal != nil {
		return refusal
	}
	domain, metadata := body.Text("availabilityDomain"), body.At("metadata")
	size := metadata.size() + body.At("extendedMetadata").size()
	boot, sizeErr := strconv.Atoi(body.At("sourceDetails").Text("bootVolumeSizeInGBs"))
	_, dataErr := base64.StdEncoding.DecodeString(metadata.Text("user_data"))
	shapes := c.shapes(domain, image)
	offered := slices.IndexFunc(shapes, func(shape Doc) bool { return shape["shape"] == body["shape"] })
	// They are on unless the launch says otherwise (SDK core/instance_options.go).
	hasLegacyEndpoints := body.At("instanceOptions").Text("areLegacyImdsEndpointsDisabled") != "true"
	switch {
	case !slices.Contains(c.Domains(), domain):
		return invalid("Invalid availability domain %s.", domain)
	case offered < 0:
		return invalid("Shape %s is not valid for image %s.", body["shape"], image.id())
	case c.options.RefusesLegacyMetadata && hasLegacyEndpoints:
		return invalid("This tenancy does not allow the legacy metadata endpoints.")
	case size > maxMetadata:
		return tooMuchMetadata(size)
	case dataErr != nil:
		return invalid("user_data must be base64.")
	case sizeErr == nil && (boot < 50 || boot > 32768):
		return invalid("The boot volume must be from 50 to 32768 GB.")
	}
	if refusal := checkSize(shapes[offered], body.At("shapeConfig")); refusal != nil {
		return refusal
	}
	if slices.Contains(c.full, cmp.Or(body.Text("faultDomain"), "FAULT-DOMAIN-1")) {
		return outOfCapacity()
	}
	vnic := body.At("createVnicDetails")
	if refusal := c.checkVnic(vnic); refusal != nil {
		return refusal
	}
	if clash := c.addressClash(vnic); clash != "" && c.options.TakenAddressFailsEarly {
		return invalid("%s.", clash)
	}
	return nil
}

func outOfCapacity() *answer {
	return refuse(http.StatusInternalServerError, "InternalError", "Out of host capacity.")
}

func (c *Cloud) launch(r *request) (*resource, *answer) {
	if refusal := c.checkLaunch(r.body); refusal != nil {
		return nil, refusal
	}
	instance := c.startInstance(r.body, c.takeLateFailure("LaunchInstance", r.body))
	return instance, instance.answer()
}

// startInstance begins a launch. If failure is not "", the launch ends with that error.
func (c *Cloud) startInstance(body Doc, failure string) *resource {
	doc := body.pick("availabilityDomain", "compartmentId", "displayName", "shape", "metadata", "extendedMetadata", "freeformTags",
		"definedTags", "platformConfig", "preemptibleInstanceConfig")
	doc["shapeConfig"] = c.sizeOf(body)
	doc["region"], doc["faultDomain"] = "phx", cmp.Or(body.Text("faultDomain"), "FAULT-DOMAIN-1")
	// A tenancy's tag defaults.
	definedTags := Doc{"Oracle-Tags": Doc{"CreatedBy": "lathe"}}
	maps.Copy(definedTags, doc.At("definedTags"))
	doc["definedTags"] = definedTags
	instance := c.add("instances", "PROVISIONING", doc)
	instance.unlisted = c.listsLag
	work := c.add("workRequests", "", Doc{
		"operationType": "LaunchInstance", "status": "IN_PROGRESS", "compartmentId": doc["compartmentId"], "resourceId": instance.id(), "timeAccepted": c.now(),
	})
	primary := c.beginAttachment(instance, body.At("createVnicDetails"), Doc{})
	// OCI accepts a launch into another domain's subnet, and then fails it
	// (oracle-terraform-modules/terraform-oci-compute-instance#49).
	subnetDomain := c.byID[primary.Text("subnetId")].Text("availabilityDomain")
	if subnetDomain != "" && subnetDomain != instance.Text("availabilityDomain") {
		failure = "The VNIC's availability domain does not match the subnet's."
	}
	bootTime := c.options.bootTime(instance.Text("displayName"))
	hasFailed := false
	c.agenda = append(c.agenda, appointment{time.Now().Add(bootTime), func() bool {
		// OCI finds a host name taken only after it has accepted the launch (oracle/terraform-provider-oci#1348).
		// The same goes for an address, unless TakenAddressFailsEarly has refused it.
		if clash := c.clash(body.At("createVnicDetails")); clash != "" && failure == "" && !c.launchesHeld {
			failure = "A problem occurred while preparing the instance's VNIC.  (" + clash + ")"
		}
		switch {
		case instance.state() != "PROVISIONING" && !hasFailed:
			work.set("status", "CANCELED")
		case c.launchesHeld:
			return false
		case failure != "":
			hasFailed = true
			c.terminate(instance, false, false)
			if c.failureReportsHeld {
				return false
			}
			work.set("status", "FAILED")
			work.set("errors", []any{Doc{"code": "InternalError", "message": failure, "timestamp": c.now()}})
		default:
			work.set("status", "SUCCEEDED")
			c.finishAttachment(primary, body.At("createVnicDetails"))
			c.addBootVolume(instance)
			c.attachVolumes(instance, body.Items("launchVolumeAttachments"))
			c.addRealGuest(instance, primary, body)
			c.powerOn(instance)
			if c.options.OnBoot != nil {
				c.options.OnBoot(hostname(body), instance.id())
			}
		}
		work.set("timeFinished", c.now())
		return true
	}})
	// A guest comes up whether or not anyone asks.
	time.AfterFunc(bootTime, func() { c.locked(func() {}) })
	return instance
}

// hostname returns what a launch's guest calls itself. cloud-init takes the metadata's hostname, and not its displayName
// (cloudinit/sources/DataSourceOracle.py), and a VNIC's hostnameLabel is its host name (SDK core/create_vnic_details.go).
func hostname(launch Doc) string {
	return cmp.Or(launch.At("createVnicDetails").Text("hostnameLabel"), launch.Text("displayName"))
}

// beingModified is what a busy instance answers (oracle/terraform-provider-oci#1282).
func beingModified(instance *resource) *answer {
	return conflict("instance %s is currently being modified, try again later", instance.id())
}

func (c *Cloud) updateInstance(r *request, instance *resource) *answer {
	if state := instance.state(); state != "RUNNING" && state != "STOPPED" && !c.options.UpdatesInAnyState {
		return beingModified(instance)
	}
	if refusal := checkTags(r.body); refusal != nil {
		return refusal
	}
	if refusal := checkMetadataUpdate(instance, r.body.At("metadata")); refusal != nil {
		return refusal
	}
	for key, value := range r.body.pick("freeformTags", "definedTags", "metadata", "displayName") {
		instance.set(key, value)
	}
	return instance.answer()
}

// checkMetadataUpdate has the rules in the SDK's core/update_instance_details.go. metadata is nil if it is to stay.
func checkMetadataUpdate(instance *resource, metadata Doc) *answer {
	if metadata == nil {
		return nil
	}
	for _, key := range []string{"user_data", "ssh_authorized_keys"} {
		if metadata[key] != instance.At("metadata")[key] {
			return invalid("%s cannot be changed after launch.", key)
		}
	}
	if size := metadata.size() + instance.At("extendedMetadata").size(); size > maxMetadata {
		return tooMuchMetadata(size)
	}
	return nil
}

func tooMuchMetadata(size int) *answer {
	return invalid("Metadata size is %d bytes and cannot be larger than %d bytes", size, maxMetadata)
}

// terminate ends an instance. As on OCI, lists still show it afterwards.
func (c *Cloud) terminate(instance *resource, keepBootVolume, keepVolumes bool) {
	if !instance.live() || instance.state() == "TERMINATING" {
		return
	}
	instance.set("lifecycleState", "TERMINATING")
	c.after(c.options.WorkTime, func() {
		instance.set("lifecycleState", "TERMINATED")
		c.deleteRealGuest(instance)
		c.detachAll(instance, keepVolumes)
		c.detachBootVolume(instance, keepBootVolume)
	})
}

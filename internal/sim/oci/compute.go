package oci

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const coreAPI = "/20160918/"

func (c *Cloud) routeCompute() {
	c.route("LaunchInstance", "POST "+coreAPI+"instances", c.once(c.launch))
	c.route("ListInstances", "GET "+coreAPI+"instances", c.listing("instances", "compartmentId", "displayName"))
	c.route("GetInstance", "GET "+coreAPI+"instances/{id}", c.reading("instances"))
	c.route("UpdateInstance", "PUT "+coreAPI+"instances/{id}", c.on("instances", c.updateInstance))
	c.route("InstanceAction", "POST "+coreAPI+"instances/{id}", c.on("instances", func(r *request, instance *resource) *answer {
		return c.act(instance, r.URL.Query().Get("action"))
	}))
	c.route("TerminateInstance", "DELETE "+coreAPI+"instances/{id}", c.on("instances", func(r *request, instance *resource) *answer {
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

// shapes returns the shapes that an availability domain has for an image. An empty domain or a nil image matches all.
func (c *Cloud) shapes(domain string, image *resource) (shapes []Doc) {
	flexible := func(name, processor string, ocpus, perOCPU int) Doc {
		return Doc{
			"shape": name, "processorDescription": processor, "isFlexible": true, "ocpus": 1, "memoryInGBs": perOCPU,
			"ocpuOptions":   Doc{"min": 1, "max": ocpus},
			"memoryOptions": Doc{"minInGBs": 1, "maxInGBs": 1024, "defaultPerOcpuInGBs": perOCPU, "minPerOcpuInGBs": 1, "maxPerOcpuInGBs": 64},
		}
	}
	if image == nil || image.Text("displayName") == ARMImage {
		shapes = append(shapes, flexible(ARMShape, "3.0 GHz Ampere® Altra™", 80, 6))
	}
	if image == nil || image.Text("displayName") != ARMImage {
		shapes = append(shapes, flexible(Shape, "2.4 GHz AMD EPYC™ 9J14 (Genoa)", 94, 12))
		// Only the first domain has GPUs.
		if domain == "" || domain == c.Domains()[0] {
			shapes = append(shapes, Doc{"shape": FixedShape, "processorDescription": "2.6 GHz Intel® Xeon®", "ocpus": 15, "memoryInGBs": 240, "gpus": 1})
		}
	}
	return shapes
}

func (c *Cloud) listShapes(r *request) *answer {
	query := r.URL.Query()
	image := c.get("images", query.Get("imageId"))
	unknownImage := query.Has("imageId") && image == nil
	if !c.hasCompartment(query.Get("compartmentId")) || unknownImage {
		return unseen()
	}
	return c.page(r, c.shapes(query.Get("availabilityDomain"), image))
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
	switch {
	case !slices.Contains(c.Domains(), domain):
		return invalid("Invalid availability domain %s.", domain)
	case !slices.ContainsFunc(c.shapes(domain, image), func(shape Doc) bool { return shape["shape"] == body["shape"] }):
		return invalid("Shape %s is not valid for image %s.", body["shape"], image.id())
	case body["shape"] == FixedShape && body["shapeConfig"] != nil:
		return invalid("Shape %s takes no shapeConfig.", FixedShape)
	case size > 32000:
		return invalid("Metadata size is %d bytes and cannot be larger than 32000 bytes", size)
	case dataErr != nil:
		return invalid("user_data must be base64.")
	case sizeErr == nil && (boot < 50 || boot > 32768):
		return invalid("The boot volume must be from 50 to 32768 GB.")
	case slices.Contains(c.full, cmp.Or(body.Text("faultDomain"), "FAULT-DOMAIN-1")):
		return refuse(http.StatusInternalServerError, "InternalError", "Out of host capacity.")
	}
	return c.checkVnic(body.At("createVnicDetails"))
}

func (c *Cloud) launch(r *request) (*resource, *answer) {
	if refusal := c.checkLaunch(r.body); refusal != nil {
		return nil, refusal
	}
	instance := c.startInstance(r.body)
	return instance, instance.answer()
}

func (c *Cloud) startInstance(body Doc) *resource {
	doc := body.pick("availabilityDomain", "compartmentId", "displayName", "shape", "metadata", "extendedMetadata", "freeformTags")
	doc["region"], doc["faultDomain"] = "phx", cmp.Or(body.Text("faultDomain"), "FAULT-DOMAIN-1")
	// A tenancy's tag defaults.
	doc["definedTags"] = Doc{"Oracle-Tags": Doc{"CreatedBy": "lathe"}}
	instance := c.add("instances", "PROVISIONING", doc)
	instance.unlisted = c.listsLag
	work := c.add("workRequests", "", Doc{
		"operationType": "LaunchInstance", "status": "IN_PROGRESS", "compartmentId": doc["compartmentId"], "resourceId": instance.id(), "timeAccepted": c.now(),
	})
	primary, failure := c.beginAttachment(instance, body.At("createVnicDetails"), Doc{}), c.takeLateFailure("LaunchInstance")
	bootTime := c.options.bootTime(instance.Text("displayName"))
	c.agenda = append(c.agenda, appointment{time.Now().Add(bootTime), func() bool {
		switch {
		case instance.state() != "PROVISIONING":
			work.set("status", "CANCELED")
		case c.launchesHeld:
			return false
		case failure != "":
			work.set("status", "FAILED")
			work.set("errors", []any{Doc{"code": "InternalError", "message": failure, "timestamp": c.now()}})
			c.terminate(instance, false, false)
		default:
			work.set("status", "SUCCEEDED")
			c.finishAttachment(primary, body.At("createVnicDetails"))
			c.addBootVolume(instance)
			c.attachVolumes(instance, body.Items("launchVolumeAttachments"))
			c.addRealGuest(instance, primary, body)
			c.powerOn(instance)
			if c.options.OnBoot != nil {
				c.options.OnBoot(instance.Text("displayName"), instance.id())
			}
		}
		work.set("timeFinished", c.now())
		return true
	}})
	// A guest comes up whether or not anyone asks.
	time.AfterFunc(bootTime, func() { c.locked(func() {}) })
	return instance
}

func (c *Cloud) updateInstance(r *request, instance *resource) *answer {
	if state := instance.state(); state != "RUNNING" && state != "STOPPED" && !c.options.UpdatesInAnyState {
		return conflict("instance %s is currently being modified, try again later", instance.id())
	}
	if refusal := checkTags(r.body); refusal != nil {
		return refusal
	}
	if metadata := r.body.At("metadata"); metadata != nil && metadata["user_data"] != instance.At("metadata")["user_data"] {
		return invalid("user_data cannot be changed after launch.")
	}
	for key, value := range r.body.pick("freeformTags", "definedTags", "metadata", "displayName") {
		instance.set(key, value)
	}
	return instance.answer()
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

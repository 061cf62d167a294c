package oci

import (
	"net/http"
	"slices"
)

// Each launch makes a boot volume in the instance's compartment, and an attachment that ties the two together (SDK
// core/boot_volume_attachment.go). A launch has no field for a volume's tags
// (core/launch_create_volume_from_attributes.go), so new volumes have none.

func (c *Cloud) routeVolumes() {
	c.route("ListVolumes", "GET "+coreAPI+"volumes", c.listing("volumes", "compartmentId", "lifecycleState"))
	c.route("GetBootVolume", "GET "+coreAPI+"bootVolumes/{id}", c.reading("bootVolumes"))
	c.route("UpdateBootVolume", "PUT "+coreAPI+"bootVolumes/{id}", c.on("bootVolumes", updateVolume))
	// The SDK's ListBootVolumeAttachmentsRequest has both the domain and the compartment as mandatory.
	attachments := c.listing("bootVolumeAttachments", "compartmentId", "availabilityDomain", "instanceId", "bootVolumeId")
	c.route("ListBootVolumeAttachments", "GET "+coreAPI+"bootVolumeAttachments", func(r *request) *answer {
		if !r.URL.Query().Has("availabilityDomain") {
			return refuse(http.StatusBadRequest, "MissingParameter", "availabilityDomain is required")
		}
		return attachments(r)
	})
}

// updateVolume changes the fields that the request has. All are optional (SDK core/update_volume_details.go).
func updateVolume(r *request, volume *resource) *answer {
	if refusal := checkTags(r.body); refusal != nil {
		return refusal
	}
	for key, value := range r.body.pick("autotunePolicies", "freeformTags") {
		volume.set(key, value)
	}
	return volume.answer()
}

func (c *Cloud) addBootVolume(instance *resource) {
	volume := c.add("bootVolumes", "AVAILABLE", instance.pick("compartmentId", "availabilityDomain", "displayName"))
	attachment := instance.pick("compartmentId", "availabilityDomain")
	attachment["instanceId"], attachment["bootVolumeId"] = instance.id(), volume.id()
	// Leftovers lists the instance, which stands for these two until it ends.
	volume.seeded = true
	c.add("bootVolumeAttachments", "ATTACHED", attachment).seeded = true
}

func (c *Cloud) detachBootVolume(instance *resource, keep bool) {
	for _, attachment := range c.where("bootVolumeAttachments", "instanceId", instance.id()) {
		attachment.set("lifecycleState", "DETACHED")
		volume := c.byID[attachment.Text("bootVolumeId")]
		volume.seeded = false
		if !keep {
			volume.set("lifecycleState", "TERMINATED")
		}
	}
}

// PurgeAttachments forgets the volume attachments that have ended. Oracle does not say for how long it lists them.
func (c *Cloud) PurgeAttachments() {
	c.locked(func() {
		for _, r := range slices.Concat(c.resources["volumeAttachments"], c.resources["bootVolumeAttachments"]) {
			if !r.live() {
				c.forget(r)
			}
		}
	})
}

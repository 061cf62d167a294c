package convert

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

func ociMachine(c *conversion) {
	old := c.old
	cluster := c.cluster.spec()
	if c.Live {
		c.setSite(c.ociSite())
	}
	// A LatheCluster gives a machine its subnet and load balancer only in its own compartment. A machine in another one,
	// or in a cluster that the old provider still runs, is standalone: its own spec must name them.
	compartment := old.at("compartmentId").or(cluster.at("compartmentId"))
	standalone := c.cluster != nil && (c.Live || compartment.text() != cluster.at("compartmentId").peek())
	if standalone || c.cluster == nil {
		c.setScope(compartment)
	}
	out := c.spec.at("oci")
	out.copyAll(old, "imageId>image", "shape")
	out.copy("shapeConfig.ocpus", old.at("shapeConfig.ocpus").asNumber())
	out.copy("shapeConfig.memoryGB", old.at("shapeConfig.memoryInGBs").asNumber())
	out.copy("bootVolume.sizeGB", old.at("bootVolumeSizeInGBs").asNumber())
	out.copyAll(
		old,
		"shapeConfig.baselineOcpuUtilization",
		"shapeConfig.nvmes",
		"ipxeScript",
		"instanceSourceViaImageConfig.kmsKeyId>bootVolume.kmsKeyId",
		"instanceSourceViaImageConfig.bootVolumeVpusPerGB>bootVolume.vpusPerGB",
		"preserveBootVolume>bootVolume.preserve",
		"preserveDataVolumesCreatedAtLaunch>preserveVolumes",
		"isPvEncryptionInTransitEnabled>pvEncryptionInTransit",
		"capacityReservationId",
		"dedicatedVmHostId",
		"computeClusterId",
		"availabilityConfig.isLiveMigrationPreferred>liveMigrationPreferred",
		"availabilityConfig.recoveryAction>recoveryAction",
		"launchOptions.bootVolumeType",
		"launchOptions.firmware",
		"launchOptions.networkType",
		"launchOptions.remoteDataVolumeType",
		"launchOptions.isConsistentVolumeNamingEnabled>launchOptions.consistentVolumeNaming",
		"instanceOptions.areLegacyImdsEndpointsDisabled>legacyImdsDisabled",
		"agentConfig.isMonitoringDisabled>agentConfig.monitoringDisabled",
		"agentConfig.isManagementDisabled>agentConfig.managementDisabled",
		"agentConfig.areAllPluginsDisabled>agentConfig.allPluginsDisabled",
		"metadata",
		"extendedMetadata",
	)
	// The old provider leaves the legacy metadata endpoints on unless told otherwise, and the image may need them.
	if !old.at("instanceOptions.areLegacyImdsEndpointsDisabled").present() {
		out.set("legacyImdsDisabled", plainScalar("false"))
	}
	for _, path := range []string{"shapeConfig.nvmes", "ipxeScript", "networkDetails.subnetName"} {
		if old.at(path).hasValue() {
			old.at(path).addNote("the old provider never sent this to OCI, and Lathe does")
		}
	}
	for _, plugin := range old.at("agentConfig.pluginsConfigs").items() {
		on := plugin.at("desiredState").translate(map[string]string{"ENABLED": "true", "DISABLED": "false"})
		if on != "" {
			out.at("agentConfig.plugins").put(plugin.at("name").text(), plainScalar(on))
		}
	}
	if action := old.at("preemptibleInstanceConfig.terminatePreemptionAction"); action.present() {
		out.set("preemptible", plainScalar("true"))
		if keep := action.at("preserveBootVolume"); keep.isTrue() != old.at("preserveBootVolume").isTrue() {
			keep.reportLoss("Lathe has one setting, bootVolume.preserve, for preemption and deletion")
		}
	}
	if misspelt := old.at("IsPvEncryptionInTransitEnabled"); misspelt.hasValue() {
		misspelt.addNote("the old provider's CRD drops this spelling, so it had no effect; Lathe's field is oci.pvEncryptionInTransit")
	}
	// The old provider puts the cluster's free-form tags on its machines too, but not its defined tags.
	setFreeformTags(out, cluster)
	setFreeformTags(out, old)
	setDefinedTags(out, old)
	setPlatform(out, old.at("platformConfig"))
	addVolumes(out, old, compartment)
	c.setVnics(out, standalone)
}

func setFreeformTags(out tree, spec field) {
	tags := spec.at("freeformTags")
	if hasVariable(tags.peek()) {
		out.copy("freeformTags", tags)
	}
	var pairs []*yaml.Node
	for _, tag := range tags.entries() {
		pairs = append(pairs, text(tag.key.Value), text(tag.text()))
	}
	out.putAll("freeformTags", pairs)
}

func setDefinedTags(out tree, spec field) {
	namespaces := spec.at("definedTags")
	for _, tags := range append(namespaces.entries(), namespaces) {
		if hasVariable(tags.peek()) {
			tags.reportLoss("Lathe's definedTags have keys of the form namespace.key, so a variable can stand only for a tag's value")
		}
	}
	var pairs []*yaml.Node
	for _, namespace := range namespaces.entries() {
		for _, tag := range namespace.entries() {
			pairs = append(pairs, text(namespace.key.Value+"."+tag.key.Value), text(tag.text()))
		}
	}
	out.putAll("definedTags", pairs)
}

func setPlatform(out tree, config field) {
	kind := config.at("platformConfigType")
	out.copy("platformConfig.type", kind)
	for _, variant := range config.entries() {
		// Each type has its own key for its settings: AMD_ROME_BM has amdRomeBmPlatformConfig.
		if strings.EqualFold(variant.key.Value, strings.ReplaceAll(kind.peek(), "_", "")+"PlatformConfig") {
			out.at("platformConfig").copyAll(
				variant,
				"isSecureBootEnabled>secureBoot",
				"isTrustedPlatformModuleEnabled>trustedPlatformModule",
				"isMeasuredBootEnabled>measuredBoot",
				"isMemoryEncryptionEnabled>memoryEncryption",
				"isSymmetricMultiThreadingEnabled>symmetricMultiThreading",
				"isAccessControlServiceEnabled>accessControlService",
				"areVirtualInstructionsEnabled>virtualInstructions",
				"isInputOutputMemoryManagementUnitEnabled>iommu",
				"percentageOfCoresEnabled>percentageOfCores",
				"numaNodesPerSocket",
			)
		}
	}
}

func addVolumes(out tree, old, compartment field) {
	for _, attachment := range old.at("launchVolumeAttachments").items() {
		volume := out.addTree("volumes")
		volume.copyAll(attachment, "volumeType>type")
		details := attachment.at("launchIscsiVolumeAttachment").or(attachment.at("launchParavirtualizedVolumeAttachment"))
		volume.copyAll(
			details,
			"volumeId",
			"device",
			"isReadOnly>readOnly",
			"isShareable>shareable",
			"useChap",
			"isAgentAutoIscsiLoginEnabled>agentLogin",
			"isPvEncryptionInTransitEnabled>encryptionInTransit",
		)
		encryption := details.at("encryptionInTransitType")
		on := encryption.translate(map[string]string{"": "", "NONE": "", "BM_ENCRYPTION_IN_TRANSIT": "true"})
		if on != "" {
			volume.set("encryptionInTransit", plainScalar(on))
		}
		setNewVolume(volume, details.at("launchCreateVolumeFromAttributes").or(details.at("launchCreateVolumeDetails")), compartment)
	}
	if separate := old.at("blockvolumeSpec"); separate.hasValue() {
		volume := out.addTree("volumes")
		setNewVolume(volume, separate, compartment)
		if keep := old.at("preserveDataVolumesCreatedAtLaunch"); keep.hasValue() && keep.peek() != "false" {
			keep.addNote("Lathe keeps the volume of blockvolumeSpec too, which the old provider always deleted")
		}
		volume.copyAll(separate, "volumeType>type")
		for _, policy := range separate.at("autotunePolicies").items() {
			if policy.at("autotuneType").text() == "DETACHED_VOLUME" {
				volume.set("autotuneDetached", plainScalar("true"))
			}
			volume.copy("autotuneMaxVpusPerGB", policy.at("maxVPUsPerGB").or(policy.at("maxVpusPerGB")))
		}
	}
}

// setNewVolume converts a volume that is made with a machine in a compartment.
func setNewVolume(volume tree, from, compartment field) {
	volume.copy("sizeGB", from.at("sizeInGBs").asNumber())
	volume.copyAll(from, "vpusPerGB", "kmsKeyId", "displayName>name")
	if name := from.at("displayName"); name.hasValue() {
		name.addNote("the volume's name is this with the machine's name before it and lathe-volume-<index> after it")
	}
	if own := from.at("compartmentId"); own.hasValue() && own.text() != compartment.peek() {
		own.reportLoss("Lathe makes a volume in its machine's compartment")
	}
}

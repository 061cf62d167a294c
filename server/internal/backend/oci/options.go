package oci

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

func (b *builder) setVolumes() {
	boot := b.spec.GetBootVolume()
	b.launch.SourceDetails = core.InstanceSourceViaImageDetails{
		ImageId:             new(b.image),
		BootVolumeSizeInGBs: optional(int64(boot.GetSizeGb())), BootVolumeVpusPerGB: optional(int64(boot.GetVpusPerGb())),
		KmsKeyId: optional(boot.GetKmsKeyId()),
	}
	b.launch.IsPvEncryptionInTransitEnabled = b.spec.PvEncryptionInTransit
	b.plan.KeepBootVolume = boot.GetPreserve()
	b.plan.KeepVolumes = b.spec.GetPreserveVolumes()
	for i, wanted := range b.spec.GetVolumes() {
		field := fmt.Sprintf("volumes[%d]", i)
		name := attachmentName("volume", i)
		made := b.newVolume(field, name, wanted)
		if wanted.GetType() != "iscsi" {
			if wanted.GetUseChap() || wanted.GetAgentLogin() {
				b.refuse(field+".type", "must be iscsi for use_chap or agent_login")
			}
			b.launch.LaunchVolumeAttachments = append(b.launch.LaunchVolumeAttachments, core.LaunchAttachParavirtualizedVolumeDetails{
				DisplayName: &name, VolumeId: optional(wanted.GetVolumeId()), LaunchCreateVolumeDetails: made, Device: optional(wanted.GetDevice()),
				IsReadOnly: optional(wanted.GetReadOnly()), IsShareable: optional(wanted.GetShareable()),
				IsPvEncryptionInTransitEnabled: optional(wanted.GetEncryptionInTransit()),
			})
			continue
		}
		attachment := core.LaunchAttachIScsiVolumeDetails{
			DisplayName: &name, VolumeId: optional(wanted.GetVolumeId()), LaunchCreateVolumeDetails: made, Device: optional(wanted.GetDevice()),
			IsReadOnly: optional(wanted.GetReadOnly()), IsShareable: optional(wanted.GetShareable()),
			UseChap: optional(wanted.GetUseChap()), IsAgentAutoIscsiLoginEnabled: optional(wanted.GetAgentLogin()),
		}
		if wanted.GetEncryptionInTransit() {
			attachment.EncryptionInTransitType = core.EncryptionInTransitTypeBmEncryptionInTransit
		}
		b.launch.LaunchVolumeAttachments = append(b.launch.LaunchVolumeAttachments, attachment)
	}
}

// newVolume returns the details of a volume to create at launch, or nil if the spec names an existing volume.
func (b *builder) newVolume(field, attachment string, wanted *lathev1.OCIVolume) core.LaunchCreateVolumeDetails {
	tuned := tuning{Attachment: attachment, MaxVPUs: int64(wanted.GetAutotuneMaxVpusPerGb()), Detached: wanted.GetAutotuneDetached()}
	isTuned := tuned != tuning{Attachment: attachment}
	if (wanted.GetVolumeId() == "") == (wanted.GetSizeGb() == 0) {
		b.refuse(field, "needs exactly one of volume_id and size_gb")
	}
	if wanted.GetVolumeId() != "" {
		if isTuned || wanted.VpusPerGb != nil || wanted.GetKmsKeyId() != "" {
			b.refuse(field+".volume_id", "names an existing volume, whose performance and key Lathe does not change")
		}
		if wanted.GetName() != "" {
			b.refuse(field+".name", "is only for a new volume")
		}
		return nil
	}
	// The name must end with the attachment's, by which Lathe knows a volume that it has kept.
	name := b.req.Marks.Name + "-" + attachment
	if wanted.GetName() != "" {
		name = b.req.Marks.Name + "-" + wanted.GetName() + "-" + attachment
	}
	b.plan.NewVolumes = true
	if isTuned {
		b.plan.Tuning = append(b.plan.Tuning, tuned)
	}
	made := core.LaunchCreateVolumeFromAttributes{
		SizeInGBs: new(int64(wanted.GetSizeGb())), KmsKeyId: optional(wanted.GetKmsKeyId()), DisplayName: &name,
	}
	if wanted.VpusPerGb != nil {
		made.VpusPerGB = new(int64(wanted.GetVpusPerGb()))
	}
	return made
}

func (b *builder) setOptions() {
	spec := b.spec
	launch := &b.launch
	launch.IpxeScript = optional(spec.GetIpxeScript())
	launch.InstanceOptions = optional(core.InstanceOptions{AreLegacyImdsEndpointsDisabled: b.legacyMetadataDisabled()})
	launch.AvailabilityConfig = optional(core.LaunchInstanceAvailabilityConfigDetails{
		IsLiveMigrationPreferred: spec.LiveMigrationPreferred,
		RecoveryAction:           core.LaunchInstanceAvailabilityConfigDetailsRecoveryActionEnum(spec.GetRecoveryAction()),
	})
	if spec.GetPreemptible() {
		launch.PreemptibleInstanceConfig = &core.PreemptibleInstanceConfigDetails{
			PreemptionAction: core.TerminatePreemptionAction{PreserveBootVolume: &b.plan.KeepBootVolume},
		}
	}
	options := cmp.Or(spec.GetLaunchOptions(), &lathev1.OCILaunchOptions{})
	launch.LaunchOptions = optional(core.LaunchOptions{
		BootVolumeType:                  core.LaunchOptionsBootVolumeTypeEnum(options.GetBootVolumeType()),
		RemoteDataVolumeType:            core.LaunchOptionsRemoteDataVolumeTypeEnum(options.GetRemoteDataVolumeType()),
		Firmware:                        core.LaunchOptionsFirmwareEnum(options.GetFirmware()),
		NetworkType:                     core.LaunchOptionsNetworkTypeEnum(options.GetNetworkType()),
		IsConsistentVolumeNamingEnabled: options.ConsistentVolumeNaming,
	})
	agent := spec.GetAgentConfig()
	if agent == nil {
		return
	}
	launch.AgentConfig = &core.LaunchInstanceAgentConfigDetails{
		IsMonitoringDisabled: agent.MonitoringDisabled, IsManagementDisabled: agent.ManagementDisabled, AreAllPluginsDisabled: agent.AllPluginsDisabled,
	}
	for _, name := range slices.Sorted(maps.Keys(agent.GetPlugins())) {
		plugin := core.InstanceAgentPluginConfigDetails{Name: &name, DesiredState: core.InstanceAgentPluginConfigDetailsDesiredStateDisabled}
		if agent.GetPlugins()[name] {
			plugin.DesiredState = core.InstanceAgentPluginConfigDetailsDesiredStateEnabled
		}
		launch.AgentConfig.PluginsConfig = append(launch.AgentConfig.PluginsConfig, plugin)
	}
}

// legacyMetadataDisabled returns nil to leave the choice to OCI. The default for cloud-config is to switch the legacy
// endpoints off, since some tenancies refuse a launch otherwise, and cloud-init has read version 2 since 20.3. Other
// guests may need them: an Ignition image that was built for OpenStack reads its data there.
func (b *builder) legacyMetadataDisabled() *bool {
	if b.spec.LegacyImdsDisabled == nil && b.req.Data.Format == backend.CloudConfig && b.format != firstFormat {
		return new(true)
	}
	return b.spec.LegacyImdsDisabled
}

var platforms = map[string]func() core.LaunchInstancePlatformConfig{
	"AMD_VM":           blank[core.AmdVmLaunchInstancePlatformConfig],
	"INTEL_VM":         blank[core.IntelVmLaunchInstancePlatformConfig],
	"GENERIC_BM":       blank[core.GenericBmLaunchInstancePlatformConfig],
	"AMD_MILAN_BM":     blank[core.AmdMilanBmLaunchInstancePlatformConfig],
	"AMD_MILAN_BM_GPU": blank[core.AmdMilanBmGpuLaunchInstancePlatformConfig],
	"AMD_ROME_BM":      blank[core.AmdRomeBmLaunchInstancePlatformConfig],
	"AMD_ROME_BM_GPU":  blank[core.AmdRomeBmGpuLaunchInstancePlatformConfig],
	"INTEL_ICELAKE_BM": blank[core.IntelIcelakeBmLaunchInstancePlatformConfig],
	"INTEL_SKYLAKE_BM": blank[core.IntelSkylakeBmLaunchInstancePlatformConfig],
}

func blank[T any]() core.LaunchInstancePlatformConfig {
	return any(new(T)).(core.LaunchInstancePlatformConfig)
}

// setPlatform sets the launch's platform config. It decodes each setting from JSON into the SDK's type for the
// platform, so that the SDK decides which settings each platform supports.
func (b *builder) setPlatform() {
	wanted := b.spec.GetPlatformConfig()
	if wanted == nil {
		return
	}
	config := platforms[wanted.GetType()]()
	for _, setting := range []struct {
		field, key string
		value      any
	}{
		{"secure_boot", "isSecureBootEnabled", wanted.SecureBoot},
		{"trusted_platform_module", "isTrustedPlatformModuleEnabled", wanted.TrustedPlatformModule},
		{"measured_boot", "isMeasuredBootEnabled", wanted.MeasuredBoot},
		{"memory_encryption", "isMemoryEncryptionEnabled", wanted.MemoryEncryption},
		{"symmetric_multi_threading", "isSymmetricMultiThreadingEnabled", wanted.SymmetricMultiThreading},
		{"access_control_service", "isAccessControlServiceEnabled", wanted.AccessControlService},
		{"virtual_instructions", "areVirtualInstructionsEnabled", wanted.VirtualInstructions},
		{"iommu", "isInputOutputMemoryManagementUnitEnabled", wanted.Iommu},
		{"percentage_of_cores", "percentageOfCoresEnabled", optional(wanted.GetPercentageOfCores())},
		{"numa_nodes_per_socket", "numaNodesPerSocket", optional(wanted.GetNumaNodesPerSocket())},
	} {
		encoded, _ := json.Marshal(setting.value) // Booleans, numbers and strings always encode.
		if string(encoded) == "null" {
			continue
		}
		decoder := json.NewDecoder(bytes.NewReader(fmt.Appendf(nil, "{%q: %s}", setting.key, encoded)))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(config); err != nil {
			b.refuse("platform_config."+setting.field, "is no setting of %s", wanted.GetType())
		}
	}
	if _, err := config.(interface{ ValidateEnumValue() (bool, error) }).ValidateEnumValue(); err != nil {
		b.refuse("platform_config.numa_nodes_per_socket", "%v", err)
	}
	b.launch.PlatformConfig = config
}

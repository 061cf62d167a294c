package vsphere

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// checkOptionalLists implements Driver.CheckOptionalLists.
func checkOptionalLists(bounds backend.Bounds, part proto.Message) (bad fault.Fields) {
	check := func(list, name, field string) {
		bad = append(bad, bounds.CheckOptional(list, name, field)...)
	}
	switch part := part.(type) {
	case *lathev1.VSphereMachine:
		check("snapshots", part.GetSnapshot(), "snapshot")
		for i, tag := range part.GetTags() {
			check("tags", tag, fmt.Sprintf("tags[%d]", i))
		}
		for i, tag := range part.GetRequiredTemplateTags() {
			check("tags", tag, fmt.Sprintf("required_template_tags[%d]", i))
		}
		for key := range part.GetExtraConfig() {
			check("extraConfig", key, fmt.Sprintf("extra_config[%q]", key))
		}
	case *lathev1.VSpherePCIDevice:
		check("devices", part.GetVgpuProfile(), "vgpu_profile")
		check("devices", pciName(part), "device_id")
	case *lathev1.VSphereInterface:
		check("macAddresses", part.GetMacAddress(), "mac_address")
	case *lathev1.VSphereFailureDomain:
		check("hostGroups", part.GetHostGroup(), "host_group")
	}
	return bad
}

// pciName returns a PCI device as allow.devices lists it: "10de:1eb8", or "10de:1eb8:label". It is empty for a vGPU.
func pciName(device *lathev1.VSpherePCIDevice) string {
	if device.GetVendorId() == 0 && device.GetDeviceId() == 0 {
		return ""
	}
	name := fmt.Sprintf("%04x:%04x", device.GetVendorId(), device.GetDeviceId())
	if label := device.GetCustomLabel(); label != "" {
		return name + ":" + label
	}
	return name
}

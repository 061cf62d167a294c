package oci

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
	// A defined tag can put an instance in a dynamic group, whose rights it then has, and decides which policies apply to
	// any resource. Such rules match values too.
	checkTags := func(tags map[string]string) {
		for key, tag := range tags {
			check("tags", key+"="+tag, fmt.Sprintf("defined_tags[%q]", key))
		}
	}
	switch part := part.(type) {
	case *lathev1.OCIMachine:
		check("instanceTypes", part.GetShape(), "shape")
		check("pools", part.GetCapacityReservationId(), "capacity_reservation_id")
		check("pools", part.GetDedicatedVmHostId(), "dedicated_vm_host_id")
		check("pools", part.GetComputeClusterId(), "compute_cluster_id")
		checkTags(part.GetDefinedTags())
		// A script can boot something other than the listed image.
		if part.GetIpxeScript() != "" {
			check("fields", "ipxeScript", "ipxe_script")
		}
	case *lathev1.OCIVnic:
		// Without the check, a machine can send from the address of another in its subnet.
		if part.GetSkipSourceDestCheck() {
			check("fields", "skipSourceDestCheck", "skip_source_dest_check")
		}
		if part.GetPublicIp() {
			check("fields", "publicIp", "public_ip")
		}
	case *lathev1.OCIBootVolume:
		check("encryptionKeys", part.GetKmsKeyId(), "kms_key_id")
	case *lathev1.OCIVolume:
		check("encryptionKeys", part.GetKmsKeyId(), "kms_key_id")
	case *lathev1.OCILoadBalancerMember:
		check("backendSets", part.GetBackendSet(), "backend_set")
	case *lathev1.OCICluster:
		checkTags(part.GetDefinedTags())
		// The next two checks are not optional. A layout of its own lets a tenant put machines in public subnets, past
		// allow.subnets. Groups of its own in a shared VCN take it past allow.securityGroups.
		if part.GetNetwork() != nil {
			bad = append(bad, bounds.Check("fields", "network", "network")...)
		}
		if part.GetSubnets() != nil && len(part.GetSecurityGroups()) > 0 {
			bad = append(bad, bounds.Check("fields", "securityGroups", "security_groups")...)
		}
	case *lathev1.OCINetworkSubnet:
		// An IPv6 address in a public subnet is a public one.
		if part.GetPublic() && part.GetIpv6Block() != "" {
			check("fields", "publicIp", "ipv6_block")
		}
	case *lathev1.OCIClusterLoadBalancer:
		check("backendSets", part.GetBackendSet(), "backend_set")
	}
	return bad
}

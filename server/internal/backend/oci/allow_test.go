package oci

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// harmless has the fields that name nothing that could be another's. They describe the tenant's own instance, volumes
// and VCN, or choose among the region's domains, in any of which a machine may land by default.
var harmless = map[string]string{
	"OCIMachine": `availability_domain fault_domains preserve_volumes pv_encryption_in_transit preemptible live_migration_preferred
		recovery_action legacy_imds_disabled metadata extended_metadata freeform_tags bare_provider_id`,
	"OCIShapeConfig": "ocpus memory_gb baseline_ocpu_utilization nvmes",
	"OCIBootVolume":  "size_gb vpus_per_gb preserve",
	"OCIVolume": `size_gb vpus_per_gb autotune_max_vpus_per_gb autotune_detached type device read_only shareable encryption_in_transit
		use_chap agent_login name`,
	"OCIVnic":               "ipv6 private_dns_record hostname_label display_name nic_index",
	"OCILoadBalancerMember": "port",
	"OCILaunchOptions":      "boot_volume_type remote_data_volume_type firmware network_type consistent_volume_naming",
	"OCIPlatformConfig": `type secure_boot trusted_platform_module measured_boot memory_encryption symmetric_multi_threading
		access_control_service virtual_instructions iommu percentage_of_cores numa_nodes_per_socket`,
	"OCIAgentConfig":         "monitoring_disabled management_disabled all_plugins_disabled plugins",
	"OCICluster":             "cidr api_sources freeform_tags numbered_failure_domains",
	"OCIServiceSubnet":       "disabled cidr private",
	"OCISecurityRule":        "role source protocol port end_port",
	"OCIClusterLoadBalancer": "type private name",
	"OCIHealthCheck":         "protocol port path interval_millis timeout_millis retries",
	"OCINetwork":             "name dns_label ipv6",
	"OCINetworkSubnet":       "name role cidr public dns_label default_security_list",
	"OCISecurityList":        "name",
	"OCISecurityGroup":       "name role",
	"OCITrafficRule":         "peer protocol port end_port icmp_type icmp_code stateless",
	"Endpoint":               "host port",
}

// withConfig starts one more worker, whose site has more keys in YAML.
func (l *lab) withConfig(keys string) *workertest.Worker {
	site := workertest.Read(l.t, keys, &configpb.Site{})
	site.Backend = &configpb.Site_Oci{Oci: l.site()}
	return workertest.Start(l.t, Driver, site)
}

func TestEveryFieldIsCoveredOrHarmless(t *testing.T) {
	tenant := newLab(t, sim.Unverified{}).withConfig("isolation: Strict").As("team-a")
	// An error names at most 12 fields, so this takes two specs.
	machine := tenant.RefusedMachine(`oci: {image: x, shape: x, vnic: {publicIp: true}, bootVolume: {kmsKeyId: x},
  volumes: [{volumeId: x}, {sizeGB: 50, kmsKeyId: x}]}`)
	maps.Copy(machine, tenant.RefusedMachine(`oci: {image: x, shape: x,
  vnic: {subnet: x, networkSecurityGroups: [x], skipSourceDestCheck: true}, loadBalancer: {id: ocid1.loadbalancer.x, backendSet: x},
  capacityReservationId: x, dedicatedVmHostId: x, computeClusterId: x, ipxeScript: x, definedTags: {x.x: x}}`))
	cluster := tenant.RefusedCluster(`oci: {subnets: {controlPlane: {subnet: x, networkSecurityGroups: [x]}},
  loadBalancer: {id: ocid1.loadbalancer.x, backendSet: x, reservedIpId: ocid1.publicip.x}, definedTags: {x.x: x},
  network: {subnets: [{name: x, role: Worker, cidr: 10.0.0.0/24, public: true, ipv6Block: "01"}]}}`)
	// This is a block, whose own fields are harmless.
	assert.Contains(t, cluster[specPath+"network"], "under allow.fields")
	delete(cluster, specPath+"network")
	for path, problem := range machine {
		assert.Contains(t, problem, "the site does not list", path)
	}
	for path, problem := range cluster {
		assert.Contains(t, problem, "the site does not list", path)
	}

	covered := slices.Concat(workertest.FieldsAt(t, &lathev1.MachineSpec{}, machine), workertest.FieldsAt(t, &lathev1.ClusterSpec{}, cluster))
	assert.ElementsMatch(t, workertest.Leaves(&lathev1.OCIMachine{}, &lathev1.OCICluster{}, &lathev1.Endpoint{}),
		slices.Concat(covered, workertest.Qualify(harmless)), "a new field needs an allow-list, or a place in harmless")
}

func TestATenantsOwnLayoutMustBeListedOnAnySiteWithLists(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	const cluster = `{endpoint: {host: a.example}, oci: {network: {subnets: [
  {name: c, role: ControlPlane, cidr: 10.0.0.0/24}, {name: w, role: Worker, cidr: 10.0.1.0/24, public: true}]}}}`
	problems := l.withConfig("allow: {subnets: [nodes]}").As("team-a").RefusedCluster(cluster)
	assert.Contains(t, problems[specPath+"network"], "under allow.fields")
	assert.Empty(t, l.sim.Leftovers())
}

func TestOptionalListsApplyOnceSetOrStrict(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	wanted := spec("definedTags: {org.team: team-a}, bootVolume: {kmsKeyId: ocid1.key.a}, dedicatedVmHostId: ocid1.host.a, ipxeScript: boot")
	const oldLists = "templates: [ubuntu-2404], subnets: [nodes]"

	assert.NoError(t, l.withConfig("allow: {"+oldLists+"}").As("team-b").Create("as-before", wanted))
	problems := l.withConfig("allow: {" + oldLists + `, tags: ["org.team={tenant}"]}`).As("team-b").RefusedMachine(wanted)
	assert.Equal(t, []string{specPath + `defined_tags["org.team"]`}, slices.Collect(maps.Keys(problems)))

	strict := l.withConfig("isolation: Strict\nallow: {" + oldLists + `, tags: ["org.team={tenant}"], instanceTypes: ["VM.Standard.*"],
  encryptionKeys: [ocid1.key.a], pools: [ocid1.host.a], fields: [ipxeScript]}`)
	assert.NoError(t, strict.As("team-a").Create("listed", wanted))
	assert.NoError(t, strict.As("").Create("admins", wanted))
}

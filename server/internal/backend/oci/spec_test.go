package oci

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/cluster-api-lathe/lathe/clients"
	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const fullSpec = `
oci:
  image: ubuntu-2404
  shape: VM.Standard.E5.Flex
  shapeConfig: {ocpus: 4, memoryGB: 32, baselineOcpuUtilization: BASELINE_1_2, nvmes: 1}
  availabilityDomain: AD-2
  faultDomains: [FAULT-DOMAIN-3]
  bootVolume: {sizeGB: 80, vpusPerGB: 20, kmsKeyId: boot-key, preserve: true}
  volumes:
    - {name: data, sizeGB: 60, vpusPerGB: 0, kmsKeyId: data-key, autotuneMaxVpusPerGB: 30, autotuneDetached: true, device: /dev/b, encryptionInTransit: true}
    - {volumeId: shared, type: iscsi, readOnly: true, shareable: true, useChap: true, agentLogin: true, encryptionInTransit: true}
  preserveVolumes: true
  pvEncryptionInTransit: true
  vnic: {subnet: nodes, networkSecurityGroups: [nodes], publicIp: true, ipv6: true, skipSourceDestCheck: true,
         privateDnsRecord: false, displayName: first}
  secondaryVnics: [{subnet: private, hostnameLabel: storage, nicIndex: 1}]
  loadBalancer: {id: BALANCER, backendSet: second, port: 8443}
  capacityReservationId: reservation
  dedicatedVmHostId: host
  computeClusterId: cluster
  preemptible: true
  liveMigrationPreferred: false
  recoveryAction: STOP_INSTANCE
  launchOptions: {bootVolumeType: ISCSI, remoteDataVolumeType: SCSI, firmware: UEFI_64, networkType: VFIO, consistentVolumeNaming: true}
  platformConfig: {type: GENERIC_BM, secureBoot: true, trustedPlatformModule: true, measuredBoot: true, memoryEncryption: false,
                   symmetricMultiThreading: false, accessControlService: true, virtualInstructions: true, iommu: true,
                   percentageOfCores: 50, numaNodesPerSocket: NPS2}
  legacyImdsDisabled: false
  agentConfig: {monitoringDisabled: true, managementDisabled: false, allPluginsDisabled: false, plugins: {Bastion: true, Logs: false}}
  ipxeScript: "#!ipxe"
  metadata: {ssh_authorized_keys: key}
  extendedMetadata: {nested: {a: 1}}
  freeformTags: {team: a}
  definedTags: {ops.cost-centre: "42"}
  bareProviderId: true
`

// fullLaunch lacks the parts of the request that are Lathe's own.
const fullLaunch = `{
  "compartmentId": "COMPARTMENT", "displayName": "a", "availabilityDomain": "Uocm:PHX-AD-2", "faultDomain": "FAULT-DOMAIN-3",
  "shape": "VM.Standard.E5.Flex", "shapeConfig": {"ocpus": 4, "memoryInGBs": 32, "baselineOcpuUtilization": "BASELINE_1_2", "nvmes": 1},
  "sourceDetails": {"sourceType": "image", "imageId": "IMAGE", "bootVolumeSizeInGBs": 80, "bootVolumeVpusPerGB": 20, "kmsKeyId": "boot-key"},
  "launchVolumeAttachments": [
    {"type": "paravirtualized", "displayName": "lathe-volume-0", "device": "/dev/b", "isPvEncryptionInTransitEnabled": true,
     "launchCreateVolumeDetails": {"volumeCreationType": "ATTRIBUTES", "displayName": "a-data-lathe-volume-0", "sizeInGBs": 60, "vpusPerGB": 0, "kmsKeyId": "data-key"}},
    {"type": "iscsi", "displayName": "lathe-volume-1", "volumeId": "shared", "isReadOnly": true, "isShareable": true, "useChap": true,
     "isAgentAutoIscsiLoginEnabled": true, "encryptionInTransitType": "BM_ENCRYPTION_IN_TRANSIT"}],
  "isPvEncryptionInTransitEnabled": true,
  "createVnicDetails": {"subnetId": "SUBNET", "nsgIds": ["GROUP"], "assignPublicIp": true, "assignIpv6Ip": true, "skipSourceDestCheck": true,
    "assignPrivateDnsRecord": false, "displayName": "first", "definedTags": {"ops": {"cost-centre": "42"}}},
  "capacityReservationId": "reservation", "dedicatedVmHostId": "host", "computeClusterId": "cluster",
  "preemptibleInstanceConfig": {"preemptionAction": {"type": "TERMINATE", "preserveBootVolume": true}},
  "availabilityConfig": {"isLiveMigrationPreferred": false, "recoveryAction": "STOP_INSTANCE"},
  "launchOptions": {"bootVolumeType": "ISCSI", "remoteDataVolumeType": "SCSI", "firmware": "UEFI_64", "networkType": "VFIO", "isConsistentVolumeNamingEnabled": true},
  "platformConfig": {"type": "GENERIC_BM", "isSecureBootEnabled": true, "isTrustedPlatformModuleEnabled": true, "isMeasuredBootEnabled": true,
    "isMemoryEncryptionEnabled": false, "isSymmetricMultiThreadingEnabled": false, "isAccessControlServiceEnabled": true,
    "areVirtualInstructionsEnabled": true, "isInputOutputMemoryManagementUnitEnabled": true, "percentageOfCoresEnabled": 50, "numaNodesPerSocket": "NPS2"},
  "instanceOptions": {"areLegacyImdsEndpointsDisabled": false},
  "agentConfig": {"isMonitoringDisabled": true, "isManagementDisabled": false, "areAllPluginsDisabled": false,
    "pluginsConfig": [{"name": "Bastion", "desiredState": "ENABLED"}, {"name": "Logs", "desiredState": "DISABLED"}]},
  "ipxeScript": "#!ipxe", "metadata": {"ssh_authorized_keys": "key", "user_data": "I2Nsb3VkLWNvbmZpZwo="}, "extendedMetadata": {"nested": {"a": 1}},
  "freeformTags": {"team": "a", "lathe-machine": "a"}, "definedTags": {"ops": {"cost-centre": "42"}}
}`

func (l *lab) fullSpec() (spec, balancer string) {
	balancer = l.sim.Add(sim.Network, "ACTIVE", sim.Doc{"backendSets": sim.Doc{"first": sim.Doc{}, "second": sim.Doc{}}})
	return strings.Replace(fullSpec, "BALANCER", balancer, 1), balancer
}

func asJSON(t testing.TB, doc sim.Doc) string {
	encoded, err := json.Marshal(doc)
	require.NoError(t, err)
	return string(encoded)
}

func TestEveryFieldArrives(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	full, balancer := l.fullSpec()
	m, _ := l.run("a", full)
	id := func(kind, name string) string { return l.sim.Live(kind, name)[0].Text("id") }

	launch := l.sim.Bodies("LaunchInstance")[0]
	delete(launch.At("metadata"), planKey)
	delete(launch.At("freeformTags"), marksTag)
	assert.JSONEq(t, strings.NewReplacer("COMPARTMENT", l.sim.Compartment, `"IMAGE"`, `"`+id("images", sim.Image)+`"`,
		"SUBNET", id("subnets", sim.Subnet), "GROUP", id("networkSecurityGroups", sim.Group)).Replace(fullLaunch), asJSON(t, launch))

	// The rest acts after the launch.
	instance := id("instances", "a")
	assert.JSONEq(t, fmt.Sprintf(`{"instanceId": %q, "displayName": "lathe-vnic-0", "nicIndex": 1,
		"createVnicDetails": {"subnetId": %q, "hostnameLabel": "storage", "assignPublicIp": false, "definedTags": {"ops": {"cost-centre": "42"}}}}`,
		instance, id("subnets", sim.PrivateSubnet)),
		asJSON(t, l.sim.Bodies("AttachVnic")[0]))
	assert.JSONEq(t, `{"autotunePolicies": [{"autotuneType": "PERFORMANCE_BASED", "maxVpusPerGB": 30}, {"autotuneType": "DETACHED_VOLUME"}]}`,
		asJSON(t, l.sim.Bodies("UpdateVolume")[0]))
	assert.Equal(t, []string{"10.1.0.2:8443"}, l.sim.Backends(balancer))
	assert.Equal(t, instance, m.GetProviderId())

	var addresses []string
	for _, address := range m.GetAddresses() {
		addresses = append(addresses, strings.TrimPrefix(address.GetType().String(), "ADDRESS_TYPE_")+" "+address.GetAddress())
	}
	assert.Equal(t, []string{
		"INTERNAL_IP 10.1.0.2", "INTERNAL_IP 2001:db8::2", "INTERNAL_IP 10.1.64.2", "EXTERNAL_IP 203.0.113.2", "HOSTNAME a", "INTERNAL_DNS a",
	}, addresses)

	l.DeleteUntilGone("a")
	assert.Equal(t, []string{"bootVolumes a", "volumes a-data-lathe-volume-0"}, l.sim.Leftovers())
}

// withoutEach calls try with each set field of a message cleared in turn.
func withoutEach(message protoreflect.Message, try func(field protoreflect.FullName)) {
	var fields []protoreflect.FieldDescriptor
	for field := range message.Range {
		fields = append(fields, field)
	}
	for _, field := range fields {
		held := message.Get(field)
		switch {
		case field.Message() == nil || field.IsMap() || field.Message().ParentFile().Package() != "lathe.v1":
			whole := proto.Clone(message.Interface())
			message.Clear(field)
			try(field.FullName())
			message.Set(field, whole.ProtoReflect().Get(field))
		case field.IsList():
			for i := range held.List().Len() {
				withoutEach(held.List().Get(i).Message(), try)
			}
		default:
			withoutEach(held.Message(), try)
		}
	}
}

// A new field must be added to fullSpec, and then fails here until it changes what is sent.
func TestNoFieldIsIgnored(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	full, _ := l.fullSpec()
	request := l.request("b", full)
	require.Empty(t, workertest.Unused(request.GetSpec().GetOci()))
	sent := func() string {
		before := len(l.sim.Bodies("LaunchInstance"))
		l.sim.RefuseNext("LaunchInstance", 400, "LimitExceeded", "only looking")
		if err := l.send(request); clients.Reason(err) != fault.QuotaExceeded {
			require.NotEmpty(t, clients.BadFields(err), err)
			return "refused"
		}
		launch := l.sim.Bodies("LaunchInstance")[before]
		delete(launch.At("freeformTags"), marksTag) // Its hash changes with any field.
		return asJSON(t, launch)
	}
	whole, tried := sent(), 0
	require.Equal(t, whole, sent(), "the body is deterministic")
	withoutEach(request.GetSpec().GetOci().ProtoReflect(), func(field protoreflect.FullName) {
		assert.NotEqual(t, whole, sent(), "%s changes nothing", field)
		tried++
	})
	assert.Greater(t, tried, 70)
}

func TestDefaultsLeaveOutWhatOCIWouldMisread(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	m, _ := l.run("a", "oci: {image: ubuntu-2404, shape: VM.GPU.A10.1, availabilityDomain: ad-1, vnic: {subnet: nodes}}")
	assert.Equal(t, "oci://"+l.only("a").Text("id"), m.GetProviderId())
	assert.Empty(t, l.sim.Live("publicIps", ""))
}

func TestRefusals(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	twin := l.sim.Add("subnets", "AVAILABLE", sim.Doc{"displayName": sim.PrivateSubnet})
	for more, want := range map[string][2]string{
		"availabilityDomain: AD-9":                                      {"availability_domain", "Uocm:PHX-AD-3"},
		"secondaryVnics: [{subnet: private}]":                           {"secondary_vnics[0].subnet", "ambiguous: " + twin},
		"secondaryVnics: [{}]":                                          {"secondary_vnics[0].subnet", "required"},
		"freeformTags: {Lathe-Marks: x}":                                {`freeform_tags["Lathe-Marks"]`, "Lathe's"},
		"metadata: {user_data: x}":                                      {`metadata["user_data"]`, "Lathe's"},
		"extendedMetadata: {lathe-plan: x}":                             {`extended_metadata["lathe-plan"]`, "Lathe's"},
		"secondaryVnics: [{hostnameLabel: a.b}]":                        {"secondary_vnics[0].hostname_label", "hyphens"},
		"secondaryVnics: [{hostnameLabel: a, privateDnsRecord: false}]": {"secondary_vnics[0].private_dns_record", "hostname_label"},
		"volumes: [{}]":                                                 {"volumes[0]", "exactly one"},
		"volumes: [{sizeGB: 50, useChap: true}]":                        {"volumes[0].type", "iscsi"},
		"volumes: [{volumeId: v, kmsKeyId: k}]":                         {"volumes[0].volume_id", "existing"},
		"platformConfig: {type: AMD_VM, iommu: false}":                  {"platform_config.iommu", "AMD_VM"},
		"loadBalancer: {id: ocid1.loadbalancer.oc1.none}":               {"load_balancer.id", "not found"},
	} {
		problems := workertest.Refused(t, l.create("a", spec(more)), fault.InvalidSpec)
		assert.Contains(t, problems[specPath+want[0]], want[1], "%s: %v", more, problems)
	}
	assert.Zero(t, l.sim.Calls()["LaunchInstance"])
}

func TestTheLongestMarksFitInTags(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	request := l.request(strings.Repeat("n", 63), "role: ControlPlane\n"+spec("freeformTags: {a: x, b: x, c: x, d: x, e: x, f: x}"))
	request.Ref.Owner, request.Ref.Tenant = strings.Repeat(`"`, 128), strings.Repeat("t", 63)
	answer, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, request.GetRef().GetOwner(), answer.GetMachine().GetRef().GetOwner())
	assert.LessOrEqual(t, len(encodeMarks(backend.Marks{
		Role: backend.ControlPlane, SpecHash: strings.Repeat("h", 32), Owner: request.GetRef().GetOwner(), Tenant: request.GetRef().GetTenant(),
	}, 99999999)), 256)
	assert.LessOrEqual(t, len(backend.Encode(backend.Check{Seconds: 86400, By: 1 << 33, Failure: strings.Repeat("x", 150)})), 256)
}

func TestLargeUserData(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	send := func(name, data, format string) error {
		request := l.request(name, spec(""))
		request.Bootstrap = &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Text{Text: data}, Format: format}
		return l.send(request)
	}
	long := userData + strings.Repeat("# more\n", 10000)
	require.NoError(t, send("a", long, ""))
	zipped, err := base64.StdEncoding.DecodeString(l.only("a").At("metadata").Text(userDataKey))
	require.NoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(zipped))
	require.NoError(t, err)
	unzipped, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, long, string(unzipped))

	assert.Regexp(t, `takes 93352 bytes as base64, and OCI's limit of 32000 on all metadata leaves 31\d\d\d`,
		workertest.Refused(t, send("b", long, "Ignition"), fault.InvalidSpec)["bootstrap"])
	noise := userData
	for range 2000 {
		noise += rand.Text()
	}
	assert.Contains(t, workertest.Refused(t, send("b", noise, ""), fault.InvalidSpec)["bootstrap"], "gzipped")
}

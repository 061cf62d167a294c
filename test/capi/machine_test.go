package capi

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

const terminate = syscall.SIGTERM

func TestEachWaitHasItsReason(t *testing.T) {
	l := newLab(t)
	l.apply("{" + lathe + ", kind: LatheMachine, metadata: {name: $-held}, spec: {" + vsphereVM + "}}")
	l.awaitReady("$-held", "False WaitingForOwner")

	l.addCluster("site: {name: vsphere}")
	l.addOwner("$-held", noData)
	l.awaitCluster("False InvalidSpec: spec.controlPlaneEndpoint.host: ")
	l.awaitReady("$-held", "False WaitingForClusterInfrastructure")
	assert.Empty(t, l.vms())

	patch[clusterv1.Cluster](l, "$", "spec: {controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}}")
	l.addMachine("$-late", noData, "build: WithData, "+vsphereVM)
	// This guest's Node is named after the label, and not after the machine.
	l.addMachine("$-oci", noData, "site: {name: oci}, "+strings.Replace(ociVM, "subnet: nodes", "subnet: nodes, hostnameLabel: $-label", 1))
	l.awaitMachine("$-held", "Provisioned", "False WaitingForData")
	for _, name := range []string{"$-held", "$-late", "$-oci"} {
		assert.Nil(t, l.awaitReady(name, "False WaitingForControlPlane").Status.Initialization.Provisioned)
	}
	assert.Len(t, l.vms(), 1)
	assert.Regexp(t, l.expand(`(?m)^$-held +$ +False +WaitingForControlPlane +\d+\w+ .* waiting for the control plane`), l.kubectl("get", "lathemachines"))

	l.addMachine("$-cp", withData, vsphereVM)
	for _, name := range []string{"$-held", "$-late", "$-oci"} {
		l.awaitReady(name, "False WaitingForBootstrapData: .*provider")
		patch[clusterv1.Machine](l, name, "spec: {bootstrap: {configRef: null, dataSecretName: $-later}}")
		l.awaitReady(name, "False WaitingForBootstrapData: .*Secret $-later")
	}
	l.apply(`{apiVersion: v1, kind: Secret, metadata: {name: $-later}, stringData: {format: ignition, value: '{"ignition": {}}'}}`)
	l.awaitRunning(4)
	assert.Nil(t, find[corev1.Secret](l, "$-lathe-ssh"), "no machine asked for the check")
	l.deleteCluster()
}

func TestTheBackendsWordsShowAndAMistakeCanBeCorrected(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere + ", vsphere: {failureDomains: [{name: a, computeCluster: DC0_C0}]}")
	assert.Equal(t, "a", l.awaitCluster("True").Status.FailureDomains[0].Name)
	l.addMachine("$.with.dots", withData+", failureDomain: a", "vsphere: {template: nope}")
	l.awaitReady("$.with.dots", `False InvalidSpec: spec.vsphere.template: .*"nope"`)
	l.await("a repeat", func() string { return wait.Unless(l.calls("CreateMachine") > 2, "none") })

	patch[infrav1.LatheMachine](l, "$.with.dots", "spec: {"+vsphereVM+"}")
	l.awaitRunning(1)
	machine := find[infrav1.LatheMachine](l, "$.with.dots")
	assert.Equal(t, "a", machine.Status.FailureDomain)
	assert.Regexp(t, l.expand("^$-with-dots-[0-9a-f]{8} "), l.vms()[0])
	l.awaitMatch("the events", `\[Warning InvalidSpec Normal Ready\]`, func() string { return fmt.Sprint(l.events("$.with.dots")) })

	require.NoError(t, box.VCenter.PowerOff(machine.Spec.Binding.Name))
	stopped := l.awaitReady("$.with.dots", "False PoweredOff")
	assert.Equal(t, machine.Status.Addresses, stopped.Status.Addresses)
	assert.True(t, *stopped.Status.Initialization.Provisioned)
	require.NoError(t, box.VCenter.PowerOn(machine.Spec.Binding.Name))
	l.awaitReady("$.with.dots", "True Ready")

	patch[infrav1.LatheCluster](l, "$", "spec: {vsphere: null}")
	l.await("the domain to be withdrawn", func() string {
		domains := find[infrav1.LatheCluster](l, "$").Status.FailureDomains
		return wait.Unless(len(domains) == 0, domains)
	})
	l.deleteCluster()
}

func TestNodes(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	l.apply("{apiVersion: v1, kind: Node, metadata: {name: $-taken}, spec: {providerID: 'other://1'}}")
	l.addMachine("$-taken", withData, vsphereVM)
	l.addMachine("$-cp", withData, vsphereVM)
	l.awaitReady("$-taken", `False ProviderIDMismatch: .*"other://1"`)
	assert.NotEmpty(t, box.VCenter.VMs(l.expand("$-taken"))[0].GuestInfo("guestinfo.userdata"))
	id := l.awaitMachine("$-cp", "Bootstrapped", "True Confirmed").Spec.ProviderID
	assert.Empty(t, box.VCenter.VMs(l.expand("$-cp"))[0].GuestInfo("guestinfo.userdata"), "it is erased once the Node has joined")
	l.awaitMatch("Cluster API to find the Node", running, func() string { return l.state(find[clusterv1.Machine](l, "$-cp")) })

	for _, name := range []string{"$-taken", "$-cp"} {
		remove[corev1.Node](l, name)
		l.apply("{apiVersion: v1, kind: Node, metadata: {name: " + name + "}}")
	}
	l.awaitMatch("the new Node's provider ID", id, func() string { return l.node("$-cp").Spec.ProviderID })
	l.awaitRunning(2)
}

func TestANodeThatRefusesItsProviderIDAndJoinsLate(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	const admission = "{apiVersion: admissionregistration.k8s.io/v1, metadata: {name: $}, kind: ValidatingAdmissionPolicy"
	l.apply(admission + `, spec: {validations: [{expression: "!has(object.spec.providerID)", message: planted refusal}], ` +
		`matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [nodes], resourceNames: [$-cp], operations: [UPDATE]}]}}}`)
	l.apply(admission + "Binding, spec: {policyName: $, validationActions: [Deny]}}")
	l.apply("{apiVersion: v1, kind: Node, metadata: {name: $-cp}}")
	l.awaitMatch("the policy", ".*planted refusal", func() string {
		return fmt.Sprint(tryPatch[corev1.Node](l, "$-cp", "spec: {providerID: 'a://b'}", client.DryRunAll))
	})
	l.addMachine("$-cp", withData, vsphereVM)
	l.awaitReady("$-cp", "Unknown KubernetesError: setting the provider ID of Node .*planted refusal")

	// The cluster has no control plane yet, so Cluster API does not watch for this.
	remove[admissionv1.ValidatingAdmissionPolicyBinding](l, "$")
	l.awaitRunning(1)
}

func TestTheSSHCheckHasOneKeyForACluster(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	var logins []string
	for _, name := range []string{"$-a", "$-b"} {
		// This Node never joins, so only the check could confirm the machine.
		l.apply("{apiVersion: v1, kind: Node, metadata: {name: " + name + "}, spec: {providerID: 'other://" + name + "'}}")
		l.addMachine(name, withData, "sshCheck: {timeoutSeconds: 1}, "+vsphereVM)
		l.awaitReady(name, "False ProviderIDMismatch")
		remove[corev1.Node](l, name)
		l.awaitReady(name, "False CheckFailed: .*no address in the site's limits.checkNetworks")
		logins = append(logins, string(regexp.MustCompile(`ssh-ed25519 [\w+/]+`).Find(box.VCenter.VMs(l.expand(name))[0].GuestInfo("guestinfo.userdata"))))
	}
	assert.NotEmpty(t, logins[0])
	assert.Len(t, slices.Compact(logins), 1)
	assert.Equal(t, "Cluster", find[corev1.Secret](l, "$-lathe-ssh").OwnerReferences[0].Kind)
}

func TestAddressesFromAPool(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	pool := "poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: lan}"
	l.addMachine("$-a", withData, "addressesFromPools: [{"+pool+"}], staticAddresses: [{address: '2001:db8::7/64'}], "+
		"vsphere: {template: ubuntu-2404, interfaces: [{network: VM Network}]}")
	l.awaitReady("$-a", "False WaitingForIPAddress: .*InClusterIPPool lan .* $-a-lathe-0")
	assert.Empty(t, l.vms())

	l.apply("{apiVersion: ipam.cluster.x-k8s.io/v1beta2, kind: IPAddress, metadata: {name: one}, " +
		"spec: {claimRef: {name: $-a-lathe-0}, " + pool + ", address: 192.0.2.7, prefix: 24, gateway: 192.0.2.1}}")
	require.NoError(t, l.Status().Patch(t.Context(), named[ipamv1.IPAddressClaim](l, "$-a-lathe-0"), l.mergePatch("status: {addressRef: {name: one}}")))
	assert.Subset(t, l.awaitReady("$-a", "True").Status.Addresses, []clusterv1.MachineAddress{
		{Type: "InternalIP", Address: "192.0.2.7"}, {Type: "InternalIP", Address: "2001:db8::7"},
	})

	l.worker.Stop(terminate)
	remove[ipamv1.IPAddressClaim](l, "$-a-lathe-0")
	remove[infrav1.LatheMachine](l, "$-a")
	l.awaitReady("$-a", "Unknown WorkerUnreachable")
	assert.NotNil(t, find[ipamv1.IPAddressClaim](l, "$-a-lathe-0"), "the address is in use until the VM is gone")
	l.startWorker()
	awaitGone[ipamv1.IPAddressClaim](l, "$-a-lathe-0")
	assert.Empty(t, l.vms())
}

func (l *lab) awaitTemplate(name, pattern string) (template *infrav1.LatheMachineTemplate) {
	l.Helper()
	l.awaitMatch(name+"'s Valid", pattern, func() string {
		template = find[infrav1.LatheMachineTemplate](l, name)
		return condition(template.Status.Conditions, "Valid")
	})
	return template
}

func (l *lab) addTemplate(name, spec string) {
	l.Helper()
	l.apply("{" + lathe + ", kind: LatheMachineTemplate, metadata: {name: " + name + "}, spec: {template: {spec: {" + spec + "}}}}")
}

func TestTemplatesAreValidatedAndSized(t *testing.T) {
	l := newLab(t)
	l.addTemplate("unused", vsphereVM)
	l.addTemplate("gpu", "site: {name: vsphere}, vsphere: {template: ubuntu-2404, cpus: 8, pciDevices: [{vgpuProfile: t4}]}")
	l.addTemplate("arm", "site: {name: oci}, oci: {image: ubuntu-2404-arm, shape: VM.Standard.A1.Flex, vnic: {subnet: nodes}}")
	l.addTemplate("wrong", "site: {name: vsphere}, vsphere: {template: ubuntu-2404, diskGiB: 1, folder: $}")

	l.awaitTemplate("unused", "Unknown NoSite")
	assert.JSONEq(t, `{"cpu": "8", "memory": "2Gi", "nvidia.com/gpu": "1"}`, string(must(json.Marshal(l.awaitTemplate("gpu", "True Valid").Status.Capacity))))
	assert.Equal(t, infrav1.NodeInfo{Architecture: "arm64", OperatingSystem: "linux"}, l.awaitTemplate("arm", "True Valid").Status.NodeInfo)
	l.awaitTemplate("wrong", `False InvalidSpec: .*spec.template.spec.vsphere.folder: `)
	box.VCenter.AddFolder(l.name)
	l.awaitTemplate("wrong", `False InvalidSpec: spec.template.spec.vsphere.diskGiB: [^;]*\z`)
}

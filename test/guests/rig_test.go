//go:build guests

package guests

import (
	"encoding/base64"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// This file tests the guests themselves, with no Kubernetes on them.

const countBoots = "#cloud-config\n# Ünïcode, $HOME and 'quotes' stay as they are.\nbootcmd: ['echo boot >>/var/boots']\n"

// withStaticAddress gives its default route twice, as a converted template with a gateway and an address pool does. No
// route has a metric, which the image's cloud-init 22.4 would drop.
const withStaticAddress = `staticAddresses: [{address: 192.0.2.20/24, gateway: 192.0.2.254}]
vsphere:
  template: ubuntu-2404
  interfaces:
    - network: VM Network
      routes: [{to: 0.0.0.0/0, via: 192.0.2.254}, {to: 198.51.100.0/24, via: 192.0.2.253}]
`

const (
	onContainerDisk = `kubevirt: {virtualMachineTemplate: {spec: {template: {spec: {
  domain: {memory: {guest: 1Gi}, devices: {}}, volumes: [{name: root, containerDisk: {image: "example.com/node:v1.33.4"}}]}}}}}`
	onDataVolume = `kubevirt: {virtualMachineTemplate: {spec: {
  dataVolumeTemplates: [{metadata: {name: root}, spec: {
    source: {registry: {url: "docker://example.com/node:1"}}, storage: {resources: {requests: {storage: 20Gi}}}}}],
  template: {spec: {domain: {memory: {guest: 1Gi}, devices: {}}, volumes: [{name: root, dataVolume: {name: root}}]}}}}}`
)

func TestGuests(t *testing.T) {
	scenario(t, func(l *lab) {
		l.checkVSphereGuest()
		l.checkOCIGuest()
		l.checkKubeVirtGuests()
		l.checkNothingIsLeft()
	})
}

func (l *lab) lathe(args ...string) string {
	l.Helper()
	text, err := output(exec.Command(checkout+"/bin/lathe", append([]string{"--server", l.Worker.Addr()}, args...)...))
	require.NoError(l, err)
	return text
}

// boot creates a machine, and checks that its guest has the name and address that Lathe reports.
func (l *lab) boot(site, name, spec string) {
	l.Helper()
	report := l.lathe("machine", "create", name, "--site", site, "--wait",
		"-f", l.writeTemp("spec.yaml", []byte(spec)), "--bootstrap", l.writeTemp("user-data", []byte(countBoots)))
	l.awaitBoots(name, "boot\n")
	l.awaitInGuest(name, "hostname", name+"\n")
	address, err := l.inGuest(name, "hostname -I | tr -d ' \n'")
	require.NoError(l, err)
	require.NotEmpty(l, address)
	assert.Contains(l, report, " "+address+" ")
	l.report("%s has booted", name)
}

// awaitBoots waits until cloud-init has finished, with a line for each boot of this disk.
func (l *lab) awaitBoots(name, lines string) {
	l.Helper()
	l.awaitInGuest(name, `grep -qF '"errors": []' /run/cloud-init/result.json && cat /var/boots`, lines)
}

func (l *lab) checkUserData(name string, want []byte) {
	l.Helper()
	require.Contains(l, string(want), "Ünïcode")
	got, err := l.inGuest(name, "cat /var/lib/cloud/instance/user-data.txt")
	require.NoError(l, err)
	assert.Equal(l, string(want), got)
}

func (l *lab) checkIsOff(name string) {
	l.Helper()
	_, err := l.inGuest(name, "true")
	assert.ErrorContains(l, err, "no guest named")
	assert.Contains(l, l.Guests.Disks(), name)
}

func (l *lab) checkVSphereGuest() {
	const name = "on-vsphere"
	l.boot("vsphere", name, withStaticAddress)
	l.checkStaticNetwork(name)
	l.checkUserData(name, l.VCenter.BootedWith(name))
	l.checkIsolation(name)

	require.NoError(l, l.VCenter.PowerOff(name))
	l.checkIsOff(name)
	require.NoError(l, l.VCenter.PowerOn(name))
	l.awaitBoots(name, "boot\nboot\n")
	l.checkStaticNetwork(name)

	_, _ = l.inGuest(name, "systemctl poweroff") // The command may be ended with the guest.
	l.await("vCenter sees that the guest has halted", func() string { return wait.Unless(!l.VCenter.VMs(name)[0].On, "it is on") })
	l.lathe("machine", "delete", name, "--site", "vsphere")
	log, err := os.ReadFile(l.Guests.LogFile(name))
	require.NoError(l, err)
	assert.Regexp(l, `(?s)Datasource DataSourceVMware.*Datasource DataSourceVMware`, string(log))
	assert.NotContains(l, string(log), "[WARNING]")
}

// checkStaticNetwork checks that a guest has the address and routes of withStaticAddress, each once, and no others.
func (l *lab) checkStaticNetwork(name string) {
	l.Helper()
	l.awaitInGuest(name, "ip -4 -brief address show eth0 | awk '{print $3, $4}'", "192.0.2.20/24 \n")
	routes, err := l.inGuest(name, "ip -4 route | awk '/ via / {$1 = $1; print}'")
	require.NoError(l, err)
	assert.Equal(l, "default via 192.0.2.254 dev eth0 proto static\n198.51.100.0/24 via 192.0.2.253 dev eth0 proto static\n", routes)
}

// checkIsolation only asks whether a guest could write, so that a broken wall harms nothing.
func (l *lab) checkIsolation(name string) {
	writable, err := l.inGuest(name, `
for file in /proc/sys/vm/overcommit_memory /proc/sys/kernel/panic /proc/sys/kernel/core_pattern /sys/power/state \
	/sys/fs/cgroup/memory/memory.limit_in_bytes /sys/fs/cgroup/memory.max /platform /proc/sys/net/ipv4/ip_forward; do
	[ ! -w $file ] || echo $file
done
find /dev -type b`)
	require.NoError(l, err)
	assert.Equal(l, "/proc/sys/net/ipv4/ip_forward\n", writable, "a guest may change only its own network")

	routes, err := os.ReadFile("/proc/net/route")
	require.NoError(l, err)
	assert.NotRegexp(l, `(?m)^\S+\s+00000000\s`, string(routes), "the sandbox has a default route")
}

func (l *lab) checkOCIGuest() {
	const name = "on-oci"
	l.boot("oci", name, "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes}}")
	instance := l.OCI.Live("instances", name)[0]
	userData, err := base64.StdEncoding.DecodeString(instance.At("metadata").Text("user_data"))
	require.NoError(l, err)
	l.checkUserData(name, userData)

	require.NoError(l, l.OCI.Act(instance.Text("id"), "SOFTSTOP"))
	l.await("OCI sees that the guest has halted", func() string {
		state := l.OCI.Live("instances", name)[0].Text("lifecycleState")
		return wait.Unless(state == "STOPPED", state)
	})
	l.checkIsOff(name)
	require.NoError(l, l.OCI.Act(instance.Text("id"), "START"))
	l.awaitBoots(name, "boot\nboot\n")
	l.lathe("machine", "delete", name, "--site", "oci")
}

func (l *lab) checkKubeVirtGuests() {
	const ephemeral, persistent = "on-container-disk", "on-data-volume"
	l.boot("kubevirt", ephemeral, onContainerDisk)
	l.boot("kubevirt", persistent, l.withTemplatesNetwork(onDataVolume))
	const readMAC = "cat /sys/class/net/eth0/address"
	firstMAC, err := l.inGuest(persistent, readMAC)
	require.NoError(l, err)
	l.awaitInGuest(ephemeral, "kubeadm version -o short", olderVersion+"\n")
	var vm virt.VirtualMachine
	require.NoError(l, l.KubeVirt.Client.Get(l.Context(), client.ObjectKey{Namespace: "default", Name: ephemeral}, &vm))
	userData, err := l.KubeVirt.UserData(l.Context(), &vm)
	require.NoError(l, err)
	l.checkUserData(ephemeral, userData)

	// A reboot keeps the instance, and with it even a container disk.
	for _, name := range []string{ephemeral, persistent} {
		l.lathe("machine", "bootstrap", name, "--site", "kubevirt", "--node-joined")
	}
	l.lathe("machine", "reboot", ephemeral, "--site", "kubevirt", "--wait")
	l.awaitBoots(ephemeral, "boot\nboot\n")
	assert.Contains(l, l.lathe("machine", "get", ephemeral, "--site", "kubevirt", "-o", "json"), "POWER_STATE_DONE")
	l.lathe("machine", "reboot", ephemeral, "--site", "kubevirt", "--wait", "--force")
	l.awaitBoots(ephemeral, "boot\nboot\nboot\n")
	l.awaitReason(ephemeral, "RUNNING")
	assert.Equal(l, 3, l.KubeVirt.Boots("default", ephemeral))
	assert.Contains(l, l.lathe("machine", "console", ephemeral, "--site", "kubevirt"), "Datasource DataSourceConfigDrive")

	l.management.kubectl("patch", "virtualmachines", ephemeral, persistent, "--type=merge", "--patch", "spec: {runStrategy: Halted}")
	l.await("a container disk goes with its instance", func() string {
		instances := l.management.kubectl("get", "virtualmachineinstances", "-o", "name")
		return wait.Unless(instances == "" && len(l.Guests.Disks()) == 1, instances)
	})
	l.checkIsOff(persistent)
	l.management.kubectl("patch", "virtualmachines", ephemeral, persistent, "--type=merge", "--patch", "spec: {runStrategy: Always}")
	l.awaitBoots(persistent, "boot\nboot\n")
	l.awaitBoots(ephemeral, "boot\n")
	secondMAC, err := l.inGuest(persistent, readMAC)
	require.NoError(l, err)
	assert.NotEqual(l, firstMAC, secondMAC, "a new instance has a new card")
	l.awaitInGuest(persistent, "ip -4 -oneline address show eth0 | wc -l", "1\n")
	l.awaitReason(persistent, "RUNNING")
	l.awaitReason(ephemeral, "ROOT_DISK_LOST")
	l.lathe("machine", "delete", ephemeral, persistent, "--site", "kubevirt")
}

// withTemplatesNetwork adds the released template's dataSource and networkData to a spec.
func (l *lab) withTemplatesNetwork(spec string) string {
	template, err := os.ReadFile(checkout + "/deploy/templates/cluster-template-kubevirt.yaml")
	require.NoError(l, err)
	fields := regexp.MustCompile(`(dataSource|networkData): .*`).FindAllString(string(template), 2)
	require.Len(l, fields, 2)
	return strings.Replace(spec, "kubevirt: {", "kubevirt: {"+strings.Join(fields, ", ")+", ", 1)
}

// awaitReason waits until Lathe gives a reason for a machine on KubeVirt.
func (l *lab) awaitReason(name, reason string) {
	l.Helper()
	l.await(name+" is reported with "+reason, func() string {
		report := l.lathe("machine", "get", name, "--site", "kubevirt", "-o", "json")
		return wait.Unless(strings.Contains(report, `"`+reason+`"`), report)
	})
}

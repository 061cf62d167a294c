package vsphere

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

var (
	latheKeys     = []string{marksKey, planKey, progressKey}
	guestInfoKeys = []string{metadataKey, metadataKey + ".encoding", userDataKey, userDataKey + ".encoding"}
)

func (l *lab) runFor(tenant, name string) {
	l.t.Helper()
	l.As(tenant).Run(l.As(tenant).Request(name, plainSpec))
}

func (l *lab) setKeyOf(name, key, value string) error {
	return l.sim.Reconfigure(name, types.VirtualMachineConfigSpec{ExtraConfig: []types.BaseOptionValue{option(key, value)}})
}

func cloneOf(template string) string { return "vsphere: {template: " + template + "}" }

func TestNoFormOfAnotherTenantsMachineIsATemplate(t *testing.T) {
	l := newLab(t)
	for _, test := range []struct {
		name string
		// change is what an administrator does to the VM. It returns the name of the VM to clone.
		change func(vm string) (string, error)
		// hasMarks means that the VM still says whose it is.
		hasMarks bool
	}{
		{"template", func(vm string) (string, error) { return vm, l.sim.Publish(vm) }, true},
		{"cloned", func(vm string) (string, error) { return "copy", l.sim.Copy(vm, "copy", false) }, true},
		{"restored", func(vm string) (string, error) { return "backup", l.sim.Copy(vm, "backup", true) }, true},
		{"no-marks", func(vm string) (string, error) { return vm, l.sim.RemoveKeys(vm, marksKey) }, false},
		{"no-keys", func(vm string) (string, error) { return vm, l.sim.RemoveKeys(vm, latheKeys...) }, false},
		{"only-data", func(vm string) (string, error) {
			return vm, l.sim.RemoveKeys(vm, append(slices.Clone(latheKeys), metadataKey)...)
		}, false},
		{"copy-without-keys", func(vm string) (string, error) {
			require.NoError(t, l.sim.Copy(vm, "bare", false))
			return "bare", l.sim.RemoveKeys("bare", latheKeys...)
		}, false},
		{"damaged-template", func(vm string) (string, error) {
			require.NoError(t, l.setKeyOf(vm, marksKey, "{"))
			return vm, l.sim.Publish(vm)
		}, false},
	} {
		l.runFor("team-a", test.name)
		source, err := test.change(test.name)
		require.NoError(t, err)
		for _, template := range []string{source, l.vm(source).ID} {
			problems := l.As("team-b").RefusedMachine(cloneOf(template))
			assert.Equal(t, map[string]string{specPath + "template": fmt.Sprintf("template %q was not found", template)}, problems, test.name)
		}
		assert.NoError(t, l.As("").Create("admins-"+test.name, cloneOf(source)), test.name)
		if test.hasMarks {
			assert.NoError(t, l.As("team-a").Create("own-"+test.name, cloneOf(source)), test.name)
		}
	}
}

func TestASnapshotOfAnotherTenantsMachineIsNotCloned(t *testing.T) {
	l := newLab(t)
	l.runFor("team-a", "a")
	require.NoError(t, l.sim.Publish("a"))
	require.NoError(t, l.sim.RemoveKeys("a", slices.Concat(latheKeys, guestInfoKeys)...))

	for _, choice := range []string{"snapshot: " + vcenter.Snapshot, "cloneMode: Linked", "cloneMode: LinkedIfPossible"} {
		problems := l.As("team-b").RefusedMachine(cloneOf("a, " + choice))
		assert.Contains(t, problems[specPath+"snapshot"], "not this tenant's", choice)
	}
	assert.NoError(t, l.As("team-a").Create("own", cloneOf("a, cloneMode: Linked")))
	assert.NoError(t, l.As("team-b").Create("b", cloneOf("a")), "the administrator has cleaned the template itself")
}

func TestTemplatesThatAreNoTenantsStayOpen(t *testing.T) {
	l := newLab(t)
	l.run("golden", plainSpec)
	assert.Contains(t, l.As("team-a").RefusedMachine(cloneOf("golden")), specPath+"template")
	require.NoError(t, l.sim.Publish("golden"))
	require.NoError(t, l.sim.Copy(vcenter.Template, "built", false))
	require.NoError(t, l.setKeyOf("built", userDataKey, "I2Nsb3VkLWNvbmZpZwo="))
	require.NoError(t, l.setKeyOf("built", userDataKey+".encoding", "base64"))

	assert.NoError(t, l.As("team-a").Create("a", cloneOf("golden")))
	assert.NoError(t, l.As("team-a").Create("b", cloneOf("built")))
}

func TestATenantsMachineShadowsNoTemplate(t *testing.T) {
	l := newLab(t)
	l.sim.AddFolder("team-a")
	teamA := l.As("team-a")
	teamA.Run(teamA.Request(vcenter.Template, cloneOf(vcenter.Template+", folder: team-a")))
	other := l.another()
	assert.NoError(t, other.As("team-b").Create("b", plainSpec))
	assert.NoError(t, other.As("").Create("c", plainSpec))
	for _, clone := range l.sim.Clones() {
		assert.Equal(t, l.sim.VMs(vcenter.Template)[0].ID, clone.This.Value)
	}
}

func TestATenantsExtraConfigStaysInsideItsVM(t *testing.T) {
	l := newLab(t)
	outside := []string{
		"scsi0:1.fileName=a.vmdk", "SCSI0:1.FILENAME=a.vmdk", "scsi0:1.present=TRUE", "scsi1.sharedBus=physical", "sata0:1.fileName=a",
		"ide1:0.deviceType=atapi-cdrom", "nvme0:0.redo=a", "floppy0.fileName=a", "serial0.fileType=network", "parallel0.fileName=a",
		"ethernet1.networkName=b", "Ethernet0.dvs.portId=7", "ethernet0.opaqueNetwork.id=b", "ethernet0.address=00:50:56:00:00:01",
		"pciPassthru0.id=0000:3b:00.0", "usb.autoConnect.device0=path:1", "sharedFolder0.hostPath=a", "log.fileName=a", "nvram=a",
		"workingDir=a", "sched.swap.derivedName=a", "sched.swap.dir=a", "uuid.action=create", "UUID.BIOS=a", "vc.uuid=a",
		"RemoteDisplay.vnc.enabled=TRUE", "RemoteDisplay.vnc.port=5901", "debugStub.listen.guest64=TRUE", "checkpoint.vmState=a",
		"suspend.directory=a", "extendedConfigFile=a", "efi64.filename=a", "fileSearchPath=a", "sched.mem.pshare.salt=a", "wwn.node=a",
		"later.key=/vmfs/volumes/ds/a", "later.key2=../a/a.vmdk", "later.key3=[LocalDS_0] a/a.vmdk", "LATHE.marks=a", "guestinfo.UserData=a",
	}
	inside := []string{
		"disk.EnableUUID=TRUE", "pciPassthru.use64bitMMIO=TRUE", "pciPassthru.64bitMMIOSizeGB=64", "ethernet0.ctxPerDev=1",
		"floppy0.present=FALSE", "RemoteDisplay.maxConnections=1", "RemoteDisplay.vnc.enabled=false", "log.keepOld=10",
		"isolation.tools.copy.disable=TRUE", "sched.cpu.latencySensitivity=high", "numa.vcpu.preferHT=TRUE", "guestinfo.file=/etc/motd",
		"vmci0.unrestricted=FALSE", "uuid.action=keep", "ethernet0.uptCompatibility=TRUE",
	}
	spec := func(settings []string) string {
		var pairs []string
		for _, setting := range settings {
			key, value, _ := strings.Cut(setting, "=")
			pairs = append(pairs, fmt.Sprintf("%q: %q", key, value))
		}
		return cloneOf(vcenter.Template + ", extraConfig: {" + strings.Join(pairs, ", ") + "}")
	}

	// An error names at most 12 fields.
	for settings := range slices.Chunk(outside, 12) {
		problems := l.As("team-a").RefusedMachine(spec(settings))
		for _, setting := range settings {
			key, _, _ := strings.Cut(setting, "=")
			assert.Contains(t, problems, fmt.Sprintf("%sextra_config[%q]", specPath, key))
		}
	}
	assert.NoError(t, l.As("team-a").Create("tuned", spec(inside)))
	assert.NoError(t, l.As("").Create("admins", spec([]string{"serial0.fileName=a", "ethernet1.networkName=b"})))
}

func TestATenantIsNotShownTheMatchesOfAName(t *testing.T) {
	l := newLab(t)
	l.sim.AddFolder("team-a", "nodes")
	l.sim.AddFolder("team-b", "nodes")
	require.NoError(t, l.sim.AddCluster("team-a-hosts"))
	require.NoError(t, l.sim.Copy(vcenter.Template, vcenter.Template, false, "team-a"))
	machine := cloneOf(vcenter.Template + ", folder: nodes")
	cluster := "endpoint: {host: 192.0.2.1}\nvsphere: {failureDomains: [{name: d, computeCluster: DC0_C0, folder: nodes}]}"

	problems := l.As("team-b").RefusedMachine(machine)
	assert.Len(t, problems, 3)
	assert.NotContains(t, fmt.Sprint(problems, l.As("team-b").RefusedCluster(cluster)), "team-a")
	assert.Contains(t, l.As("").RefusedMachine(machine)[specPath+"folder"], "/DC0/vm/team-a/nodes")

	misconfigured := l.another(func(site *lathev1.VSphereSite) { site.Folder, site.ResourcePool = "nodes", vcenter.Cluster })
	err := misconfigured.As("team-b").Create("b", cloneOf("/DC0/vm/"+vcenter.Template))
	require.ErrorContains(t, err, "ambiguous")
	assert.NotContains(t, err.Error(), "team-a")
}

func TestAClusterOfTheSameNameHasItsOwnRules(t *testing.T) {
	l := newLab(t)
	l.sim.AddHostGroup("rack", 0, 1)
	const spec = "endpoint: {host: 192.0.2.1}\nvsphere: {failureDomains: [{name: d, computeCluster: DC0_C0, hostGroup: rack}]}"
	join := func(tenant workertest.Tenant, name string) {
		request := tenant.Request(name, "failureDomain: d\n"+plainSpec)
		request.Cluster = tenant.EnsureUntilReady("c", spec)
		tenant.Run(request)
	}
	join(l.As("team-a"), "a")
	before := l.sim.Rules()
	require.NotEmpty(t, before)

	teamB := l.As("team-b")
	join(teamB, "b")
	assert.Subset(t, l.sim.Rules(), before)
	teamB.DeleteUntilGone("b", "")
	wait.For(t, "the cluster to be gone", func() string {
		answer, err := l.Clusters.Delete(t.Context(), &lathev1.DeleteClusterRequest{Ref: teamB.Ref("c")})
		require.NoError(t, err)
		return wait.Unless(answer.GetGone(), answer)
	})
	assert.Equal(t, before, l.sim.Rules())
}

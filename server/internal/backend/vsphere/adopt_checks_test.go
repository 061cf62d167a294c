package vsphere

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func providerIDOf(vm vcenter.VM) string { return providerIDPrefix + vm.Config.Uuid }

func TestAProviderIDMustNameOneVMOfTheSite(t *testing.T) {
	l := newLab(t, func(site *lathev1.VSphereSite) { site.Datacenter = vcenter.Datacenter })
	made := l.runCAPV(vcenter.CAPVSpec{Name: "a"})
	for _, malformed := range []string{made.BIOSUUID, "vsphere://", "vsphere://a", "oci://" + made.BIOSUUID, "vsphere://{" + made.BIOSUUID + "}"} {
		l.requireAdoptRefused(adoptRequest("a", malformed), fault.InvalidRequest, "provider_id")
	}
	l.requireAdoptRefused(adoptRequest("a", providerIDPrefix+uuid.NewString()), fault.MachineNotFound, "BIOS UUID")
	l.requireAdoptRefused(adoptRequest("a", providerIDPrefix+l.vm("a").Config.InstanceUuid), fault.MachineNotFound, "BIOS UUID")

	_, err := l.sim.AddDatacenter("DC1")
	require.NoError(t, err)
	require.NoError(t, l.sim.CopyToDatacenter(vcenter.Template, "DC1", "far"))
	require.NoError(t, l.sim.PowerOn("far"))
	far := providerIDOf(l.vm("far"))
	l.requireAdoptRefused(adoptRequest("far", far), fault.MachineNotFound, "other_datacenters")
	l.another(withDC1).mustAdopt("far", far)
	l.another(func(site *lathev1.VSphereSite) { site.Datacenter = "DC1" }).
		requireAdoptRefused(adoptRequest("far", far), fault.AdoptRefused, "another main datacenter")

	require.NoError(t, l.sim.Copy("a", "restored", true))
	l.requireAdoptRefused(adoptRequest("a", made.ProviderID), fault.AdoptRefused, made.ID+" and "+l.vm("restored").ID)
}

func TestAVMThatLatheCouldNotManageIsRefused(t *testing.T) {
	t.Parallel()
	for words, spoil := range map[string]func(*lab) error{
		"switched off": func(l *lab) error { return l.sim.PowerOff("a") },
		"suspended":    func(l *lab) error { return l.sim.Suspend("a") },
		"template": func(l *lab) error {
			require.NoError(l.t, l.sim.PowerOff("a"))
			return l.sim.MarkAsTemplate("a")
		},
		"disconnected": func(l *lab) error { return l.sim.SetConnection("a", types.VirtualMachineConnectionStateDisconnected) },
		"question":     func(l *lab) error { return l.sim.Ask("a", outOfSpace, "button.retry") },
		"damaged":      func(l *lab) error { return l.setKeyOf("a", marksKey, "{") },
		"com.example.operator": func(l *lab) error {
			return l.sim.Reconfigure("a", types.VirtualMachineConfigSpec{ManagedBy: &types.ManagedByInfo{ExtensionKey: "com.example.operator"}})
		},
		"lacks: VirtualMachine.Inventory.Delete": func(l *lab) error {
			l.sim.Revoke("VirtualMachine.Inventory.Delete")
			return nil
		},
	} {
		t.Run(words, func(t *testing.T) {
			l := newLab(t)
			made := l.runCAPV(vcenter.CAPVSpec{Name: "a"})
			require.NoError(t, spoil(l))
			l.requireAdoptRefused(adoptRequest("a", made.ProviderID), fault.AdoptRefused, words)
		})
	}
}

func TestAMarkedVMIsAdoptedOnlyAsWhatItIs(t *testing.T) {
	l := newLab(t)
	made := l.runCAPV(vcenter.CAPVSpec{Name: "a"})
	l.mustAdopt("a", made.ProviderID)

	l.requireAdoptRefused(adoptRequest("b", made.ProviderID), fault.AdoptRefused, `already machine "a"`)
	strangers := adoptRequest("b", made.ProviderID)
	strangers.Ref.Tenant = "team-b"
	l.requireAdoptRefused(strangers, fault.NotOwned, "another owner or tenant")
	otherSpec := adoptRequest("a", made.ProviderID)
	otherSpec.Spec = workertest.Spec(t, plainSpec)
	l.requireAdoptRefused(otherSpec, fault.SpecMismatch, "another spec")

	require.NoError(t, l.sim.Copy("a", "restored", true))
	require.NoError(t, l.sim.Copy("a", "copy", false))
	require.NoError(t, l.sim.PowerOn("copy"))
	assert.Equal(t, made.ID, l.mustAdopt("a", made.ProviderID).GetMachine().GetLocation().GetId())
	l.requireAdoptRefused(adoptRequest("copy", providerIDOf(l.vm("copy"))), fault.AdoptRefused, `a copy of machine "a"`)

	l.DeleteUntilGone("a")
	require.Len(t, l.sim.VMs(""), 2)
	l.requireAdoptRefused(adoptRequest("a", made.ProviderID), fault.AdoptRefused, `a copy of machine "a"`)
	l.removeKeys(l.vm("copy").ID, "lathe.")
	l.mustAdopt("copy", providerIDOf(l.vm("copy")))
}

func TestATenantAdoptsOnlyWhereItsSpecsCouldPutAVM(t *testing.T) {
	l := newLab(t)
	l.sim.AddFolder("team-a")
	pools := map[string]string{}
	for _, name := range []string{"team-a", "team-b"} {
		id, err := l.sim.AddResourcePool(name)
		require.NoError(t, err)
		pools[name] = id
	}
	l.Worker = l.withConfig(`allow: {folders: ["{tenant}", "/DC0/vm/{tenant}"], pools: ["{tenant}"]}`)
	for name, test := range map[string]struct {
		folder     []string
		pool, list string
	}{
		"listed":         {[]string{"team-a"}, "team-a", ""},
		"defaults":       {nil, "", ""},
		"others-folder":  {[]string{"team-b"}, "team-a", "allow.folders"},
		"others-pool":    {[]string{"team-a"}, "team-b", "allow.pools"},
		"borrowed-label": {[]string{"team-b", "team-a"}, "team-a", "allow.folders"},
	} {
		request := adoptRequest(name, l.runCAPV(vcenter.CAPVSpec{Name: name, Folder: test.folder, Pool: pools[test.pool]}).ProviderID)
		request.Ref.Tenant = "team-a"
		if test.list != "" {
			l.requireAdoptRefused(request, fault.AdoptRefused, test.list)
			// An administrator has no bounds.
			request.Ref.Tenant = ""
		}
		_, err := l.Machines.Adopt(t.Context(), request)
		assert.NoError(t, err, name)
	}
}

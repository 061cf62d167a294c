package conformance

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestVSphere(t *testing.T) { runSimulated(t, startVSphere) }

type vsphere struct {
	t   *testing.T
	sim *vcenter.VCenter
}

func startVSphere(t *testing.T) platform {
	sim, err := vcenter.Start(vcenter.Options{BootTime: 20 * time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	sim.AddHostGroup("rack", 0, 1)
	return &vsphere{t: t, sim: sim}
}

func (p *vsphere) Fixture() fixture {
	spec := func(template string) *lathev1.MachineSpec {
		return &lathev1.MachineSpec{Backend: &lathev1.MachineSpec_Vsphere{Vsphere: &lathev1.VSphereMachine{Template: template}}}
	}
	return fixture{
		Site: &lathev1.InlineSite{Backend: &lathev1.InlineSite_Vsphere{Vsphere: &lathev1.VSphereSite{
			Url: p.sim.URL, Username: vcenter.Username, Password: p.sim.Password(), Ca: p.sim.CA(),
		}}},
		SettleTime: 200 * time.Millisecond,
		Secrets:    []string{p.sim.Password()},
		Spec:       spec(vcenter.Template),
		BadSpec:    spec("no-such-template"), BadField: "spec.vsphere.template", BadValue: "no-such-template",
		StaticAddress: "192.0.2.10/24", StaticSpec: spec(vcenter.Template),
		Cluster: &lathev1.ClusterSpec{
			Endpoint: &lathev1.Endpoint{Host: "192.0.2.1"},
			Backend: &lathev1.ClusterSpec_Vsphere{Vsphere: &lathev1.VSphereCluster{
				FailureDomains: []*lathev1.VSphereFailureDomain{{Name: "rack", ComputeCluster: vcenter.Cluster, HostGroup: "rack"}},
			}},
		},
		OwnNetwork:     &lathev1.ClusterSpec{},
		ClusterMachine: changed(spec(vcenter.Template), func(s *lathev1.MachineSpec) { s.FailureDomain = "rack" }),
	}
}

func (p *vsphere) Elsewhere() platform { return startVSphere(p.t) }

func (p *vsphere) Instances(name string) (instances []instance) {
	for _, vm := range p.sim.VMs(name) {
		data := slices.Concat(vm.GuestInfo("guestinfo.userdata"), vm.GuestInfo("guestinfo.ignition.config.data"))
		instances = append(instances, instance{ID: vm.ID, On: vm.On, Data: data})
	}
	return instances
}

func (p *vsphere) Leftovers() []string {
	left, err := p.sim.Disks()
	require.NoError(p.t, err)
	for _, vm := range p.sim.VMs("") {
		left = append(left, "VM "+vm.Name)
	}
	return append(left, p.sim.Rules()...)
}

func (p *vsphere) AddForeign(name string) func() string {
	require.NoError(p.t, p.sim.Copy(vcenter.Template, name, false))
	require.NoError(p.t, p.sim.PowerOn(name))
	p.t.Cleanup(func() { p.Remove(name) })
	return func() string {
		described, err := json.Marshal(p.sim.VMs(name))
		require.NoError(p.t, err)
		return string(described)
	}
}

func (p *vsphere) AddFromOwnProvider(name string, data []byte) string {
	vm, err := p.sim.CreateCAPVMachine(vcenter.CAPVSpec{Name: name, UserData: data, DataDisksGiB: []int64{1}})
	require.NoError(p.t, err)
	p.t.Cleanup(func() { require.NoError(p.t, p.sim.DestroyCAPVMachine(vm.BIOSUUID)) })
	wait.For(p.t, "the VM's address", func() string {
		now, _ := p.sim.FindCAPVMachine(vm.BIOSUUID)
		return wait.Unless(len(now.Addresses) > 0, "none")
	})
	return vm.ProviderID
}

func (p *vsphere) PowerOff(name string) { require.NoError(p.t, p.sim.PowerOff(name)) }
func (p *vsphere) Remove(name string)   { require.NoError(p.t, p.sim.Destroy(name)) }
func (p *vsphere) Outage() func()       { return p.sim.Outage() }
func (p *vsphere) Forbid() func()       { return p.sim.HideVMs() }
func (p *vsphere) SlowBuilds() func()   { return p.sim.HoldTasks("CloneVM_Task") }

func (p *vsphere) LoseCreateAnswer() func() bool { return p.sim.LoseNextAnswer("CloneVM_Task") }

func (p *vsphere) StallCreate() (func() bool, func()) { return p.sim.StallNextCall("CloneVM_Task") }

func (p *vsphere) LoseChangeAnswer() func() bool {
	return p.sim.LoseNextAnswer("ReconfigureComputeResource_Task")
}
func (p *vsphere) KeepAnswers() { p.sim.KeepAnswers() }

func (p *vsphere) Boots(name string) int { return p.sim.Boots(name) }
func (p *vsphere) OfferInventory()       {}

// Hang hangs every guest of the case's platform, which is all that the simulator offers.
func (p *vsphere) Hang(string) { p.t.Cleanup(p.sim.IgnoreShutdown()) }

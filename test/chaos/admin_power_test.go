package chaos

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// operableVM is a machine that an administrator can switch off, and have Lathe adopt.
type operableVM interface {
	// providerID is the one that `lathe machine adopt` takes.
	providerID() string
	// switchOff cuts the power without Lathe.
	switchOff(context.Context) error
}

var (
	_ operableVM = kubeVM{}
	_ operableVM = ociResource{}
	_ operableVM = vsphereVM{}
)

func (v kubeVM) providerID() string { return "kubevirt://" + v.key.Name }

// switchOff marks the VM, so that a repeat after a lost answer cannot stop one that has been started since.
func (v kubeVM) switchOff(ctx context.Context) error {
	const mark = "chaos/switched-off"
	object := &virt.VirtualMachine{}
	if err := v.admin.Get(ctx, v.key, object); err != nil || metav1.HasAnnotation(object.ObjectMeta, mark) {
		return err
	}
	changes := client.MergeFrom(object.DeepCopy())
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, mark, "")
	object.Spec.RunStrategy = new(virt.RunStrategyHalted)
	return v.admin.Patch(ctx, object, changes)
}

func (o ociResource) providerID() string { return "oci://" + o.ocid }

func (o ociResource) switchOff(context.Context) error { return o.sim.Act(o.ocid, "STOP") }

func (v vsphereVM) providerID() string { return "vsphere://" + v.sim.VMs(v.selector())[0].Config.Uuid }

func (v vsphereVM) switchOff(context.Context) error { return v.sim.PowerOff(v.selector()) }

package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/flowcontrol"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type kubeVirtSite struct{ KubeconfigData string }

type kubeVirtSpec struct {
	VirtualMachineTemplate virt.VirtualMachine `json:"virtualMachineTemplate"`
}

// kubeVirt makes two requests to create a machine, and one to delete it.
type kubeVirt struct {
	inventory
	client    client.Client
	namespace string
}

func openKubeVirt(ctx context.Context, site kubeVirtSite) (platform, error) {
	kubeconfig, err := clientcmd.NewClientConfigFromBytes([]byte(site.KubeconfigData))
	if err != nil {
		return nil, err
	}
	namespace, _, err := kubeconfig.Namespace()
	if err != nil {
		return nil, err
	}
	config, err := kubeconfig.ClientConfig()
	if err != nil {
		return nil, err
	}
	config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(kubeVirtRequestsPerSecond, kubeVirtRequestsPerSecond)
	connection, err := connect(ctx, config)
	if err != nil {
		return nil, err
	}
	k := &kubeVirt{client: connection.GetClient(), namespace: namespace}
	if err := watch(ctx, connection.GetCache(), &virt.VirtualMachineInstance{}, k.instanceChanged); err != nil {
		return nil, err
	}
	return k, nil
}

// instanceChanged takes the end of the instance for the end of the machine, which saves a watch of the VMs.
func (k *kubeVirt) instanceChanged(instance *virt.VirtualMachineInstance, isGone bool) {
	k.update(instance.Name, func(vm *vmState) {
		vm.isGone = isGone
		if cards := instance.Status.Interfaces; len(cards) > 0 {
			vm.address = firstRoutable(cards[0].IPs)
		}
	})
}

func (k *kubeVirt) providerID(m *machine) string { return "kubevirt://" + m.Name }

// create copies the bootstrap data to a Secret that the VM owns. KubeVirt cannot read Cluster API's own, which has
// another key and may be in another namespace, and it takes at most 2 KiB within the VM.
func (k *kubeVirt) create(ctx context.Context, m *machine, data []byte) error {
	vm := &virt.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: k.namespace, Name: m.Name}, Spec: m.spec.KubeVirt.VirtualMachineTemplate.Spec}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: k.namespace, Name: m.Name + "-userdata"}, Data: map[string][]byte{"userdata": data}}
	vm.Spec.RunStrategy = new(virt.RunStrategyAlways)
	vm.Spec.Template.Spec.Volumes = append(vm.Spec.Template.Spec.Volumes, virt.Volume{Name: "cloudinit", VolumeSource: virt.VolumeSource{
		CloudInitConfigDrive: &virt.CloudInitConfigDriveSource{UserDataSecretRef: &corev1.LocalObjectReference{Name: secret.Name}},
	}})
	if err := k.client.Create(ctx, vm); err != nil {
		return err
	}
	secret.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(vm, virt.VirtualMachineGroupVersionKind)}
	return k.client.Create(ctx, secret)
}

func (k *kubeVirt) start(_ context.Context, m *machine) (string, error) {
	return k.awaitAddress(m), nil
}

func (k *kubeVirt) delete(ctx context.Context, m *machine) error {
	return k.client.Delete(ctx, &virt.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: k.namespace, Name: m.Name}})
}

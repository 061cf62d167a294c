package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// This file creates and deletes objects as cluster-api-provider-kubevirt (CAPK) does, without Lathe. Comments name
// CAPK's files. Every call can be repeated.

const (
	capkRoleLabel      = "cluster.x-k8s.io/role"
	capkClusterLabel   = "cluster.x-k8s.io/cluster-name"
	capkControlPlane   = "control-plane"
	capkCloudInit      = "cloudinitvolume"
	capkAPIServerPort  = 6443
	capkNameLabel      = "capk.cluster.x-k8s.io/kubevirt-machine-name"
	capkNamespaceLabel = "capk.cluster.x-k8s.io/kubevirt-machine-namespace"
)

// CAPKMachine is what CAPK reads from a KubevirtMachine, its Machine and its bootstrap Secret.
type CAPKMachine struct {
	// Namespace is the VM's. Name is that of the VM and of the KubevirtMachine.
	Namespace, Name string
	// MachineNamespace is the KubevirtMachine's. The default is Namespace.
	MachineNamespace string
	Cluster          string
	ControlPlane     bool
	// Template is the KubevirtMachine's spec.virtualMachineTemplate. Its labels, annotations and spec are used.
	Template virt.VirtualMachine
	// BootstrapSecret is the Machine's spec.bootstrap.dataSecretName, and BootstrapLabels are that Secret's labels.
	BootstrapSecret string
	BootstrapLabels map[string]string
	// UserData is stored as it is. CAPK would add a user with its SSH key to a cloud-config.
	UserData []byte
}

// ProviderID returns the ID that CAPK gives the machine and its Node.
func (m CAPKMachine) ProviderID() string { return "kubevirt://" + m.Name }

// UserDataSecret returns the name of CAPK's copy of the bootstrap data.
func (m CAPKMachine) UserDataSecret() string { return m.BootstrapSecret + "-userdata" }

// CreateCAPKMachine stores the user data in a Secret without an owner, and then creates the VM unless it exists. The
// template's run strategy decides whether the VM starts.
func (c *Cluster) CreateCAPKMachine(ctx context.Context, m CAPKMachine) error {
	if m.Template.Spec.Template == nil {
		return errors.New("the VM's template has no spec.template")
	}
	// See reconcileKubevirtBootstrapSecret in controllers/kubevirtmachine_controller.go.
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: m.UserDataSecret(), Labels: m.BootstrapLabels}}
	_, err := controllerutil.CreateOrUpdate(ctx, c.Client, secret, func() error {
		secret.Type = "cluster.x-k8s.io/secret"
		secret.Data = map[string][]byte{"userdata": m.UserData}
		return nil
	})
	if err != nil {
		return fmt.Errorf("storing the user data: %w", err)
	}
	return client.IgnoreAlreadyExists(c.Client.Create(ctx, m.virtualMachine()))
}

// virtualMachine returns the VM that pkg/kubevirt/utils.go builds, with the labels that Create in machine.go adds.
func (m CAPKMachine) virtualMachine() *virt.VirtualMachine {
	own := labels.Set{
		"kubevirt.io/vm":   m.Name,
		"name":             m.Name,
		capkRoleLabel:      "worker",
		capkClusterLabel:   m.Cluster,
		capkNameLabel:      m.Name,
		capkNamespaceLabel: cmp.Or(m.MachineNamespace, m.Namespace),
	}
	if m.ControlPlane {
		own[capkRoleLabel] = capkControlPlane
	}
	vm := &virt.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: m.Namespace, Name: m.Name, Labels: labels.Merge(m.Template.Labels, own), Annotations: maps.Clone(m.Template.Annotations),
		},
		Spec: *m.Template.Spec.DeepCopy(),
	}
	instance := vm.Spec.Template
	instance.ObjectMeta.Labels = labels.Merge(instance.ObjectMeta.Labels, own)
	for i := range vm.Spec.DataVolumeTemplates {
		disk := &vm.Spec.DataVolumeTemplates[i]
		prefixed := m.Name + "-" + disk.Name
		renameDisk(instance.Spec.Volumes, disk.Name, prefixed)
		disk.Name = prefixed
	}
	drive := &virt.CloudInitConfigDriveSource{UserDataSecretRef: &corev1.LocalObjectReference{Name: m.UserDataSecret()}}
	instance.Spec.Volumes = append(instance.Spec.Volumes, virt.Volume{Name: capkCloudInit, VolumeSource: virt.VolumeSource{CloudInitConfigDrive: drive}})
	devices := &instance.Spec.Domain.Devices
	devices.Disks = append(devices.Disks, virt.Disk{Name: capkCloudInit, DiskDevice: virt.DiskDevice{Disk: &virt.DiskTarget{Bus: virt.DiskBusVirtio}}})
	return vm
}

func renameDisk(volumes []virt.Volume, from, to string) {
	for _, volume := range volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil && claim.ClaimName == from {
			claim.ClaimName = to
		}
		if disk := volume.DataVolume; disk != nil && disk.Name == from {
			disk.Name = to
		}
	}
}

// CAPKAddresses returns the addresses of all of the VM's interfaces, unfiltered as in pkg/kubevirt/machine.go. It
// returns none until the instance is ready.
func (c *Cluster) CAPKAddresses(ctx context.Context, namespace, name string) ([]string, error) {
	instance := &virt.VirtualMachineInstance{}
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, instance); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if !isReady(instance) {
		return nil, nil
	}
	var addresses []string
	for _, card := range instance.Status.Interfaces {
		addresses = append(addresses, card.IPs...)
	}
	return addresses, nil
}

// DeleteCAPKMachine deletes the user data and the VM by their names, whoever has marked them. It uses only the
// machine's Namespace, Name and BootstrapSecret, and does not wait for the VM to go.
func (c *Cluster) DeleteCAPKMachine(ctx context.Context, m CAPKMachine) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: m.UserDataSecret()}}
	if err := c.Client.Delete(ctx, secret); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting the user data: %w", err)
	}
	vm := &virt.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name}}
	return client.IgnoreNotFound(c.Client.Delete(ctx, vm))
}

// CreateCAPKService creates the Service "<cluster>-lb" unless it exists, as pkg/loadbalancer/loadbalancer.go does, and
// returns it. An empty type means ClusterIP. The cluster's endpoint is port 6443 of the Service's cluster IP, or of its
// first ingress address if it is a LoadBalancer.
func (c *Cluster) CreateCAPKService(ctx context.Context, namespace, cluster string, kind corev1.ServiceType) (*corev1.Service, error) {
	service := capkService(namespace, cluster)
	service.Labels = map[string]string{capkClusterLabel: cluster}
	service.Spec = corev1.ServiceSpec{
		Type:     kind,
		Ports:    []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: capkAPIServerPort, TargetPort: intstr.FromInt32(capkAPIServerPort)}},
		Selector: map[string]string{capkRoleLabel: capkControlPlane, capkClusterLabel: cluster},
	}
	if err := c.Client.Create(ctx, service); client.IgnoreAlreadyExists(err) != nil {
		return nil, err
	}
	stored := &corev1.Service{}
	return stored, c.Client.Get(ctx, client.ObjectKeyFromObject(service), stored)
}

// DeleteCAPKService deletes the Service "<cluster>-lb".
func (c *Cluster) DeleteCAPKService(ctx context.Context, namespace, cluster string) error {
	return client.IgnoreNotFound(c.Client.Delete(ctx, capkService(namespace, cluster)))
}

func capkService(namespace, cluster string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cluster + "-lb"}}
}

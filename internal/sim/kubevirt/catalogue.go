package kubevirt

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// Image is the name of the DataSource that AddCatalogue makes.
const Image = "ubuntu-2404"

// catalogue has %[1]s for the namespace, and %[2]s for the image. The sizes are those of KubeVirt's common-instancetypes.
const catalogue = `
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: %[1]q, name: %[2]s-disk},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}}
---
{apiVersion: cdi.kubevirt.io/v1beta1, kind: DataSource, metadata: {namespace: %[1]q, name: %[2]s},
  spec: {source: {pvc: {namespace: %[1]q, name: %[2]s-disk}}}}
---
{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {namespace: %[1]q, name: lan},
  spec: {config: '{"cniVersion": "1.0.0", "type": "bridge", "bridge": "br0"}'}}
---
{apiVersion: instancetype.kubevirt.io/v1beta1, kind: VirtualMachineClusterInstancetype, metadata: {name: u1.medium},
  spec: {cpu: {guest: 1}, memory: {guest: 4Gi}}}
---
{apiVersion: instancetype.kubevirt.io/v1beta1, kind: VirtualMachineClusterInstancetype, metadata: {name: u1.large},
  spec: {cpu: {guest: 2}, memory: {guest: 8Gi}}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: standard}, provisioner: sim.lathe.cluster.x-k8s.io}
`

// AddCatalogue gives a namespace an image and a network, and the cluster two instance types and a storage class.
func (c *Cluster) AddCatalogue(ctx context.Context, namespace string) error {
	for text := range strings.SplitSeq(fmt.Sprintf(catalogue, namespace, Image), "\n---\n") {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), object); err != nil {
			return err
		}
		if err := c.Client.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("creating %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// applyInstanceType writes the size of the VM's instance type into its instance, as cpu.go and memory.go in KubeVirt's
// pkg/instancetype/apply do. An instance type that is missing changes nothing.
func (p *scope) applyInstanceType(ctx context.Context) error {
	matcher := p.vm.Spec.Instancetype
	if matcher == nil || matcher.Name == "" {
		return nil
	}
	found := &unstructured.Unstructured{}
	found.SetAPIVersion("instancetype.kubevirt.io/v1beta1")
	found.SetKind("VirtualMachineClusterInstancetype")
	if kind := strings.ToLower(matcher.Kind); kind != "" && !strings.Contains(kind, "cluster") {
		found.SetKind("VirtualMachineInstancetype")
	}
	if err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.vm.Namespace, Name: matcher.Name}, found); err != nil {
		return client.IgnoreNotFound(err)
	}
	domain := &p.instance.Spec.Domain
	cpus, _, _ := unstructured.NestedInt64(found.Object, "spec", "cpu", "guest")
	domain.CPU = &virt.CPU{Sockets: uint32(cpus), Cores: 1, Threads: 1}
	text, _, _ := unstructured.NestedString(found.Object, "spec", "memory", "guest")
	memory, err := resource.ParseQuantity(text)
	domain.Memory = &virt.Memory{Guest: &memory}
	return err
}

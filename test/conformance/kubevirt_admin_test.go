package conformance

import (
	"fmt"
	"maps"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

const (
	kubeVirtPrefix = "lathe.cluster.x-k8s.io/"
	// servicePrefix starts the id of a Service. A VM's id is its namespace and name.
	servicePrefix = "service:"
)

// read fills object with the one of a name, and reports whether there is one.
func (p *kubeVirt) read(name string, object client.Object) bool {
	err := p.cluster.Client.Get(p.ctx, client.ObjectKey{Namespace: p.namespaces[0], Name: name}, object)
	if apierrors.IsNotFound(err) {
		return false
	}
	require.NoError(p.t, err)
	return true
}

// object returns the VM or Service with an id, and whether it exists.
func (p *kubeVirt) object(id string) (client.Object, bool) {
	if name, isService := strings.CutPrefix(id, servicePrefix); isService {
		service := &corev1.Service{}
		return service, p.read(name, service)
	}
	vm := &virt.VirtualMachine{}
	return vm, p.read(strings.TrimPrefix(id, p.namespaces[0]+"/"), vm)
}

func (p *kubeVirt) vmWithID(id string) *virt.VirtualMachine {
	object, exists := p.object(id)
	require.True(p.t, exists, "there is no %s", id)
	return object.(*virt.VirtualMachine)
}

// describeObject leaves out the versions, which move whenever KubeVirt updates an instance's status.
func describeObject(object client.Object) string {
	return fmt.Sprintln(object.GetName(), object.GetUID(), object.GetDeletionTimestamp(), object.GetLabels(), object.GetAnnotations())
}

// Describe includes a VM's Secret and, once the VM runs, its instance and disks.
func (p *kubeVirt) Describe(id string) string {
	object, exists := p.object(id)
	if !exists {
		return ""
	}
	described := describeObject(object)
	vm, isVM := object.(*virt.VirtualMachine)
	if !isVM {
		return described + object.GetResourceVersion()
	}
	described += fmt.Sprintln(vm.Generation)
	add := func(name string, part client.Object) {
		if p.read(name, part) {
			described += describeObject(part)
		}
	}
	add(secretOf(vm).Name, &corev1.Secret{})
	if *vm.Spec.RunStrategy != virt.RunStrategyHalted {
		add(vm.Name, &virt.VirtualMachineInstance{})
		for _, disk := range vm.Spec.DataVolumeTemplates {
			add(disk.Name, &cdi.DataVolume{})
		}
	}
	return described
}

// secretOf returns a VM's reference to the Secret with its bootstrap data.
func secretOf(vm *virt.VirtualMachine) *corev1.LocalObjectReference {
	for _, volume := range vm.Spec.Template.Spec.Volumes {
		if volume.CloudInitConfigDrive != nil {
			return volume.CloudInitConfigDrive.UserDataSecretRef
		}
		if volume.CloudInitNoCloud != nil {
			return volume.CloudInitNoCloud.UserDataSecretRef
		}
	}
	return nil
}

func (p *kubeVirt) CurrentRun(id string) string {
	instance := &virt.VirtualMachineInstance{}
	p.read(p.vmWithID(id).Name, instance)
	return fmt.Sprint(instance.UID, instance.DeletionTimestamp)
}

// portable returns the metadata that a backup or a clone keeps.
func portable(object client.Object, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: name, Labels: object.GetLabels(), Annotations: object.GetAnnotations()}
}

// create makes an object that lasts until the case ends.
func (p *kubeVirt) create(object client.Object) {
	require.NoError(p.t, p.cluster.Client.Create(p.ctx, object))
	p.t.Cleanup(func() {
		require.NoError(p.t, client.IgnoreNotFound(p.cluster.Client.Delete(p.ctx, object)))
		wait.For(p.t, object.GetName()+" to go", func() string { return wait.Unless(!p.read(object.GetName(), object), "it") })
	})
}

// createVM is create for a VM. When the case ends, it waits until the VM's disks have gone too.
func (p *kubeVirt) createVM(vm *virt.VirtualMachine) {
	p.t.Cleanup(func() {
		for _, disk := range vm.Spec.DataVolumeTemplates {
			wait.For(p.t, disk.Name+" to go", func() string { return wait.Unless(!p.read(disk.Name, &cdi.DataVolume{}), "it") })
		}
	})
	p.create(vm)
}

func (p *kubeVirt) awaitRunning(vm *virt.VirtualMachine) (id string) {
	wait.For(p.t, "the copy to run", func() string { return wait.Unless(p.vm(vm.Name).Status.Ready, "not ready") })
	return vm.Namespace + "/" + vm.Name
}

// save returns a machine's VM and Secret, ready to be made again with a suffix on every name.
func (p *kubeVirt) save(id, suffix string) (*virt.VirtualMachine, *corev1.Secret) {
	original, secret := p.vmWithID(id), &corev1.Secret{}
	require.True(p.t, p.read(secretOf(original).Name, secret))
	vm := &virt.VirtualMachine{ObjectMeta: portable(original, original.Name+suffix), Spec: original.Spec}
	secretOf(vm).Name += suffix
	for i := range vm.Spec.DataVolumeTemplates {
		vm.Spec.DataVolumeTemplates[i].Name += suffix
	}
	for _, volume := range vm.Spec.Template.Spec.Volumes {
		if volume.DataVolume != nil {
			volume.DataVolume.Name += suffix
		}
	}
	return vm, &corev1.Secret{ObjectMeta: portable(secret, secret.Name+suffix), Data: secret.Data}
}

func (p *kubeVirt) Copy(id string) []string {
	vm, secret := p.save(id, "-copy")
	p.createVM(vm)
	secret.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(vm, virt.VirtualMachineGroupVersionKind)}
	p.create(secret)
	return []string{p.awaitRunning(vm)}
}

// BackUp restores the Secret without an owner, since the UID in its owner reference is gone.
func (p *kubeVirt) BackUp(id string) func() string {
	vm, secret := p.save(id, "")
	return func() string {
		p.create(secret)
		p.createVM(vm)
		return p.awaitRunning(vm)
	}
}

// edit changes the labels and annotations of a VM or Service.
func (p *kubeVirt) edit(id string, change func(labels, annotations map[string]string)) {
	object, exists := p.object(id)
	require.True(p.t, exists, "there is no %s", id)
	patch := client.MergeFrom(object.DeepCopyObject().(client.Object))
	labels, annotations := map[string]string{}, map[string]string{}
	maps.Copy(labels, object.GetLabels())
	maps.Copy(annotations, object.GetAnnotations())
	change(labels, annotations)
	object.SetLabels(labels)
	object.SetAnnotations(annotations)
	require.NoError(p.t, p.cluster.Client.Patch(p.ctx, object, patch))
}

func (p *kubeVirt) RemoveMarks(id string) func() {
	saved, _ := p.object(id)
	isMark := func(key, _ string) bool { return strings.HasPrefix(key, kubeVirtPrefix) }
	p.edit(id, func(labels, annotations map[string]string) {
		maps.DeleteFunc(labels, isMark)
		maps.DeleteFunc(annotations, isMark)
	})
	return func() {
		p.edit(id, func(labels, annotations map[string]string) {
			maps.Copy(labels, saved.GetLabels())
			maps.Copy(annotations, saved.GetAnnotations())
		})
	}
}

func (p *kubeVirt) ChangeOwner(id, from, to string) {
	p.edit(id, func(_, annotations map[string]string) {
		const key = kubeVirtPrefix + "marks"
		annotations[key] = strings.Replace(annotations[key], `"`+from+`"`, `"`+to+`"`, 1)
	})
}

func (p *kubeVirt) Progress(id string) string {
	return p.vmWithID(id).Annotations[kubeVirtPrefix+"progress"]
}

func (p *kubeVirt) SetProgress(id, value string) {
	p.edit(id, func(_, annotations map[string]string) {
		delete(annotations, kubeVirtPrefix+"progress")
		if value != "" {
			annotations[kubeVirtPrefix+"progress"] = value
		}
	})
}

func (p *kubeVirt) ClusterParts(name string) (ids []string) {
	var list corev1.ServiceList
	require.NoError(p.t, p.cluster.Client.List(p.ctx, &list, client.InNamespace(p.namespaces[0]), client.MatchingLabels{kubeVirtPrefix + "cluster": name}))
	for _, service := range list.Items {
		ids = append(ids, servicePrefix+service.Name)
	}
	return ids
}

func (p *kubeVirt) CopyClusterPart(id string) string {
	object, _ := p.object(id)
	original := object.(*corev1.Service)
	service := &corev1.Service{
		ObjectMeta: portable(original, original.Name+"-copy"),
		Spec:       corev1.ServiceSpec{Selector: original.Spec.Selector, Ports: original.Spec.Ports},
	}
	p.create(service)
	return servicePrefix + service.Name
}

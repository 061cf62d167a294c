package chaos

import (
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	secretKind     = corev1.SchemeGroupVersion.WithKind("Secret")
	serviceKind    = corev1.SchemeGroupVersion.WithKind("Service")
	dataVolumeKind = cdi.SchemeGroupVersion.WithKind("DataVolume")
)

// kubeObject is any object. By itself it stands for a cluster's Service.
type kubeObject struct {
	admin client.Client
	kind  schema.GroupVersionKind
	key   client.ObjectKey
}

func (o kubeObject) id() string { return o.key.String() }

func (o kubeObject) get(ctx context.Context) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(o.kind)
	return object, o.admin.Get(ctx, o.key, object)
}

// addTo adds the object to a description, but for what changes with its status. It returns nil if the object has gone.
func (o kubeObject) addTo(ctx context.Context, d *description) (*unstructured.Unstructured, error) {
	object, err := o.get(ctx)
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	lasting := object.DeepCopy()
	delete(lasting.Object, "status")
	lasting.SetResourceVersion("")
	lasting.SetGeneration(0)
	lasting.SetManagedFields(nil)
	return object, d.addPart(o.kind.Kind+" "+o.key.Name, lasting.Object)
}

func (o kubeObject) describe(ctx context.Context) (description, error) {
	d := description{Running: true}
	_, err := o.addTo(ctx, &d)
	return d, err
}

// markFields are the fields of an object's metadata that hold marks.
var markFields = []string{"labels", "annotations"}

func isKubeMark(key, _ string) bool { return strings.HasPrefix(key, "lathe.cluster.x-k8s.io/") }

// marks starts each key with its field, as in "labels lathe.cluster.x-k8s.io/machine".
func (o kubeObject) marks(ctx context.Context) (map[string]string, error) {
	object, err := o.get(ctx)
	if err != nil {
		return nil, err
	}
	marks := map[string]string{}
	for _, field := range markFields {
		entries, _, err := unstructured.NestedStringMap(object.Object, "metadata", field)
		if err != nil {
			return nil, err
		}
		for key, value := range entries {
			if isKubeMark(key, value) {
				marks[field+" "+key] = value
			}
		}
	}
	return marks, nil
}

func (o kubeObject) setMarks(ctx context.Context, marks map[string]string) error {
	object, err := o.get(ctx)
	if err != nil {
		return err
	}
	edited := map[string]map[string]string{"labels": {}, "annotations": {}}
	maps.Copy(edited["labels"], object.GetLabels())
	maps.Copy(edited["annotations"], object.GetAnnotations())
	for _, entries := range edited {
		maps.DeleteFunc(entries, isKubeMark)
	}
	for fieldAndKey, value := range marks {
		field, key, _ := strings.Cut(fieldAndKey, " ")
		edited[field][key] = value
	}
	object.SetLabels(edited["labels"])
	object.SetAnnotations(edited["annotations"])
	return o.admin.Update(ctx, object)
}

// kubeVM is a VirtualMachine with its instance, Secret and data volumes.
type kubeVM struct {
	kubeObject
	parts []kubeObject
}

func newKubeVM(admin client.Client, object *virt.VirtualMachine) kubeVM {
	named := func(kind schema.GroupVersionKind, name string) kubeObject {
		return kubeObject{admin: admin, kind: kind, key: client.ObjectKey{Namespace: object.Namespace, Name: name}}
	}
	v := kubeVM{kubeObject: named(virt.VirtualMachineGroupVersionKind, object.Name)}
	v.parts = append(v.parts, named(virt.VirtualMachineInstanceGroupVersionKind, object.Name))
	for _, disk := range object.Spec.DataVolumeTemplates {
		v.parts = append(v.parts, named(dataVolumeKind, disk.Name))
	}
	if secret := secretOf(object); secret != nil {
		v.parts = append(v.parts, named(secretKind, secret.Name))
	}
	return v
}

// secretOf returns the VM's reference to its bootstrap data, or nil.
func secretOf(object *virt.VirtualMachine) *corev1.LocalObjectReference {
	for _, volume := range object.Spec.Template.Spec.Volumes {
		if volume.CloudInitConfigDrive != nil {
			return volume.CloudInitConfigDrive.UserDataSecretRef
		}
	}
	return nil
}

func findKubeVMs(ctx context.Context, admin client.Client, key client.ObjectKey) ([]vm, error) {
	object := &virt.VirtualMachine{}
	if err := admin.Get(ctx, key, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return []vm{newKubeVM(admin, object)}, nil
}

func (v kubeVM) describe(ctx context.Context) (d description, err error) {
	for _, part := range append([]kubeObject{v.kubeObject}, v.parts...) {
		object, err := part.addTo(ctx, &d)
		switch {
		case err != nil:
			return d, err
		case object == nil:
		case part.kind == secretKind:
			d.Data, _, _ = unstructured.NestedString(object.Object, "data", "userdata")
		case part.kind == virt.VirtualMachineInstanceGroupVersionKind:
			phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
			d.Running = phase == string(virt.Running) && object.GetDeletionTimestamp() == nil
			d.Boot = string(object.GetUID())
		}
	}
	return d, nil
}

// copy gives the copy a Secret and disks of its own, which have the original's marks too. Only a restore keeps the
// firmware's UUID.
func (v kubeVM) copy(ctx context.Context, name string, asRestore bool) (vm, error) {
	original := &virt.VirtualMachine{}
	if err := v.admin.Get(ctx, v.key, original); err != nil {
		return nil, err
	}
	secret := &corev1.Secret{}
	if err := v.admin.Get(ctx, client.ObjectKey{Namespace: v.key.Namespace, Name: secretOf(original).Name}, secret); err != nil {
		return nil, err
	}
	copied := &virt.VirtualMachine{ObjectMeta: copyMeta(original.ObjectMeta, name), Spec: original.Spec}
	renameParts(&copied.Spec, v.key.Name, name)
	if !asRestore {
		copied.Spec.Template.Spec.Domain.Firmware = nil
	}
	err := v.admin.Create(ctx, copied)
	if apierrors.IsAlreadyExists(err) {
		err = v.admin.Get(ctx, client.ObjectKeyFromObject(copied), copied)
	}
	if err != nil {
		return nil, err
	}
	secret.ObjectMeta = copyMeta(secret.ObjectMeta, secretOf(copied).Name)
	secret.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(copied, virt.VirtualMachineGroupVersionKind)}
	return newKubeVM(v.admin, copied), client.IgnoreAlreadyExists(v.admin.Create(ctx, secret))
}

func copyMeta(original metav1.ObjectMeta, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: original.Namespace, Name: name, Labels: original.Labels, Annotations: original.Annotations}
}

// renameParts renames a VM's Secret and data volumes, whose names start with the VM's.
func renameParts(spec *virt.VirtualMachineSpec, from, to string) {
	rename := func(name *string) { *name = to + strings.TrimPrefix(*name, from) }
	for i := range spec.DataVolumeTemplates {
		rename(&spec.DataVolumeTemplates[i].Name)
	}
	for _, volume := range spec.Template.Spec.Volumes {
		if volume.DataVolume != nil {
			rename(&volume.DataVolume.Name)
		}
		if volume.CloudInitConfigDrive != nil {
			rename(&volume.CloudInitConfigDrive.UserDataSecretRef.Name)
		}
	}
}

func (v kubeVM) remove(ctx context.Context) error {
	object := &virt.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: v.key.Namespace, Name: v.key.Name}}
	return client.IgnoreNotFound(v.admin.Delete(ctx, object))
}

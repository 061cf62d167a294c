package kubevirt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// maxConflicts bounds the attempts at writes that have a resourceVersion as their precondition. It is above maxRounds,
// because each of KubeVirt's own status updates can fail one.
const maxConflicts = 10

// errChanged means that a write was not made, because its object had changed or gone since it was read.
var errChanged = errors.New("the object has changed")

// retryIfChanged repeats an attempt, which must read its objects anew, while it fails with errChanged.
func retryIfChanged(attempt func() error) error {
	for range maxConflicts {
		if err := attempt(); !errors.Is(err, errChanged) {
			return err
		}
	}
	return fault.New(fault.BackendBusy, "something else keeps changing the VM or its objects")
}

// editable is an object whose marks Adopt and Release change. VMs and instances are whole. Any other kind has only its
// metadata, so that no Secret's data reaches the worker.
type editable struct {
	kind resource
	*unstructured.Unstructured
}

var kindNames = map[resource]string{
	vms: "VM", instances: "VirtualMachineInstance", secrets: "Secret", dataVolumes: "DataVolume", claims: "PersistentVolumeClaim",
}

func (e *editable) String() string {
	return kindNames[e.kind] + " " + e.GetNamespace() + "/" + e.GetName()
}

func (e *editable) tree() tree { return tree{fields: e.Object, bad: &fault.Fields{}} }

// readWhole returns nil if there is no such object.
func (s *site) readWhole(ctx context.Context, kind resource, key backend.Key) (*editable, error) {
	object, err := s.objects.Resource(kind).Namespace(key.Scope).Get(ctx, key.Name, metav1.GetOptions{})
	if isAbsent(err, key.Name) {
		return nil, nil
	}
	if err != nil {
		return nil, classify(err)
	}
	return &editable{kind, object}, nil
}

// readMetadata returns nil if there is no such object. It does so too for a claim that the site may not read, since that
// right is optional.
func (s *site) readMetadata(ctx context.Context, kind resource, key backend.Key) (*editable, error) {
	if kind == dataVolumes {
		// A site's rights on data volumes include list, and not get.
		found, err := s.listMetadata(ctx, kind, key.Scope, metav1.ListOptions{FieldSelector: "metadata.name=" + key.Name})
		if err != nil || len(found) == 0 {
			return nil, classify(err)
		}
		return found[0], nil
	}
	object, err := s.headers.Resource(kind).Namespace(key.Scope).Get(ctx, key.Name, metav1.GetOptions{})
	if isAbsent(err, key.Name) || (kind == claims && apierrors.IsForbidden(err)) {
		return nil, nil
	}
	if err != nil {
		return nil, classify(err)
	}
	return newEditable(kind, object)
}

// listMetadata does not classify its error.
func (s *site) listMetadata(ctx context.Context, kind resource, namespace string, options metav1.ListOptions) ([]*editable, error) {
	list, err := s.headers.Resource(kind).Namespace(namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	found := make([]*editable, len(list.Items))
	for i := range list.Items {
		found[i], err = newEditable(kind, &list.Items[i])
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func newEditable(kind resource, object *metav1.PartialObjectMetadata) (*editable, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	return &editable{kind, &unstructured.Unstructured{Object: fields}}, err
}

// edit changes an object in place, and patches the cluster's with the difference, if there is one. It fails with
// errChanged unless the cluster's is still as it was read.
func (s *site) edit(ctx context.Context, object *editable, change func(*editable)) error {
	before := object.DeepCopy()
	change(object)
	if reflect.DeepEqual(before.Object, object.Object) {
		return nil
	}
	// This puts the resourceVersion in the patch, where it is a precondition.
	before.SetResourceVersion("")
	patch, err := mergePatch(before, object.Unstructured)
	if err != nil {
		return fmt.Errorf("preparing a change to %s: %w", object, err)
	}
	patched, err := s.headers.Resource(object.kind).Namespace(object.GetNamespace()).Patch(ctx, object.GetName(), types.MergePatchType, patch,
		metav1.PatchOptions{FieldManager: fieldManager})
	if apierrors.IsConflict(err) || isAbsent(err, object.GetName()) {
		return errChanged
	}
	if err != nil {
		return fmt.Errorf("changing the marks of %s: %w", object, classify(err))
	}
	object.SetResourceVersion(patched.ResourceVersion)
	return nil
}

func mergePatch(before, after *unstructured.Unstructured) ([]byte, error) {
	original, err := json.Marshal(before.Object)
	if err != nil {
		return nil, err
	}
	modified, err := json.Marshal(after.Object)
	if err != nil {
		return nil, err
	}
	return jsonmergepatch.CreateThreeWayJSONMergePatch(original, modified, original)
}

// requireEditRights fails unless the site may patch all of the objects, so that a missing right stops a call before its
// first write.
func (s *site) requireEditRights(ctx context.Context, namespace string, objects []*editable) error {
	var rights []right
	for _, object := range objects {
		if needed := patchRight(object.kind); !slices.Contains(rights, needed) {
			rights = append(rights, needed)
		}
	}
	return s.requireRights(ctx, namespace, rights)
}

// setEntries adds labels or annotations, as field says, to an object or a template.
func setEntries(holder tree, field string, entries map[string]string) {
	existing := holder.ensure("metadata", field)
	for key, value := range entries {
		existing.fields[key] = value
	}
}

// removeEntries undoes setEntries, including the empty objects that it would leave.
func removeEntries(holder tree, field string, keys ...string) {
	metadata := holder.at("metadata")
	existing := metadata.at(field)
	if !slices.ContainsFunc(keys, existing.has) {
		return
	}
	for _, key := range keys {
		delete(existing.fields, key)
	}
	if len(existing.fields) == 0 {
		delete(metadata.fields, field)
	}
	if len(metadata.fields) == 0 {
		delete(holder.fields, "metadata")
	}
}

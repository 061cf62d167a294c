package adopt

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// needsStatusAnnotation is on an object that has been created from the journal, until it has its status too.
const needsStatusAnnotation = "lathe.cluster.x-k8s.io/needs-status"

// restoreOld creates again, fenced, each old object that --finish has deleted or clusterctl move has left behind. New
// UIDs do no harm, since the old providers find a VM by its name, BIOS UUID or OCID.
func (r *run) restoreOld(ctx context.Context, j *journal) error {
	// A deletion cannot be taken back, so one that a killed --finish has begun is completed first.
	var deleting []*unstructured.Unstructured
	for _, saved := range j.Old {
		live, err := getLive(ctx, r, saved)
		if ignoreAbsent(err) != nil {
			return err
		}
		if err == nil && live.GetDeletionTimestamp() != nil {
			deleting = append(deleting, saved)
		}
	}
	if err := r.deleteOld(ctx, deleting); err != nil {
		return err
	}
	for _, saved := range j.Old {
		if err := r.restoreObject(ctx, saved); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) restoreObject(ctx context.Context, saved *unstructured.Unstructured) error {
	live, err := getLive(ctx, r, saved)
	if isAbsent(err) {
		live, err = r.recreate(ctx, saved)
	}
	if err != nil || live.GetAnnotations()[needsStatusAnnotation] == "" {
		return err
	}
	// Without its status, Cluster API would take the failure domains off the Cluster, and a provider a machine for new.
	patch, err := json.Marshal(map[string]any{"status": saved.Object["status"]})
	if err != nil {
		return err
	}
	if err := r.checkMayWrite(ctx); err != nil {
		return err
	}
	if err := r.Kubernetes.Status().Patch(ctx, live, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("the status of %s: %w", describe(saved), err)
	}
	return update(ctx, r, saved, func(object *unstructured.Unstructured) { setOrRemoveAnnotation(object, needsStatusAnnotation, "") })
}

func (r *run) recreate(ctx context.Context, saved *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	object := saved.DeepCopy()
	object.SetUID("")
	object.SetResourceVersion("")
	delete(object.Object, "status")
	if !isTemplate(object) {
		r.fence(object)
		if saved.Object["status"] != nil {
			setOrRemoveAnnotation(object, needsStatusAnnotation, "true")
		}
	}
	var owners []metav1.OwnerReference
	for _, owner := range object.GetOwnerReferences() {
		live, err := r.withLiveUIDs(ctx, owner)
		// Another cluster that shared a template may have gone.
		if ignoreAbsent(err) != nil {
			return nil, err
		}
		owners = append(owners, live...)
	}
	object.SetOwnerReferences(owners)
	return object, r.create(ctx, object)
}

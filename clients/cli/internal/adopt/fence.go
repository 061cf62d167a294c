package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const (
	// replacedLabel has the Cluster's name on each fenced object, so that --finish finds them even after the Cluster is gone.
	replacedLabel = "lathe.cluster.x-k8s.io/replaced"
	// noteAnnotation explains a fenced object to whoever finds it, as when it holds up the deletion of its namespace.
	noteAnnotation = "lathe.cluster.x-k8s.io/note"
)

// clonedFromAnnotations name the template that an object was made from. A KubeadmControlPlane replaces a machine whose
// object names another template than its own, but not one whose object names none. So a fenced object goes without
// them, in case the control plane's cache still has a Machine that refers to it when the Cluster resumes.
var clonedFromAnnotations = []string{clusterv1.TemplateClonedFromNameAnnotation, clusterv1.TemplateClonedFromGroupKindAnnotation}

// fenced returns the old objects that their provider acts on.
func (j *journal) fenced() []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(j.Old), isTemplate)
}

func isMachineOrCluster(owner metav1.OwnerReference) bool {
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
	return kind.Group == clusterv1.GroupVersion.Group && (kind.Kind == "Machine" || kind.Kind == clusterv1.ClusterKind)
}

// fence makes the old provider leave an object alone, even if it is deleted. The KubeVirt provider ignores the pause,
// and stops only at an object without an owner. The vSphere provider deletes a cluster that has no owner, unless it is paused.
func (r *run) fence(object *unstructured.Unstructured) {
	pauseObject(object)
	removeOwners(object, isMachineOrCluster)
	for _, key := range clonedFromAnnotations {
		setOrRemoveAnnotation(object, key, "")
	}
	labels := object.GetLabels()
	if labels == nil {
		labels = map[string]string{}
	}
	labels[replacedLabel] = r.Cluster
	object.SetLabels(labels)
	setOrRemoveAnnotation(object, noteAnnotation,
		"Lathe has taken over, so no controller removes this object or its finalizer. Never unpause it. Remove it with: "+r.command("--finish"))
}

func checkFenced(object *unstructured.Unstructured) error {
	if !hasPausedAnnotation(object) || slices.ContainsFunc(object.GetOwnerReferences(), isMachineOrCluster) {
		return errors.New("something has unpaused it or given it an owner, so deleting it could delete what it stands for")
	}
	return nil
}

func (r *run) fenceOld(ctx context.Context, j *journal) error {
	for _, object := range j.fenced() {
		if err := update(ctx, r, object, r.fence); err != nil {
			return err
		}
	}
	return nil
}

// refenceOld takes away the owner that Cluster API gives to an object whenever a Machine refers to it. If an --undo was
// called off after --finish, the objects are gone.
func (r *run) refenceOld(ctx context.Context, j *journal) error {
	for _, object := range j.fenced() {
		if err := update(ctx, r, object, r.fence); ignoreAbsent(err) != nil {
			return err
		}
	}
	return nil
}

// unfenceOld gives the old objects their owners back, and lets their provider act on them.
func (r *run) unfenceOld(ctx context.Context, j *journal) error {
	for _, saved := range j.fenced() {
		wanted := slices.DeleteFunc(saved.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return !isMachineOrCluster(owner) })
		owners, err := r.withLiveUIDs(ctx, wanted...)
		if isAbsent(err) {
			r.printf("  %s stays fenced, since its Machine is gone; delete it and its VM yourself", describe(saved))
			continue
		}
		if err != nil {
			return fmt.Errorf("%s: %w", describe(saved), err)
		}
		err = update(ctx, r, saved, func(object *unstructured.Unstructured) {
			addOwners(object, owners)
			unpauseObject(object)
			for _, key := range clonedFromAnnotations {
				setOrRemoveAnnotation(object, key, saved.GetAnnotations()[key])
			}
			unstructured.RemoveNestedField(object.Object, "metadata", "labels", replacedLabel)
			unstructured.RemoveNestedField(object.Object, "metadata", "annotations", noteAnnotation)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

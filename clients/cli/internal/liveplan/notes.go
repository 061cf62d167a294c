package liveplan

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// whyIdle says why the controller would never apply a plan, and is empty if it would.
func (d *differ) whyIdle(next *infrav1.LatheClusterPlan) string {
	switch {
	case next.DeletionTimestamp != nil:
		return "The plan is being deleted, so an edit has no effect."
	case d.cluster != nil && d.cluster.DeletionTimestamp != nil:
		return "The plan's Cluster is being deleted, so an edit has no effect."
	case d.cluster == nil && next.Spec.Made != nil:
		return "The plan has spec.made and no Cluster, so it makes nothing. Remove spec.made to make a new cluster."
	}
	return ""
}

// notes returns what could keep an edit from taking effect as the diff says.
func (d *differ) notes(next *infrav1.LatheClusterPlan, fields []FieldChange) (notes []string) {
	if d.plan == nil {
		return nil
	}
	if d.isPaused() {
		notes = append(notes, "The plan or its Cluster is paused, so none of this happens until it is resumed.")
	}
	if d.controlPlane != nil && metav1.HasAnnotation(d.controlPlane.ObjectMeta, clusterv1.PausedAnnotation) {
		notes = append(notes, fmt.Sprintf("KubeadmControlPlane %s is paused, so its machines stay until it is resumed.", d.controlPlane.Name))
	}
	for _, deployment := range d.deployments {
		if ptr.Deref(deployment.Spec.Paused, false) || metav1.HasAnnotation(deployment.ObjectMeta, clusterv1.PausedAnnotation) {
			notes = append(notes, fmt.Sprintf("MachineDeployment %s is paused, so it replaces no machine until it is resumed.", deployment.Name))
		}
	}
	if kept := keptByKubectlApply(next, fields); len(kept) > 0 {
		notes = append(notes, fmt.Sprintf("`kubectl apply` would keep %s, since it did not set that. `kubectl replace` makes the edit as shown.", strings.Join(kept, " and ")))
	}
	return notes
}

// keptByKubectlApply returns the removed fields that were not in the file that kubectl last applied, such as those of a
// later `kubectl patch`. kubectl replaces a list as a whole, so nothing within one is kept.
func keptByKubectlApply(live *infrav1.LatheClusterPlan, fields []FieldChange) (paths []string) {
	var applied struct {
		Spec map[string]any `json:"spec"`
	}
	if err := json.Unmarshal([]byte(live.Annotations[corev1.LastAppliedConfigAnnotation]), &applied); err != nil {
		return nil
	}
	known := pathsIn("spec", applied.Spec)
	for _, field := range fields {
		isInList := strings.Contains(strings.ReplaceAll(field.Path, `["`, ""), "[")
		if field.New == nil && !isInList && !slices.Contains(known, field.Path) {
			paths = append(paths, field.Path)
		}
	}
	return paths
}

// pathsIn returns the path of each field of a JSON object, and of the objects in it.
func pathsIn(path string, fields map[string]any) (paths []string) {
	for key, value := range fields {
		inner, _ := value.(map[string]any)
		paths = append(paths, fieldPath(path, key))
		paths = append(paths, pathsIn(fieldPath(path, key), inner)...)
	}
	return paths
}

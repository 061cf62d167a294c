package adopt

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func checkCluster(inv *inventory, f *findings) {
	cluster := inv.cluster
	name := describe(cluster)
	if cluster.Spec.Topology.IsDefined() {
		f.refuse("%s: it has the ClusterClass %s, and Cluster API lets no class change a cluster's kinds", name, cluster.Spec.Topology.ClassRef.Name)
	}
	isOurPause := phaseOf(cluster) == applying
	if (isPaused(cluster) && !isOurPause) || hasPausedAnnotation(cluster) {
		f.refuse("%s: it is paused; unpause it, since the move ends by doing so", name)
	}
	if !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) || !cluster.Spec.ControlPlaneEndpoint.IsValid() {
		f.refuse("%s: its infrastructure is not provisioned, or it has no endpoint yet", name)
	}
	for _, object := range inv.referrers() {
		checkNotDeleting(object, f)
		warnOfGitOps(object, f)
	}
}

func checkNotDeleting(object client.Object, f *findings) {
	if object.GetDeletionTimestamp() != nil {
		f.refuse("%s: it is being deleted", describe(object))
	}
}

func checkMachines(inv *inventory, f *findings) {
	for _, machine := range inv.machines {
		name := describe(machine)
		node := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)
		isNodeDeleted := node != nil && node.Reason == clusterv1.MachineNodeDeletedReason
		if machine.Spec.ProviderID == "" || !machine.Status.NodeRef.IsDefined() || isNodeDeleted {
			f.refuse("%s: it has no Node; wait for that, or delete the Machine", name)
		}
		isMarked := metav1.HasAnnotation(machine.ObjectMeta, clusterv1.RemediateMachineAnnotation)
		if isMarked || meta.IsStatusConditionFalse(machine.Status.Conditions, clusterv1.MachineOwnerRemediatedCondition) {
			f.refuse("%s: it is waiting to be remediated", name)
		}
		if meta.IsStatusConditionFalse(machine.Status.Conditions, clusterv1.MachineUpToDateCondition) {
			f.refuse("%s: it is not up to date; let the rollout end", name)
		}
	}
}

// busyConditions are true of a group of machines that is about to gain or lose one.
var busyConditions = []string{
	clusterv1.RollingOutCondition, clusterv1.ScalingUpCondition, clusterv1.ScalingDownCondition, clusterv1.RemediatingCondition,
}

func checkGroups(inv *inventory, f *findings) {
	for _, group := range inv.groups() {
		for _, busy := range busyConditions {
			if meta.IsStatusConditionTrue(group.GetConditions(), busy) {
				f.refuse("%s: it is %s; let that end", describe(group), busy)
			}
		}
	}
	// The conditions lag behind an edit, and a paused MachineDeployment never shows it.
	for _, set := range inv.sets {
		if inv.isRetired(set) && ptr.Deref(set.Spec.Replicas, 0) > 0 {
			f.refuse("%s: it has machines from an earlier template of its MachineDeployment; let the rollout end", describe(set))
		}
	}
}

// checkOtherKinds looks for what makes machines in a way that is not known here.
func (r *run) checkOtherKinds(ctx context.Context, inv *inventory, f *findings) error {
	pools, err := r.listByKind(ctx, clusterv1.GroupVersion.WithKind("MachinePool").GroupKind())
	if err != nil {
		return err
	}
	for _, pool := range pools {
		if textAt(pool, "spec", "clusterName") == r.Cluster {
			f.refuse("%s: Lathe has no machine pools; replace it with a MachineDeployment", describe(pool))
		}
	}

	ref := inv.cluster.Spec.ControlPlaneRef
	if !ref.IsDefined() || inv.controlPlane != nil {
		return nil
	}
	plane, err := r.getByKind(ctx, ref.GroupKind(), r.key(ref.Name))
	if isAbsent(err) {
		f.refuse("Cluster %s: its %s %s does not exist", r.Cluster, ref.Kind, ref.Name)
		return nil
	}
	if err != nil {
		return err
	}
	_, hasTemplate, _ := unstructured.NestedFieldNoCopy(plane.Object, "spec", "machineTemplate")
	hasMachines := slices.ContainsFunc(inv.machines, func(m *clusterv1.Machine) bool { return metav1.IsControlledBy(m, plane) })
	switch {
	case hasTemplate || hasMachines:
		f.refuse("%s: it makes machines, and only a KubeadmControlPlane is known to keep them when its template's kind changes", describe(plane))
	case ref.Kind == "KamajiControlPlane":
		f.warn("%s: Kamaji fails on a LatheCluster unless it runs with the feature gate DynamicInfrastructureClusterPatch, "+
			"--dynamic-infrastructure-clusters=LatheCluster and the right to patch it; set that up first", describe(plane))
	}
	return nil
}

func checkOld(inv *inventory, old *oldObjects, f *findings) {
	for _, object := range old.all() {
		checkNotDeleting(object, f)
		warnOfGitOps(object, f)
		if hasPausedAnnotation(object) && !isTemplate(object) {
			f.refuse("%s: it is paused; remove its annotation %s", describe(object), clusterv1.PausedAnnotation)
		}
	}
	for _, m := range old.machines {
		if id := textAt(m.object, "spec", "providerID"); id != m.machine.Spec.ProviderID && m.machine.Spec.ProviderID != "" {
			f.refuse("%s: its provider ID is %q, and its Machine's is %q", describe(m.object), id, m.machine.Spec.ProviderID)
		}
		if inv.controlPlane == nil || !metav1.IsControlledBy(m.machine, inv.controlPlane) {
			continue
		}
		if template := clonedFrom(m.object); template.Name != "" && template != *referenceOf(inv.controlPlane) {
			f.refuse("%s: it is from an earlier template of %s; let the rollout end", describe(m.machine), describe(inv.controlPlane))
		}
	}
}

// clonedFrom returns the template that Cluster API made an object from. It is empty if there is none.
func clonedFrom(object client.Object) reference {
	annotations := object.GetAnnotations()
	kind := schema.ParseGroupKind(annotations[clusterv1.TemplateClonedFromGroupKindAnnotation])
	return reference{APIGroup: kind.Group, Kind: kind.Kind, Name: annotations[clusterv1.TemplateClonedFromNameAnnotation]}
}

// gitOpsMarks start the labels and annotations by which tools know the objects that they keep as in a repository.
var gitOpsMarks = []string{
	"argocd.argoproj.io/", "kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/", "meta.helm.sh/", "objectset.rio.cattle.io/",
	"app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "applyset.kubernetes.io/",
}

func isGitOpsMark(key, _ string) bool {
	return slices.ContainsFunc(gitOpsMarks, func(mark string) bool { return strings.HasPrefix(key, mark) })
}

func warnOfGitOps(object client.Object, f *findings) {
	// Owners hand their labels down, so only what a user has applied is reported.
	if metav1.GetControllerOf(object) != nil {
		return
	}
	var marks []string
	for _, all := range []map[string]string{object.GetLabels(), object.GetAnnotations()} {
		for key, value := range all {
			if isGitOpsMark(key, value) {
				marks = append(marks, key)
			}
		}
	}
	if len(marks) > 0 {
		f.warn("%s: it has %s, so a GitOps tool or Helm may put it back as it was; suspend that until its source has Lathe's objects",
			describe(object), slices.Min(marks))
	}
}

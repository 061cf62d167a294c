package liveplan

import (
	"cmp"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// whyDeploymentReplaces returns the reasons for which a MachineDeployment replaces a machine, and none if it keeps it. Like
// Cluster API's MachineTemplateUpToDate, it goes by the template of the machine's MachineSet.
func (d *differ) whyDeploymentReplaces(spec clusterv1.MachineDeploymentSpec, machine *clusterv1.Machine) (reasons []string) {
	set := d.machineSets[ptr.Deref(metav1.GetControllerOf(machine), metav1.OwnerReference{}).Name]
	if set == nil {
		return nil
	}
	has, wanted := set.Spec.Template.Spec, spec.Template.Spec
	if has.Version != wanted.Version {
		reasons = append(reasons, versionReason(has.Version, wanted.Version))
	}
	if has.InfrastructureRef != wanted.InfrastructureRef {
		reasons = append(reasons, machineReason)
	}
	if has.Bootstrap.ConfigRef != wanted.Bootstrap.ConfigRef {
		reasons = append(reasons, kubeadmReason)
	}
	if has.FailureDomain != wanted.FailureDomain {
		reasons = append(reasons, fmt.Sprintf("its failure domain changes from %s to %s", cmp.Or(has.FailureDomain, "none"), cmp.Or(wanted.FailureDomain, "none")))
	}
	if d.isRestarted(set.CreationTimestamp, spec.Rollout.After) {
		reasons = append(reasons, restartReason)
	}
	return reasons
}

// autoscaledReplicas returns the replicas that an autoscaled MachineDeployment has once it is applied. Cluster API puts them
// within the bounds when autoscaling begins, and from then on only the autoscaler changes them. live may be nil.
func autoscaledReplicas(wanted, live *clusterv1.MachineDeployment) int32 {
	bound := func(annotation string) int32 {
		value, _ := strconv.ParseInt(wanted.Annotations[annotation], 10, 32) // The plan wrote a number.
		return int32(value)
	}
	least, most := bound(clusterv1.AutoscalerMinSizeAnnotation), bound(clusterv1.AutoscalerMaxSizeAnnotation)
	if live == nil {
		return least
	}
	replicas := ptr.Deref(live.Spec.Replicas, 0)
	if metav1.HasAnnotation(live.ObjectMeta, clusterv1.AutoscalerMinSizeAnnotation) {
		return replicas
	}
	return min(max(replicas, least), most)
}

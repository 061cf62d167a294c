package plan

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

const (
	// maxReplicas is the most machines that a group can have.
	maxReplicas = 10000
	// certificateValidityDays is kubeadm's default.
	certificateValidityDays = 365
)

func (r renderer) controlPlaneRollout(replicas int32, config bootstrapv1.ClusterConfiguration) (rollout controlplanev1.KubeadmControlPlaneRolloutSpec) {
	const path = "spec.controlPlane.rollout"
	given := r.spec.ControlPlane.Rollout
	if given.MaxSurge != nil {
		if *given.MaxSurge == 0 && replicas < 3 {
			r.addFinding(path+".maxSurge", "can be 0 only with at least 3 replicas")
		}
		rollout.Strategy.Type = controlplanev1.RollingUpdateStrategyType
		rollout.Strategy.RollingUpdate.MaxSurge = new(intstr.FromInt32(*given.MaxSurge))
	}
	validity := cmp.Or(config.CertificateValidityPeriodDays, certificateValidityDays)
	if given.Before.CertificatesExpiryDays >= validity {
		r.addFinding(path+".before.certificatesExpiryDays",
			"must be less than the certificates' validity of %d days, or every new machine would be replaced at once", validity)
	}
	rollout.Before.CertificatesExpiryDays = given.Before.CertificatesExpiryDays
	return rollout
}

func (r renderer) workerRollout(path string, given infrav1.WorkerRollout) (rollout clusterv1.MachineDeploymentRolloutSpec) {
	if given == (infrav1.WorkerRollout{}) {
		return rollout
	}
	r.checkCountOrPercent(path+".rollout.maxSurge", given.MaxSurge)
	r.checkCountOrPercent(path+".rollout.maxUnavailable", given.MaxUnavailable)
	zero := intstr.FromInt32(0)
	if ptr.Equal(given.MaxSurge, &zero) && ptr.Deref(given.MaxUnavailable, zero) == zero {
		r.addFinding(path+".rollout.maxSurge", "can be 0 only if maxUnavailable is not")
	}
	rollout.Strategy.Type = clusterv1.RollingUpdateMachineDeploymentStrategyType
	rollout.Strategy.RollingUpdate.MaxSurge = given.MaxSurge
	rollout.Strategy.RollingUpdate.MaxUnavailable = given.MaxUnavailable
	return rollout
}

// checkCountOrPercent checks an optional field that has a number of machines, or a percentage of them.
func (r renderer) checkCountOrPercent(field string, given *intstr.IntOrString) {
	if given == nil {
		return
	}
	limit := maxReplicas
	if given.Type == intstr.String {
		limit = 100
	}
	value, err := intstr.GetScaledValueFromIntOrPercent(given, 100, false)
	if err != nil || value < 0 || value > limit {
		r.addFinding(field, "must be a number from 0 to %d, or a percentage from 0%% to 100%%", maxReplicas)
	}
}

package liveplan

import (
	"cmp"

	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
)

// JoinConfig returns the config that a control plane gives a machine that joins it. The control plane takes a machine
// with that config for up to date.
func JoinConfig(controlPlane *controlplanev1.KubeadmControlPlane) bootstrapv1.KubeadmConfigSpec {
	spec := *controlPlane.Spec.KubeadmConfigSpec.DeepCopy()
	spec.InitConfiguration = bootstrapv1.InitConfiguration{}
	spec.JoinConfiguration.ControlPlane = cmp.Or(spec.JoinConfiguration.ControlPlane, &bootstrapv1.JoinControlPlane{})

	cluster := &spec.ClusterConfiguration
	_, isSet := cluster.FeatureGates[localModeGate]
	if isSet || !getsLocalModeGate(controlPlane.Spec.Version) {
		return spec
	}
	if cluster.FeatureGates == nil {
		cluster.FeatureGates = map[string]bool{}
	}
	cluster.FeatureGates[localModeGate] = true
	return spec
}

package liveplan

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
)

func TestAJoinConfigHasTheGatesThatClusterAPIGives(t *testing.T) {
	const gate = "ControlPlaneKubeletLocalMode"
	for _, c := range []struct {
		version     string
		given, want map[string]bool
	}{
		{"v1.30.9", nil, nil},
		{"v1.31.0", nil, map[string]bool{gate: true}},
		{"v1.35.2", map[string]bool{"Other": true}, map[string]bool{"Other": true, gate: true}},
		{"v1.33.0", map[string]bool{gate: false}, map[string]bool{gate: false}},
		{"v1.36.0", nil, nil},
	} {
		controlPlane := &controlplanev1.KubeadmControlPlane{}
		controlPlane.Spec.Version = c.version
		cluster := &controlPlane.Spec.KubeadmConfigSpec.ClusterConfiguration
		cluster.FeatureGates = maps.Clone(c.given)

		config := JoinConfig(controlPlane)
		assert.Equal(t, c.want, config.ClusterConfiguration.FeatureGates, c.version)
		assert.NotNil(t, config.JoinConfiguration.ControlPlane, c.version)
		assert.Equal(t, c.given, cluster.FeatureGates, "the control plane is not changed")
	}
}

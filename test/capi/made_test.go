package capi

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

func TestAPlanKeepsTheDefaultsThatItWasMadeWith(t *testing.T) {
	l := newLab(t)
	controlPlane := func() *controlplanev1.KubeadmControlPlane {
		return find[controlplanev1.KubeadmControlPlane](l, "$-control-plane")
	}
	text, _, _ := strings.Cut(smallPlan, "  workers:")
	l.apply(text)
	assert.Equal(t, &plan.Defaults, l.awaitPlan("Ready", "True").Spec.Made)
	assert.Regexp(t, kubeVIPLease, l.awaitKubeadmInit())

	patch[infrav1.LatheClusterPlan](l, "$", "spec: {made: null}")
	assert.Equal(t, &plan.Defaults, l.awaitPlan("Ready", "True").Spec.Made)

	err := tryPatch[infrav1.LatheClusterPlan](l, "$", "spec: {made: {kubeVIPLease: {durationSeconds: 10}}}")
	assert.ErrorContains(t, err, "durationSeconds must exceed renewDeadlineSeconds")

	// A cluster of the first release has no lease timings and no annotation.
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {made: {ciliumVersion: 1.18.2, kubeVIPLease: null}}")
	made := l.awaitPlan("Ready", "True").Spec.Made
	before := controlPlane()
	assert.NotContains(t, before.Spec.KubeadmConfigSpec.Files[0].Content, "vip_leaseduration")
	l.controller.Stop(terminate)
	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {lathe.cluster.x-k8s.io/made: null}}")
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {made: null}")
	l.startController()
	assert.Equal(t, made, l.awaitPlan("Ready", "True").Spec.Made)
	assert.Equal(t, before.Generation, controlPlane().Generation)
}

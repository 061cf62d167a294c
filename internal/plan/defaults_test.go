package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/yaml"
)

func TestANewPlanGivesKubeVIPALongLease(t *testing.T) {
	plan, err := example(t, "vsphere")
	require.NoError(t, err)

	object := Render(plan, nil).Find(KubeadmControlPlane)

	var controlPlane controlplanev1.KubeadmControlPlane
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &controlPlane))
	var pod corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte(controlPlane.Spec.KubeadmConfigSpec.Files[0].Content), &pod))
	assert.Subset(t, pod.Spec.Containers[0].Env, []corev1.EnvVar{
		{Name: "vip_leaseduration", Value: "15"},
		{Name: "vip_renewdeadline", Value: "10"},
		{Name: "vip_retryperiod", Value: "2"},
	})
}

func TestANewPlansCiliumSupportsTheExamplesKubernetes(t *testing.T) {
	for _, backend := range []string{"vsphere", "oci", "kubevirt"} {
		plan, err := example(t, backend)
		require.NoError(t, err)

		chart := Render(plan, nil).Find(HelmChartProxy)

		version, _, err := unstructured.NestedString(chart.Object, "spec", "version")
		require.NoError(t, err)
		assert.Equal(t, "1.19.11", version)
		// Cilium 1.19 lists these in Documentation/network/kubernetes/compatibility.rst.
		assert.Regexp(t, `^v1\.3[2-5]\.`, plan.Spec.Version)
	}
}

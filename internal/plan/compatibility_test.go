package plan

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// A difference here would roll users' machines, or upgrade their CNI, when they upgrade Lathe.
func TestAPlanOfTheFirstReleaseRendersAsItDid(t *testing.T) {
	files := os.DirFS("testdata/first-release")
	for _, backend := range []string{"vsphere", "oci", "kubevirt"} {
		t.Run(backend, func(t *testing.T) {
			input, err := manifest.ReadFile(files, backend+".plan.yaml")
			require.NoError(t, err)
			golden, err := manifest.ReadFile(files, backend+".golden.yaml")
			require.NoError(t, err)
			plan := &infrav1.LatheClusterPlan{}
			require.NoError(t, manifest.Decode(input[0], plan))

			objects := Render(plan, nil)

			assert.Empty(t, objects.Findings)
			addNodeDeletionTimeouts(t, golden)
			assert.Equal(t, withoutHealthChecks(t, golden), withoutHealthChecks(t, objects.All()))
		})
	}
}

// These hashes cover every file and script that the settings write, so a difference here would roll users' machines too.
func TestAPlansSettingsRenderAsTheyDid(t *testing.T) {
	input, err := manifest.ReadFile(os.DirFS("testdata"), "settings.plan.yaml")
	require.NoError(t, err)
	plan := &infrav1.LatheClusterPlan{}
	require.NoError(t, manifest.Decode(input[0], plan))

	objects := Render(plan, nil)

	assert.Equal(t, "2f0f7a3d", manifest.Digest(controlPlaneConfig(t, objects))[:8])
	assert.Equal(t, "prod-a-ad-1-df97e8-50d98824", objects.Find(ConfigTemplate).GetName())
	assert.Equal(t, "prod-control-plane-25e3a4a2", objects.Find(MachineTemplate).GetName())
	assert.Equal(t, "prod-a-ad-1-df97e8", objects.Find(MachineDeployment).GetName())
}

// addNodeDeletionTimeouts adds a field that Cluster API copies to existing Machines, without a rollout.
func addNodeDeletionTimeouts(t *testing.T, objects []*unstructured.Unstructured) {
	templates := map[string]string{"KubeadmControlPlane": "machineTemplate", "MachineDeployment": "template"}
	for _, object := range objects {
		if template := templates[object.GetKind()]; template != "" {
			path := []string{"spec", template, "spec", "deletion", "nodeDeletionTimeoutSeconds"}
			require.NoError(t, unstructured.SetNestedField(object.Object, int64(1800), path...))
		}
	}
}

// withoutHealthChecks prints all objects but the MachineHealthChecks, which can change without a rollout.
func withoutHealthChecks(t *testing.T, objects []*unstructured.Unstructured) string {
	var documents []string
	for _, object := range objects {
		if object.GroupVersionKind() == MachineHealthCheck {
			continue
		}
		text, err := yaml.Marshal(object)
		require.NoError(t, err)
		documents = append(documents, string(text))
	}
	return strings.Join(documents, "---\n")
}

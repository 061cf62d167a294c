package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

func TestADriverWithoutSiteSettingsKeepsItsConfigAndHoldsUpNothing(t *testing.T) {
	for want, conditions := range map[string][]metav1.Condition{
		"it has not reported yet":            nil,
		"it is at SiteUnreachable: no route": {{Type: "Ready", Status: "Unknown", Reason: "SiteUnreachable", Message: "no route"}},
		"upgrade lathe-server":               {{Type: "Ready", Status: "True"}},
	} {
		o := readyPlan(t)
		o.wanted.LeftOut = []string{"prod-csi-config"}
		o.latheCluster = &infrav1.LatheCluster{}
		o.latheCluster.Status.Conditions = conditions

		got := summarize(decide(o))

		assert.Regexp(t, "^False WaitingForClusterInfrastructure: the built-in drivers need .*"+want, got.ready)
		assert.Equal(t, workersReady, got.reached)
		assert.Contains(t, addonChanges(o).keep, owned.Named(plan.Secret, "prod-csi-config"))
	}
}

func TestOldestVersion(t *testing.T) {
	var upgrading controlplanev1.KubeadmControlPlane
	require.NoError(t, yaml.Unmarshal([]byte("status: {versions: [{version: v1.100.0}, {version: v1.99.2}]}"), &upgrading))

	assert.Equal(t, "v1.99.2", oldestVersion([]controlplanev1.KubeadmControlPlane{upgrading}))
	assert.Empty(t, oldestVersion([]controlplanev1.KubeadmControlPlane{{}}))
}

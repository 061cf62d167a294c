package capi

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// newOperatorLab is a management cluster with Lathe's components, and no program running yet.
func newOperatorLab(t *testing.T) *installed {
	t.Parallel()
	i := &installed{lab: bareLab(t, newHome(t, "lathe-system"))}
	i.operatorLog = newProxy(i.home.account("lathe-operator"), t.TempDir())
	t.Cleanup(i.operatorLog.Close)
	return i
}

func TestTheOperatorDoesNotUndoAnUninstall(t *testing.T) {
	i := newOperatorLab(t)
	i.startOperator()
	findWebhooks := func() *admissionv1.ValidatingWebhookConfiguration {
		return find[admissionv1.ValidatingWebhookConfiguration](i.lab, "lathe")
	}

	remove[admissionv1.ValidatingWebhookConfiguration](i.lab, "lathe")
	i.await("the webhooks to be made again", func() string { return wait.Unless(findWebhooks() != nil, "absent") })
	assert.Contains(t, findWebhooks().Labels, "clusterctl.cluster.x-k8s.io")

	// The finalizer keeps the Deployment in deletion. The operator's process runs on, as its pod does for a moment.
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: i.home.namespace, Name: "lathe-operator"}}
	require.NoError(t, i.home.Client.Patch(t.Context(), deployment, i.mergePatch("metadata: {finalizers: [example.com/hold]}")))
	require.NoError(t, i.home.Client.Delete(t.Context(), deployment))
	remove[admissionv1.ValidatingWebhookConfiguration](i.lab, "lathe")
	i.operator.Await(`Not repairing.*ValidatingWebhookConfiguration`)
	assert.Nil(t, findWebhooks())

	require.NoError(t, i.home.Client.Patch(t.Context(), deployment, i.mergePatch("metadata: {finalizers: null}")))
	i.await("the Deployment to go", func() string {
		err := i.home.Client.Get(t.Context(), client.ObjectKeyFromObject(deployment), deployment)
		require.NoError(t, client.IgnoreNotFound(err))
		return wait.Unless(err != nil, "it is there")
	})
	remove[admissionv1.MutatingWebhookConfiguration](i.lab, "lathe")
	i.operator.Await(`Not repairing.*MutatingWebhookConfiguration`)
	assert.Nil(t, find[admissionv1.MutatingWebhookConfiguration](i.lab, "lathe"))
}

// clusterRBAC has the kind and name of each of Lathe's cluster roles and bindings.
func (i *installed) clusterRBAC() []string {
	var names []string
	for _, object := range i.all(rbacv1.SchemeGroupVersion.WithKind("ClusterRole"), rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding")) {
		if object.GetLabels()["cluster.x-k8s.io/provider"] == "infrastructure-lathe" {
			names = append(names, object.GetKind()+" "+object.GetName())
		}
	}
	return names
}

func TestNoClusterRoleOutlastsAnUpgradeAndAnUninstall(t *testing.T) {
	i := newOperatorLab(t)
	shipped := i.clusterRBAC()
	for _, object := range must(manifest.Read(must(os.ReadFile("testdata/first-release-roles.yaml")))) {
		require.NoError(t, i.home.Client.Create(t.Context(), object))
	}
	i.startOperator()
	i.await("the first release's roles to go", func() string {
		left := i.clusterRBAC()
		return wait.Unless(slices.Equal(left, shipped), left)
	})
	// The certificates are issued separately. If the restart cut that short, the next operator would have writes to make.
	i.awaitFirstPass()

	namesake := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "lathe-controller"}}
	require.NoError(t, i.home.Client.Create(t.Context(), namesake))
	assert.Empty(t, i.restartAndCountWrites(), "a role that Lathe did not install stays")
	assert.NotContains(t, i.operatorEvents(), "RepairFailed")

	require.Zero(t, i.operator.Stop(terminate))
	i.addToClusterctlInventory()
	_, err := clusterctl(i.home.Management, nil, "delete", "--infrastructure", "lathe")
	require.NoError(t, err)
	assert.Empty(t, i.clusterRBAC())
}

// addToClusterctlInventory records the provider as `clusterctl init` would.
func (i *installed) addToClusterctlInventory() {
	// With an empty inventory, this only installs the inventory's CRD.
	must(clusterctl(i.home.Management, nil, "delete", "--all"))
	provider := must(manifest.Read([]byte(`apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Provider
metadata: {name: infrastructure-lathe, namespace: lathe-system}
providerName: lathe
type: InfrastructureProvider
version: ` + version)))[0]
	require.NoError(i, i.home.Client.Create(i.Context(), provider))
}

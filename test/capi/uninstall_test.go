package capi

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/wait"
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

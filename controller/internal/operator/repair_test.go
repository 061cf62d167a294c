package operator

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

func TestAnUninstallThatBeginsBetweenTwoReadsIsNotUndone(t *testing.T) {
	embedded, err := readManifests(usual)
	require.NoError(t, err)
	webhooks := embedded.find("ValidatingWebhookConfiguration", "lathe")
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: usual.Namespace}}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: usual.Namespace, Name: deploymentName}}
	uninstallBeforeWebhooksAreRead := func(ctx context.Context, api client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
		if key == client.ObjectKeyFromObject(webhooks) {
			require.NoError(t, api.Delete(ctx, deployment))
			require.NoError(t, api.Delete(ctx, webhooks))
		}
		return api.Get(ctx, key, into)
	}
	api := fake.NewClientBuilder().WithObjects(namespace, deployment, webhooks.DeepCopy()).
		WithInterceptorFuncs(interceptor.Funcs{Get: uninstallBeforeWebhooksAreRead}).Build()

	observed, err := repairer{operator{Options: usual, live: api, manifests: embedded}}.observe(t.Context(), webhooks)
	require.NoError(t, err)
	assert.Equal(t, waitForDeployment, decideRepair(embedded, webhooks, observed).action)
}

package machine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

func TestASecretThatWasFoundIsReadAgainOnlyForACall(t *testing.T) {
	api := fake.NewClientBuilder().Build()
	r := &reconciler{dataSecrets: newDataSecrets(api)}
	o := newObserved()
	exists := func() bool {
		found, err := r.dataSecrets.exists(t.Context(), o)
		require.NoError(t, err)
		return found
	}
	assert.False(t, exists())

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "data"}, Data: map[string][]byte{"value": []byte("first")}}
	require.NoError(t, api.Create(t.Context(), secret))
	assert.True(t, exists())

	secret.Data["value"] = []byte("second")
	require.NoError(t, api.Update(t.Context(), secret))
	data, err := r.prepareBootstrap(t.Context(), o)
	require.NoError(t, err)
	assert.Equal(t, "second", string(data.GetData()))

	require.NoError(t, api.Delete(t.Context(), secret))
	assert.True(t, exists(), "it is not asked for")
	_, err = r.prepareBootstrap(t.Context(), o)
	assert.Equal(t, waitingForSecret("data"), condition.FromError(err))
	assert.False(t, exists())
}

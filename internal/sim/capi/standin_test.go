package capi

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestTheStandInReplacesOnlyAControlPlanesKubeconfig(t *testing.T) {
	scheme := runtime.NewScheme()
	require.NoError(t, corev1.AddToScheme(scheme))
	require.NoError(t, clusterv1.AddToScheme(scheme))
	for name, test := range map[string]struct {
		owners []metav1.OwnerReference
		want   string
	}{
		"a test's":          {want: "earlier"},
		"a control plane's": {owners: []metav1.OwnerReference{{Kind: "KubeadmControlPlane", Name: "prod", Controller: new(true)}}, want: "stand-in"},
	} {
		t.Run(name, func(t *testing.T) {
			secret := &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "prod-kubeconfig", OwnerReferences: test.owners},
				Data:       map[string][]byte{"value": []byte("earlier")},
			}
			s := standIn{Client: fake.NewClientBuilder().WithScheme(scheme).WithObjects(secret).Build(), kubeconfig: []byte("stand-in")}

			require.NoError(t, s.giveKubeconfig(t.Context(), &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "prod"}}))
			require.NoError(t, s.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
			assert.Equal(t, test.want, string(secret.Data["value"]))
		})
	}
}

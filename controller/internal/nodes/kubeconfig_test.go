package nodes

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/util/kubeconfig"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// oneSecret is a client.Reader whose every Secret holds value.
type oneSecret struct {
	client.Reader
	value string
}

func (s oneSecret) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	object.(*corev1.Secret).Data = map[string][]byte{"value": []byte(s.value)}
	return nil
}

func TestAKubeconfigThatExpandsTooFarIsRefused(t *testing.T) {
	read := func(text string) error {
		reader := kubeconfigReader{oneSecret{value: text}}
		_, err := kubeconfig.FromSecret(t.Context(), reader, client.ObjectKey{Namespace: "team", Name: "prod"})
		return err
	}
	require.NoError(t, read("{apiVersion: v1, kind: Config}"))
	aliases := "long: &long " + strings.Repeat("x", 100_000) + "\nmany: [" + strings.Repeat("*long,", 2000) + "]"
	require.ErrorContains(t, read(aliases), "team/prod-kubeconfig: too large")
}

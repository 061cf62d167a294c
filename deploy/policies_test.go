package deploy

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"
)

// The workers' metrics name every site and need no certificate, so their port must be as closed to tenants as gRPC's.
func TestNoPortOfTheWorkersIsOpenToEveryPod(t *testing.T) {
	text, err := os.ReadFile("workers/policies.yaml")
	require.NoError(t, err)
	var ports []string
	for document := range bytes.SplitSeq(text, []byte("\n---\n")) {
		var policy networkingv1.NetworkPolicy
		require.NoError(t, yaml.Unmarshal(document, &policy))
		for _, rule := range policy.Spec.Ingress {
			port := rule.Ports[0].Port.String()
			ports = append(ports, port)
			assert.NotEmpty(t, rule.From, "port %s", port)
		}
	}
	assert.Equal(t, []string{"grpc", "metrics"}, ports)
}

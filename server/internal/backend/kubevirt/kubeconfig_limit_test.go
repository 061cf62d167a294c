package kubevirt

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

func TestAKubeconfigThatExpandsTooFarIsRefused(t *testing.T) {
	text := kubeconfig("", "token: &token "+strings.Repeat("hunter2", 2000)) + "\nmore: [" + strings.Repeat("*token,", 2000) + "]"
	_, err := configure(&lathev1.KubeVirtSite{KubeconfigData: text}, backend.Source{Inline: true})
	require.ErrorContains(t, err, "more than 16 MiB of text, aliases included")
	assert.Equal(t, "kubeconfig_data", fault.From(err).Fields[0].Path)
	assert.NotContains(t, err.Error(), "hunter2")
}

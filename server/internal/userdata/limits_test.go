package userdata

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

func TestACloudConfigThatExpandsTooFarIsRefused(t *testing.T) {
	for want, text := range map[string]string{
		"more than 16 MiB of text":  "a: &a " + strings.Repeat("x", 10_000) + "\nb: [" + strings.Repeat("*a,", 2000) + "]",
		"more than 100 levels deep": "a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200),
		"more than 250000 commas":   "a: [" + strings.Repeat("1,", 250_001) + "]",
	} {
		zipped, err := Gzip([]byte(cloudConfigHeader + text))
		require.NoError(t, err)
		_, err = Remainder(backend.Data{Content: zipped, Format: backend.CloudConfig})
		assert.ErrorContains(t, err, want)
	}
}

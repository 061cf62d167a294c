package telemetry

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLoggedTextStaysText(t *testing.T) {
	for _, control := range []string{"\x1b", "\r", "\x7f", "\u009b", "\u202e"} {
		for _, format := range []string{"text", "json"} {
			var out bytes.Buffer
			logger, err := (&LogFlags{level: "info", format: format}).Logger(&out)
			require.NoError(t, err)
			logger.Info("failed", "error", "a"+control)
			assert.NotContains(t, out.String(), control, format)
			if format == "json" {
				var record struct{ Error string }
				require.NoError(t, json.Unmarshal(out.Bytes(), &record))
				assert.Equal(t, "a"+control, record.Error)
			}
		}
	}
}

package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// safeguard is a piece of the worker without which a few plots on one platform must end in a violation.
type safeguard struct {
	name string
	// file is below server/internal. It has text once, and without takes its place.
	file, text, without string
	platform            string
	plots               []plot
	// violation is a regular expression.
	violation string
}

var safeguards = []safeguard{
	{
		name: "retry-token", file: "backend/oci/launch.go",
		text: "OpcRetryToken: new(retryToken(key, token))", without: "OpcRetryToken: new(retryToken(key, int(began.UnixNano())))",
		platform: "oci", plots: []plot{raced, raced, raced}, violation: "duplicate:",
	},
	{
		name: "not-after", file: "machines/delete.go",
		text: "case unsettled > 0:", without: "case false:",
		platform: "oci", plots: []plot{abandoned, abandoned, abandoned}, violation: "leak:",
	},
	{
		name: "ownership", file: "machines/call.go",
		text: "machine.Unmarked || c.owner().Owns(machine.Marks)", without: "true",
		platform: "vsphere", plots: []plot{envied}, violation: "wrong machine: another owner's",
	},
}

// TestSafeguardsAreInTheSource keeps the table true between the long runs, which alone remove the safeguards.
func TestSafeguardsAreInTheSource(t *testing.T) {
	for _, guard := range safeguards {
		t.Run(guard.name, func(t *testing.T) { guard.edit(t) })
	}
}

func (s *stage) testSafeguards(t *testing.T) {
	for i, guard := range safeguards {
		t.Run(guard.name, func(t *testing.T) {
			t.Parallel()
			r := s.newRun(t, fmt.Sprint("w", i), *firstSeed)
			r.startPlatforms(t, guard.buildWithout(t), guard.platform)
			violations := strings.Join(r.playCalmly(guard.plots), "\n")
			t.Log(violations)
			assert.Regexp(t, guard.violation, violations)
		})
	}
}

// edit returns the path of the safeguard's file, and its content without the safeguard.
func (s safeguard) edit(t *testing.T) (path, edited string) {
	path, err := filepath.Abs("../../server/internal/" + s.file)
	require.NoError(t, err)
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), s.text), "how often %s has %q", s.file, s.text)
	return path, strings.Replace(string(source), s.text, s.without, 1)
}

// buildWithout returns a directory with a worker that lacks the safeguard. It leaves the source as it is.
func (s safeguard) buildWithout(t *testing.T) string {
	path, edited := s.edit(t)
	bin := t.TempDir()
	editedPath, overlayPath := filepath.Join(bin, "edited.go"), filepath.Join(bin, "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: editedPath}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(editedPath, []byte(edited), 0o600))
	require.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))
	// Linking is much quicker without debug information.
	require.NoError(t, process.Build(bin, "-overlay", overlayPath, "-ldflags=-s -w", "../../cmd/lathe-server"))
	return bin
}

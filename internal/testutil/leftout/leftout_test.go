package leftout

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyMissingDataIsNoted(t *testing.T) {
	notes := filepath.Join(t.TempDir(), "skipped")
	t.Setenv("LATHE_SKIPPED", notes)
	t.Setenv("LATHE_TEST_DATA", "data")
	assert.Equal(t, "data", OutsideData(t, "the first check"))
	t.Setenv("LATHE_TEST_DATA", "")
	assert.Empty(t, OutsideData(t, "the second check"))

	text, err := os.ReadFile(notes)
	require.NoError(t, err)
	assert.Equal(t, "left out: the second check in TestOnlyMissingDataIsNoted, which needs other projects' files in LATHE_TEST_DATA\n", string(text))
}

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryReasonIsExplained(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(filepath.Join(root, path))
		require.NoError(t, err)
		return string(text)
	}
	page := read("docs/troubleshooting.md")
	for path, pattern := range map[string]string{
		"proto/lathe/v1/errors.proto":            `ERROR_REASON_(\w+) = [1-9]`,
		"server/internal/backend/reasons.go":     `Reason = "(\w+)"`,
		"controller/internal/verdict/reasons.go": `Reason = "(\w+)"`,
	} {
		reasons := regexp.MustCompile(pattern).FindAllStringSubmatch(read(path), -1)
		require.NotEmpty(t, reasons, path)
		for _, reason := range reasons {
			assert.Regexp(t, "(?m)^\\|[^|]*`"+reason[1]+"`", page)
		}
	}
}

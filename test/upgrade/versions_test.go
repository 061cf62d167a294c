package upgrade

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

const (
	// releaseCommit is the release that users upgrade from.
	releaseCommit = "2454263"
	checkout      = "../.."
)

var programs = []string{"./cmd/lathe-server", "./cmd/lathe-controller", "./cmd/lathe"}

// version is a source tree, and a folder with the programs built from it.
type version struct {
	source, bin string
}

func buildToday(t *testing.T) version {
	today := version{source: checkout, bin: t.TempDir()}
	require.NoError(t, process.BuildIn(today.source, today.bin, programs...))
	return today
}

// buildRelease keeps the source and the programs under .tools. Go's build cache is keyed by the source's path, so a
// later run compiles and links nothing.
func buildRelease(t *testing.T) version {
	output, code := process.Run(t, nil, "git", "-C", checkout, "cat-file", "-e", releaseCommit+"^{commit}")
	require.Zero(t, code, "the upgrade test builds commit %s, which this checkout lacks; in a shallow clone, run `git fetch --unshallow`\n%s",
		releaseCommit, output)

	tools, err := kube.Tools()
	require.NoError(t, err)
	source := filepath.Join(tools, "releases", releaseCommit)
	if _, err := os.Stat(source); err != nil {
		extractRelease(t, source)
	}
	release := version{source: source, bin: filepath.Join(source, "bin")}
	// Go would otherwise stamp the programs with the commit of the checkout around them.
	require.NoError(t, process.BuildIn(release.source, release.bin, append([]string{"-buildvcs=false"}, programs...)...))
	return release
}

// extractRelease renames a finished folder into place, so that an interrupted run leaves no partial source there.
func extractRelease(t *testing.T, source string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(source), 0o750))
	partial, err := os.MkdirTemp(filepath.Dir(source), "partial-")
	require.NoError(t, err)
	archive := filepath.Join(t.TempDir(), "release.tar")
	run(t, "git", "-C", checkout, "archive", "--output", archive, releaseCommit)
	run(t, "tar", "-xf", archive, "-C", partial)
	require.NoError(t, os.Rename(partial, source))
}

// run returns the output of a program that must succeed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, code := process.Run(t, nil, program, args...)
	require.Zero(t, code, "%s %v:\n%s", program, args, output)
	return output
}

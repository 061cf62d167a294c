package rig

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// releaseCommit is the release that users upgrade from.
const releaseCommit = "2454263"

// Programs has the packages of Lathe's programs, relative to the root of a source tree.
var Programs = []string{"./cmd/lathe-server", "./cmd/lathe-controller", "./cmd/lathe"}

// BuildRelease returns the folders with the source and the programs of the last release. They stay under .tools. Go's
// build cache is keyed by the source's path, so a later run compiles and links nothing.
func BuildRelease(t testing.TB) (source, bin string) {
	tools, err := kube.Tools()
	require.NoError(t, err)
	checkout := filepath.Dir(tools)
	output, code := process.Run(t, nil, "git", "-C", checkout, "cat-file", "-e", releaseCommit+"^{commit}")
	require.Zero(t, code, "this test builds commit %s, which the checkout lacks; in a shallow clone, run `git fetch --unshallow`\n%s",
		releaseCommit, output)

	source = filepath.Join(tools, "releases", releaseCommit)
	if _, err := os.Stat(source); err != nil {
		extractRelease(t, checkout, source)
	}
	// Checkouts that share .tools through a link then share the build too.
	source, err = filepath.EvalSymlinks(source)
	require.NoError(t, err)
	bin = filepath.Join(source, "bin")
	// Go would otherwise stamp the programs with the commit of the checkout around them.
	require.NoError(t, process.BuildIn(source, bin, append([]string{"-buildvcs=false"}, Programs...)...))
	return source, bin
}

// extractRelease renames a finished folder into place, so that an interrupted run leaves no partial source there.
func extractRelease(t testing.TB, checkout, source string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(source), 0o750))
	partial, err := os.MkdirTemp(filepath.Dir(source), "partial-")
	require.NoError(t, err)
	archive := filepath.Join(t.TempDir(), "release.tar")
	output, code := process.Run(t, nil, "git", "-C", checkout, "archive", "--output", archive, releaseCommit)
	require.Zero(t, code, output)
	output, code = process.Run(t, nil, "tar", "-xf", archive, "-C", partial)
	require.Zero(t, code, output)
	require.NoError(t, os.Rename(partial, source))
}

// OfRelease returns a rig with the same config and certificates that starts the last release's programs, which are in bin.
func (r *Rig) OfRelease(bin string) *Rig {
	release := *r
	release.Bin = bin
	release.rightsFlag = "--writers"
	return &release
}

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

func TestMakeClusterSaysWhatTheMachineLacks(t *testing.T) {
	for want, answers := range map[string]map[string]string{
		"Guests need Linux, and this is Darwin": {"uname": "Darwin"},
		"Guests need root":                      {"uname": "Linux", "id": "1000"},
		"which are not in PATH: go micromamba":  {"uname": "Linux", "id": "0"},
	} {
		// The only programs in PATH are these, which print their answers.
		dir := t.TempDir()
		for program, answer := range answers {
			script := []byte("#!/bin/sh\necho " + answer + "\n")
			require.NoError(t, os.WriteFile(filepath.Join(dir, program), script, 0o700)) //nolint:gosec // It is a program.
		}
		output, code := process.Run(t, []string{"PATH=" + dir, "MAKEFLAGS=", "MAKELEVEL="}, "make", "--no-print-directory", "-C", root, "cluster")
		assert.NotZero(t, code)
		assert.Contains(t, output, want)
		assert.Equal(t, 1, strings.Count(output, "\n"), output)
	}
}

func TestGuestsNeedKubernetes(t *testing.T) {
	output, code := process.Run(t, nil, filepath.Join(bin, "lathe-sandbox"), "--guests")
	assert.Equal(t, 1, code)
	assert.Equal(t, "lathe-sandbox: --guests needs --kubernetes\n", output)
}

package upgrade

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

const checkout = "../.."

// version is a source tree, and a folder with the programs built from it.
type version struct {
	source, bin string
}

func buildToday(t *testing.T) version {
	today := version{source: checkout, bin: t.TempDir()}
	require.NoError(t, process.BuildIn(today.source, today.bin, rig.Programs...))
	return today
}

func buildRelease(t *testing.T) version {
	source, bin := rig.BuildRelease(t)
	return version{source: source, bin: bin}
}

// run returns the output of a program that must succeed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, code := process.Run(t, nil, program, args...)
	require.Zero(t, code, "%s %v:\n%s", program, args, output)
	return output
}

//go:build guests

// Package guests tests Lathe on real guests. `make e2e` runs it, as root.
package guests

import (
	"context"
	"flag"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sandbox"
	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
)

// checkout is the repository's root, from a test's working directory.
const checkout = "../.."

// interrupted ends at Ctrl-C, so that no further scenario starts.
var interrupted = context.Background()

func TestMain(m *testing.M) {
	if !containers.IsIsolated() {
		var stop context.CancelFunc
		interrupted, stop = signal.NotifyContext(interrupted, os.Interrupt, syscall.SIGTERM)
		defer stop()
	}
	m.Run()
}

// scenario runs a test in a sandbox of its own. The test program runs itself again for that, in new namespaces and for
// just this test. Afterwards the host must be as it was.
func scenario(t *testing.T, run func(*lab)) {
	t.Helper()
	if containers.IsIsolated() {
		run(newLab(t))
		return
	}
	require.NoError(t, interrupted.Err())
	before := hostState(t)
	only := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	code, err := sandbox.Isolate([]string{"-test.run=" + only, "-test.timeout=" + flag.Lookup("test.timeout").Value.String()})
	require.NoError(t, err)
	require.Equal(t, before, hostState(t), "the host has changed")
	require.Zero(t, code, "the scenario failed, as shown above")
}

//go:build guests

// Package guests tests Lathe on real guests. `make e2e` runs it, as root.
package guests

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
	"github.com/cluster-api-lathe/lathe/sandbox"
)

// checkout is the repository's root, from a test's working directory.
const checkout = "../.."

// interrupted ends at Ctrl-C, so that no further scenario starts.
var interrupted = context.Background()

func TestMain(m *testing.M) {
	if containers.IsIsolated() {
		m.Run()
		return
	}
	if err := runAndCompareHost(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runAndCompareHost fails unless the scenarios leave the host as they found it.
func runAndCompareHost(m *testing.M) error {
	var stop context.CancelFunc
	interrupted, stop = signal.NotifyContext(interrupted, os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := containers.RemoveAbandoned(); err != nil {
		return err
	}
	before, err := readHost()
	if err != nil {
		return err
	}
	m.Run()
	after, err := readHost()
	if err != nil {
		return err
	}
	if difference := before.diff(after); difference != "" {
		return fmt.Errorf("the host has changed (-before +after):\n%s", difference)
	}
	fmt.Printf("The host's %d sysctls, and its mounts, links and cgroups, are as they were.\n", len(after.Sysctls))
	return nil
}

// scenario is scenarioAlone beside other scenarios. They spend much of their time waiting.
func scenario(t *testing.T, run func(*lab)) {
	t.Helper()
	t.Parallel()
	scenarioAlone(t, run)
}

// scenarioAlone runs a test in a sandbox of its own. The test program runs itself again for that, in new namespaces and
// for just this test.
func scenarioAlone(t testing.TB, run func(*lab)) {
	t.Helper()
	if containers.IsIsolated() {
		run(newLab(t))
		return
	}
	only := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	args := []string{"-test.run=" + only}
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		args = []string{"-test.run=^$", "-test.bench=" + only, "-test.benchtime=1x"}
	}
	code, err := sandbox.Isolate(interrupted, append(args, "-test.timeout="+flag.Lookup("test.timeout").Value.String()))
	require.NoError(t, err)
	require.Zero(t, code, "the scenario failed, as shown above")
}

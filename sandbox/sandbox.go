// Package sandbox runs a real Lathe worker against simulated platforms.
//
// Main is the entry point of the lathe-sandbox program. The other names are for Lathe's own tests, which run a sandbox
// in their own process so that they can reach into the simulators. Those names may change between releases.
package sandbox

import (
	"context"

	"github.com/cluster-api-lathe/lathe/sandbox/internal/testbed"
)

// Main runs lathe-sandbox until ctx ends, and returns its exit code.
func Main(ctx context.Context, args []string) int {
	return testbed.Main(ctx, args)
}

// Options are a sandbox's settings.
type Options = testbed.Options

// Sandbox is a running worker and its simulators.
type Sandbox = testbed.Sandbox

// LegacyVM names a VM on the simulated vCenter that Lathe did not make, and that can be imported.
const LegacyVM = testbed.LegacyVM

// Start starts a sandbox, and returns once every site is healthy. The caller must call Stop.
func Start(ctx context.Context, options Options) (*Sandbox, error) {
	return testbed.Start(ctx, options)
}

// Isolate runs this program again with args, in Linux namespaces of its own, and returns its exit code. Only a process
// that was started in this way can set Options.Guests.
func Isolate(ctx context.Context, args []string) (int, error) {
	return testbed.Isolate(ctx, args)
}

// LogToFile replaces standard error with a file that Sandbox.SaveLogs copies. Call it before Start.
func LogToFile() (restore func(), err error) {
	return testbed.LogToFile()
}

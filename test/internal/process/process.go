// Package process runs Lathe's programs in tests.
package process

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// Process is a running program, which ends with its test at the latest.
type Process struct {
	// Output has both of its streams.
	Output
	t       testing.TB
	command *exec.Cmd
	exited  chan struct{}
}

// Start runs a program with more variables in its environment.
func Start(t testing.TB, env []string, program string, args ...string) *Process {
	t.Helper()
	p := &Process{t: t, command: exec.Command(program, args...), exited: make(chan struct{})}
	p.command.Env, p.command.Stdout, p.command.Stderr = append(os.Environ(), env...), p, p
	require.NoError(t, p.command.Start())
	go func() {
		_ = p.command.Wait() // Wait gives the exit code.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop(os.Kill)
		if t.Failed() {
			t.Logf("%s wrote:\n%s", program, p.Tail(15))
		}
	})
	return p
}

// Await waits for output that matches a pattern, and returns the last group.
func (p *Process) Await(pattern string) string {
	p.t.Helper()
	var match []string
	wait.For(p.t, pattern, func() string {
		exited := p.HasExited()
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.String())
		require.True(p.t, match != nil || !exited, "the program ended before it wrote %s", pattern)
		return wait.Unless(match != nil, p.Tail(1))
	})
	return match[len(match)-1]
}

// HasExited reports whether the program has ended.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	wait.For(p.t, "the program to end", func() string { return wait.Unless(p.HasExited(), p.Tail(1)) })
	return p.command.ProcessState.ExitCode()
}

// Stop sends a signal, and returns the exit code.
func (p *Process) Stop(signal os.Signal) int {
	p.t.Helper()
	_ = p.command.Process.Signal(signal) // It may have ended.
	return p.Wait()
}

// PeakMemory returns the most that the running program has had resident, in bytes. It needs Linux.
func (p *Process) PeakMemory() int {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	require.NoError(p.t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(p.t, err)
	return kib << 10
}

// Run waits for a program, and returns both of its streams and its exit code.
func Run(t testing.TB, env []string, program string, args ...string) (string, int) {
	t.Helper()
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), env...)
	output, err := command.CombinedOutput()
	require.NotNil(t, command.ProcessState, "%s: %v", program, err)
	return string(output), command.ProcessState.ExitCode()
}

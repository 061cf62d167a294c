//go:build guests

package guests

import (
	"cmp"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// host is what a sandbox must leave as it found it.
type host struct {
	Sysctls                 map[string]string
	Mounts                  string
	Links, Cgroups, Records []string
}

// selfChangingSysctls can be written, but the kernel changes them too.
var selfChangingSysctls = regexp.MustCompile(`/kernel/(ns_last_pid|perf_event_max_sample_rate)$`)

func readHost() (state host, err error) {
	state.Sysctls, err = readSysctls()
	if err != nil {
		return state, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return state, err
	}
	state.Mounts = string(mounts)
	links, err := net.Interfaces()
	if err != nil {
		return state, err
	}
	for _, link := range links {
		state.Links = append(state.Links, link.Name)
	}
	state.Cgroups, err = readCgroups()
	if err != nil {
		return state, err
	}
	state.Records, err = filepath.Glob("/run/lathe-sandbox/*")
	return state, err
}

// diff ignores new sysctls, which come with the modules that the kernel loads for the guests' network.
func (before host) diff(after host) string {
	isNew := cmpopts.IgnoreMapEntries(func(key, _ string) bool {
		_, existed := before.Sysctls[key]
		return !existed
	})
	return gocmp.Diff(before, after, isNew)
}

func hostState(t *testing.T) host {
	t.Helper()
	state, err := readHost()
	require.NoError(t, err)
	return state
}

// readSysctls returns those that are settings. One that cannot be written is a counter.
func readSysctls() (map[string]string, error) {
	values := map[string]string{}
	err := filepath.Walk("/proc/sys", func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if info.Mode().IsRegular() && info.Mode()&0o600 == 0o600 && !selfChangingSysctls.MatchString(path) {
			value, _ := os.ReadFile(path) //nolint:gosec // The kernel owns these paths. Some cannot be read until they are set.
			values[path] = string(value)
		}
		return nil
	})
	return values, err
}

// readCgroups returns those below this process's own, in every hierarchy. Other programs on the host make and remove
// their own elsewhere.
func readCgroups() ([]string, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var found []string
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		for _, pattern := range []string{
			filepath.Join(cmp.Or(hierarchy, "unified"), fields[2], "*"),
			// With only cgroup v2, a sandbox's is a sibling.
			filepath.Join(filepath.Dir(fields[2]), "lathe-*"),
		} {
			groups, err := filepath.Glob(filepath.Join("/sys/fs/cgroup", pattern, "cgroup.procs"))
			if err != nil {
				return nil, err
			}
			found = append(found, groups...)
		}
	}
	return found, nil
}

// guestProcesses returns the ids of the processes that run as a guest's root.
func guestProcesses(t *testing.T) []string {
	const guestRoot = 1_000_000_000
	entries, err := os.ReadDir("/proc")
	require.NoError(t, err)
	var found []string
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && info.Sys().(*syscall.Stat_t).Uid == guestRoot {
			found = append(found, entry.Name())
		}
	}
	return found
}

// This runs the program that `make cluster` runs, and the line that it prints, from the host.
func TestMakeClusterAfterASIGKILL(t *testing.T) {
	require.NoError(t, interrupted.Err())
	before := hostState(t)
	program := checkout + "/bin/lathe-sandbox"

	killed := process.Start(t, nil, program, "cluster")
	awaitOutput(t, killed, "Node has joined")
	require.NotEmpty(t, guestProcesses(t))
	killed.Stop(syscall.SIGKILL)
	wait.For(t, "the guests to end", func() string {
		left := guestProcesses(t)
		return wait.Unless(len(left) == 0, left)
	})
	require.NotEqual(t, before.Cgroups, hostState(t).Cgroups, "a killed sandbox cannot remove its cgroups")

	second := process.Start(t, nil, program, "cluster")
	awaitOutput(t, second, "Ctrl-C removes everything")
	t.Log(second.String())
	line := second.Await(`\n  (.* get nodes)\n`)
	nodes, code := process.Run(t, nil, "sh", "-c", line)
	require.Zero(t, code, nodes)
	assert.Equal(t, 3, strings.Count(nodes, " Ready "), nodes)

	assert.Zero(t, second.Stop(os.Interrupt))
	assert.Empty(t, guestProcesses(t))
	assert.Empty(t, before.diff(hostState(t)))
}

func awaitOutput(t *testing.T, p *process.Process, text string) {
	t.Helper()
	wait.Within(t, patience, text, func() string {
		require.NoError(t, interrupted.Err())
		require.False(t, p.HasExited(), p.String())
		return wait.Unless(strings.Contains(p.String(), text), p.String())
	})
}

package bench

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// cost is the work of a fleet's processes, since they started or in some period.
type cost struct {
	// apiRequests are the provider's, and so are platformCalls. On KubeVirt, the former include the latter.
	apiRequests, platformCalls map[string]int
	// cpuTicks are by the names in programs.
	cpuTicks map[string]int
}

// ticksPerSecond is the unit of the times in /proc.
const ticksPerSecond = 100

// programs names the processes, by the first 15 bytes of their commands.
var programs = map[string]string{
	"kube-apiserver": "API server", "etcd": "etcd", "manager": "Cluster API",
	"lathe-controlle": "controller", "lathe-server": "worker", "control": "control",
}

func (f *fleet) costSoFar() cost {
	return cost{countByKind(f.audit.requests()), f.platform.calls(), cpuTicks(f)}
}

func (f *fleet) costSince(before cost) cost {
	now := f.costSoFar()
	return cost{since(before.apiRequests, now.apiRequests), since(before.platformCalls, now.platformCalls), since(before.cpuTicks, now.cpuTicks)}
}

// cpuTicks returns the CPU time of this process and of its running children. It needs Linux.
func cpuTicks(t testing.TB) map[string]int {
	paths, err := filepath.Glob("/proc/[0-9]*/stat")
	require.NoError(t, err)
	self, ticks := strconv.Itoa(os.Getpid()), map[string]int{}
	for _, path := range paths {
		stat, err := os.ReadFile(path)
		if err != nil {
			continue // The process has ended.
		}
		// See proc_pid_stat(5). The command is in brackets, and may contain anything.
		pid, rest, _ := strings.Cut(string(stat), " (")
		end := strings.LastIndex(rest, ")")
		command, fields := rest[:end], strings.Fields(rest[end+1:])
		parent, userTime, systemTime := fields[1], fields[11], fields[12]
		name := programs[command]
		if pid == self {
			name = "test and simulators"
		} else if parent != self || name == "" {
			continue
		}
		for _, field := range []string{userTime, systemTime} {
			count, err := strconv.Atoi(field)
			require.NoError(t, err)
			ticks[name] += count
		}
	}
	return ticks
}

// logCost prints the profile of some work on a number of machines.
func (f *fleet) logCost(work string, spent cost, machines int) {
	f.logf("%s: CPU seconds: %s", work, describe(spent.cpuTicks, ticksPerSecond))
	f.logf("%s: API requests per machine: %s", work, describe(spent.apiRequests, machines))
	if len(spent.platformCalls) > 0 {
		f.logf("%s: %s calls per machine: %s", work, titles[f.backend], describe(spent.platformCalls, machines))
	}
}

// describe lists counts and their sum, each divided by a unit.
func describe(counts map[string]int, unit int) string {
	parts := []string{fmt.Sprintf("%.2f in all", float64(sum(counts))/float64(unit))}
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %.2f", kind, float64(counts[kind])/float64(unit)))
	}
	return strings.Join(parts, ", ")
}

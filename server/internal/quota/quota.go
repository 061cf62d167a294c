// Package quota says how many machines, CPUs and how much memory a site's tenants may have.
package quota

import (
	"fmt"
	"strings"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Usage is the sum of some machines.
type Usage struct{ Machines, CPUs, MemoryMiB int64 }

// Of returns the usage of one machine.
func Of(size backend.Size) Usage {
	return Usage{Machines: 1, CPUs: int64(size.CPUs), MemoryMiB: int64(size.MemoryMiB)}
}

// Plus returns the sum of two usages.
func (u Usage) Plus(other Usage) Usage {
	return Usage{Machines: u.Machines + other.Machines, CPUs: u.CPUs + other.CPUs, MemoryMiB: u.MemoryMiB + other.MemoryMiB}
}

// Times returns a multiple of a usage.
func (u Usage) Times(factor int64) Usage {
	return Usage{Machines: u.Machines * factor, CPUs: u.CPUs * factor, MemoryMiB: u.MemoryMiB * factor}
}

// Limits are one tenant's quota. Nil is no limit.
type Limits struct{ Machines, CPUs, MemoryMiB *int64 }

// IsUnlimited reports whether no limit is set.
func (l Limits) IsUnlimited() bool { return l == Limits{} }

// BoundsSize reports whether CPUs or memory have a limit.
func (l Limits) BoundsSize() bool { return l.CPUs != nil || l.MemoryMiB != nil }

// CanCount reports whether all that has a limit is known of a size.
func (l Limits) CanCount(size backend.Size) bool {
	lacksCPUs := l.CPUs != nil && size.CPUs <= 0
	lacksMemory := l.MemoryMiB != nil && size.MemoryMiB <= 0
	return !lacksCPUs && !lacksMemory
}

// Excess describes each limit that has no room for wanted beside used. It returns "" if all have.
func (l Limits) Excess(used, wanted Usage) string {
	var excess []string
	check := func(unit string, limit *int64, used, wanted int64) {
		if limit != nil && wanted > 0 && used+wanted > *limit {
			excess = append(excess, fmt.Sprintf("it uses %d of %d %s, and wants %d more", used, *limit, unit, wanted))
		}
	}
	check("machines", l.Machines, used.Machines, wanted.Machines)
	check("CPUs", l.CPUs, used.CPUs, wanted.CPUs)
	check("MiB of memory", l.MemoryMiB, used.MemoryMiB, wanted.MemoryMiB)
	return strings.Join(excess, "; ")
}

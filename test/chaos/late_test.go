package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// This file has the work that a platform accepts and then fails.

// One in lateFailureOdds of each operation fails, and so does the first.
const lateFailureOdds = 20

func lateFailures(operation string) string { return "late failures of " + operation }

// lateOperations returns those that fail on a platform in a run of so many lifecycles.
func (p *platform) lateOperations(lives int) []string {
	if p.failsLateOnce == "" || lives <= 2*shortRun {
		return p.failsLate
	}
	return append(slices.Clone(p.failsLate), p.failsLateOnce)
}

// failPlatformsLate has every platform fail some work that it has accepted, from now on.
func (r *run) failPlatformsLate(lives int) {
	for i, p := range r.platforms {
		r.failLate(p, p.lateOperations(lives), rand.New(rand.NewPCG(r.seed, uint64(100+i))))
	}
}

// failLate has the platform fail some of those operations from now on.
func (r *run) failLate(p *platform, operations []string, random *rand.Rand) {
	if len(operations) == 0 {
		return
	}
	// The simulator's lock guards hasFailed and random.
	hasFailed := map[string]bool{}
	p.failLateIf(func(operation, name string) bool {
		isBuild := operation == p.failsLate[0]
		switch {
		case !slices.Contains(operations, operation):
			return false
		case isBuild && name == "":
			// A clone that has reserved no name is about to fail by itself.
			return false
		case operation == p.failsLateOnce && (hasFailed[operation] || strings.Contains(name, string(planned))):
			// A plan's story is the longest already.
			return false
		case hasFailed[operation] && random.IntN(lateFailureOdds) > 0:
			return false
		}
		hasFailed[operation] = true
		if isBuild {
			p.failedBuilds.Store(name, true)
		}
		r.count(lateFailures(operation))
		return true
	})
}

// mustCreateAgain reports whether an answer of Bootstrap tells of a build that the platform has failed. The API then asks
// for another Create. Without such a failure, or about a machine that has been built, that answer is wrong.
func (m *machine) mustCreateAgain(report *lathev1.Machine, err error) bool {
	isFailure := report.GetState() == lathev1.MachineState_MACHINE_STATE_FAILED || refusalOf(err) == machineNotFound
	_, hasFailed := m.platform.failedBuilds.Load(m.name)
	return isFailure && hasFailed && m.knownProviderID() == ""
}

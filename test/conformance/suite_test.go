package conformance

import (
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"
)

type testCase struct {
	name  string
	needs need
	run   func(*env)
}

type need int

const (
	// anySite cases use only the API, and only names of their own.
	anySite need = iota
	// simulator cases reach into the platform, or start workers and edit their config.
	simulator
)

var cases = slices.Concat(
	lifecycleCases, readCases, siteCases, checkCases,
	handleCases, copyCases, markCases,
	statelessCases, oneMachineCases, ownershipCases, absenceCases, leakCases,
	errorCases, secretCases, fieldCases, isolationCases, neighbourCases, tenantCases, clusterCases,
	powerCases, consoleCases, inventoryCases, quotaCases, adoptCases,
)

// runSimulated runs every case, each with a platform and workers of its own.
func runSimulated(t *testing.T, start startPlatform) {
	if *serverFlag != "" {
		t.Skip("-server aims the suite at a site of your own")
	}
	runCases(t, cases, func(t *testing.T) *env { return newSimulatedEnv(t, start(t)) })
}

// runCases runs a fixed number of cases at once. They mostly wait, so t.Parallel's one per core would be
// slow on a small machine, and on a large one would ask a real site for too much.
func runCases(t *testing.T, cases []testCase, newEnv func(*testing.T) *env) {
	var group errgroup.Group
	group.SetLimit(4)
	for _, c := range cases {
		group.Go(func() error {
			t.Run(c.name, func(t *testing.T) { c.run(newEnv(t)) })
			return nil
		})
	}
	_ = group.Wait() // Cases report through t.
}

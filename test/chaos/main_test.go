package chaos

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

var (
	firstSeed      = flag.Uint64("seed", 1, "the first seed")
	seeds          = flag.Uint64("seeds", 1, "how many seeds to run")
	lives          = flag.Int("lives", shortRun, "the machine lifecycles of each seed, besides those of its upgrade")
	testSafeguards = flag.Bool("safeguards", false, "also show that the run fails without each safeguard")
	restores       = flag.Uint64("restores", 0, "for how many seeds to also restore a backup of the management cluster")
	resultsDir     = flag.String("results", "", "the directory that keeps each part's result")
	resume         = flag.Bool("resume", false, "skip the parts that have passed on the same code, according to -results")
)

const (
	// shortRun is enough lifecycles for every plot on every platform.
	shortRun = 69
	bootTime = 200 * time.Millisecond
)

// checkout is the repository's root.
const checkout = "../.."

// results is nil without -results.
var results *record

func TestMain(m *testing.M) {
	flag.Parse()
	if *resultsDir == "" {
		m.Run()
		return
	}
	if err := runWithRecord(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithRecord(m *testing.M) (err error) {
	results, err = openRecord(*resultsDir, checkout, *resume, os.Stdout)
	if err != nil {
		return err
	}
	// With all temporary files in one place, an interruption can remove them.
	temp, err := os.MkdirTemp("", "lathe-chaos-")
	if err != nil {
		return err
	}
	if err := os.Setenv("TMPDIR", temp); err != nil {
		return err
	}
	go endOnInterrupt(temp)
	m.Run()
	results.close()
	return os.RemoveAll(temp)
}

// runPart runs a long part of `make chaos` as a subtest, unless it has passed before. The name must have each flag that
// changes what the part does. The part may fill in the figures of its result, and must not call t.Parallel. replay is
// the command that runs it again.
func runPart(t *testing.T, name, replay string, part func(*testing.T, *result)) {
	if results != nil && results.skip(name) {
		return
	}
	outcome := result{Part: name, Replay: replay}
	began := time.Now()
	hasRun := false
	outcome.Passed = t.Run(name, func(t *testing.T) {
		defer func() { hasRun = !t.Skipped() }()
		part(t, &outcome)
	})
	outcome.Took = time.Since(began)
	if results != nil && hasRun {
		require.NoError(t, results.add(outcome))
	}
}

func TestChaos(t *testing.T) {
	bin := t.TempDir()
	// Linking is much quicker without debug information.
	require.NoError(t, process.BuildIn(checkout, bin, append([]string{"-ldflags=-s -w"}, rig.Programs...)...))
	_, releaseBin := rig.BuildRelease(t)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		replay := fmt.Sprintf("make chaos SEED=%d SEEDS=1 LIVES=%d", seed, *lives)
		runPart(t, fmt.Sprintf("seed-%d-lives-%d", seed, *lives), replay, func(t *testing.T, outcome *result) {
			// With a stage of its own, a seed does not depend on those before it.
			r := newStage(t).newRun(t, fmt.Sprint("s", seed), seed)
			r.startSimulators(t, bin, "kubevirt", "oci", "vsphere")
			defer r.fillIn(outcome)
			violations := r.playWithFaults(r.OfRelease(releaseBin), *lives)
			assert.Empty(t, strings.Join(violations, "\n"), "replay with: %s", replay)
		})
	}
	withoutSeeds := fmt.Sprintf("make chaos SEED=%d SEEDS=0", *firstSeed)
	if *restores > 0 {
		name := fmt.Sprintf("restore-seeds-%d-to-%d", *firstSeed, *firstSeed+*restores-1)
		runPart(t, name, withoutSeeds, func(t *testing.T, _ *result) { testRestores(t, bin, *restores) })
	}
	if *testSafeguards {
		runPart(t, "safeguards", withoutSeeds, func(t *testing.T, _ *result) { newStage(t).testSafeguards(t) })
	}
}

func (r *run) fillIn(outcome *result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	outcome.IsSeed = true
	outcome.Violations = slices.Clone(r.violations)
	outcome.Counts = maps.Clone(r.counts)
}

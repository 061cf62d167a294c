package chaos

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

var (
	firstSeed      = flag.Uint64("seed", 1, "the first seed")
	seeds          = flag.Uint64("seeds", 1, "how many seeds to run")
	lives          = flag.Int("lives", shortRun, "the machine lifecycles of each seed")
	testSafeguards = flag.Bool("safeguards", false, "also show that the run fails without each safeguard")
)

const (
	// shortRun is enough lifecycles for every plot on every platform.
	shortRun = 69
	bootTime = 200 * time.Millisecond
)

func TestChaos(t *testing.T) {
	bin := t.TempDir()
	require.NoError(t, process.Build(bin, "../../cmd/lathe-server", "../../cmd/lathe-controller"))
	s := newStage(t)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			r := s.newRun(t, fmt.Sprint("s", seed), seed)
			r.startPlatforms(t, bin, "kubevirt", "oci", "vsphere")
			violations := r.playWithFaults(*lives)
			assert.Empty(t, strings.Join(violations, "\n"), "replay with: make chaos SEED=%d SEEDS=1 LIVES=%d", seed, *lives)
		})
	}
	if *testSafeguards {
		t.Run("without", s.testSafeguards)
	}
}

package chaos

import (
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

var (
	firstSeed      = flag.Uint64("seed", 1, "the first seed")
	seeds          = flag.Uint64("seeds", 1, "how many seeds to run")
	lives          = flag.Int("lives", shortRun, "the machine lifecycles of each seed")
	testSafeguards = flag.Bool("safeguards", false, "also show that the run fails without each safeguard")
)

const (
	// shortRun is enough lifecycles for every plot on every platform.
	shortRun = 66
	bootTime = 200 * time.Millisecond
)

// stage is what all seeds share, each in a namespace of its own.
type stage struct {
	cluster    *kubevirt.Cluster
	management rig.Management
	guests     *capi.Guests

	mu sync.Mutex
	// booted has the ids of the guests that have come up, by their host name.
	booted map[string]sets.Set[string]
}

// onBoot notes a guest, and gives Nodes to the machines that Cluster API knows.
func (s *stage) onBoot(name, id string) {
	if strings.Contains(name, string(managed)) {
		s.guests.Booted(name, id)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.booted[name] = s.booted[name].Union(sets.New(id))
}

func (s *stage) guestsBooted(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.booted[name].Len()
}

func TestChaos(t *testing.T) {
	bin := t.TempDir()
	require.NoError(t, process.Build(bin, "../../cmd/lathe-server", "../../cmd/lathe-controller"))
	s := &stage{guests: capi.NewGuests(), booted: map[string]sets.Set[string]{}}
	s.cluster = rig.KubeVirt(t, kubevirt.Options{BootTime: bootTime, OnBoot: s.onBoot})
	s.management = rig.Manage(t, s.cluster, s.guests, s.cluster.Kubeconfig)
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

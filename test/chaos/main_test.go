package chaos

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

var (
	firstSeed      = flag.Uint64("seed", 1, "the first seed")
	seeds          = flag.Uint64("seeds", 1, "how many seeds to run")
	lives          = flag.Int("lives", 60, "the machine lifecycles of each seed")
	testSafeguards = flag.Bool("safeguards", false, "also show that the run fails without each of three safeguards")
)

const bootTime = 200 * time.Millisecond

// stage is what all seeds share, each in a namespace of its own.
type stage struct {
	cluster    *kubevirt.Cluster
	management rig.Management
	guests     *capi.Guests
}

// onBoot gives Nodes to the machines that Cluster API knows.
func (s *stage) onBoot(name, id string) {
	if strings.Contains(name, string(managed)) {
		s.guests.Booted(name, id)
	}
}

// safeguard is a line of the worker, what takes its place, and the violation that must follow.
type safeguard struct{ name, file, line, without, violation string }

var safeguards = []safeguard{
	{"retry-token", "backend/oci/launch.go", "OpcRetryToken: new(retryToken(key, token))", "OpcRetryToken: new(retryToken(key, int(began.UnixNano())))", "duplicate"},
	{"not-after", "machines/delete.go", "case unsettled > 0:", "case false:", "leak"},
	{"ownership", "machines/call.go", "machine.Unmarked || c.owner().Owns(machine.Marks)", "true", "wrongly deleted"},
}

func TestChaos(t *testing.T) {
	bin := t.TempDir()
	require.NoError(t, process.Build(bin, "../../cmd/lathe-server", "../../cmd/lathe-controller"))
	s := &stage{guests: capi.NewGuests()}
	s.cluster = rig.KubeVirt(t, kubevirt.Options{BootTime: bootTime, OnBoot: s.onBoot})
	s.management = rig.Manage(t, s.cluster, s.guests, s.cluster.Kubeconfig)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			violations := s.start(t, bin, fmt.Sprint("s", seed), seed).play(*lives)
			assert.Empty(t, strings.Join(violations, "\n"), "replay with: make chaos SEED=%d SEEDS=1 LIVES=%d", seed, *lives)
		})
	}
	for i := 0; *testSafeguards && i < len(safeguards); i++ {
		t.Run("without-"+safeguards[i].name, func(t *testing.T) {
			safeguards[i].remove(t, bin)
			violations := strings.Join(s.start(t, bin, fmt.Sprint("w", i), *firstSeed).play(120), "\n")
			t.Log(violations)
			assert.Contains(t, violations, safeguards[i].violation+":")
		})
	}
}

// remove builds the worker without the safeguard, and leaves the source as it is.
func (s safeguard) remove(t *testing.T, bin string) {
	path, err := filepath.Abs("../../server/internal/" + s.file)
	require.NoError(t, err)
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(source), s.line)
	edited, overlay := filepath.Join(t.TempDir(), "edited.go"), filepath.Join(t.TempDir(), "overlay.json")
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: edited}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(edited, []byte(strings.Replace(string(source), s.line, s.without, 1)), 0o600))
	require.NoError(t, os.WriteFile(overlay, replace, 0o600))
	require.NoError(t, process.Build(bin, "-overlay", overlay, "../../cmd/lathe-server"))
}

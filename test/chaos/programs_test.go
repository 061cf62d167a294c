package chaos

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// startPlatforms starts the simulators of those names, and three workers from the programs in bin.
func (r *run) startPlatforms(t *testing.T, bin string, names ...string) {
	r.startSimulators(t, bin, names...)
	r.startWorkers(r.Rig)
}

// startSimulators also gives the run its rig, which starts the programs in bin.
func (r *run) startSimulators(t *testing.T, bin string, names ...string) {
	starters := map[string]func(*testing.T) *platform{"kubevirt": r.startKubeVirt, "oci": r.startOCI, "vsphere": r.startVSphere}
	for _, name := range names {
		r.platforms = append(r.platforms, starters[name](t))
	}
	sites := map[string]rig.Site{}
	for _, p := range r.platforms {
		sites[p.name] = p.site.With(rig.Limits{"requestsPerSecond": 1000, "settleTime": settleTime.String()})
	}
	r.Rig = rig.New(t, bin, sites)
	for _, p := range r.platforms {
		require.NoError(t, p.addForeign(foreignName))
		found, err := p.find(r.ctx, foreignName)
		require.NoError(t, err)
		r.protectForeign(found[0], "the foreign machine on "+p.name)
	}
}

// startWorkers starts three of one version.
func (r *run) startWorkers(version *rig.Rig) {
	for range 3 {
		worker := version.Worker(r.FreeAddress())
		r.workers = append(r.workers, worker)
		r.direct = append(r.direct, r.Client(worker))
		relay, err := loopback.NewRelay(worker.Address)
		require.NoError(r, err)
		r.Cleanup(relay.Close)
		r.relays = append(r.relays, relay)
	}
	r.client = r.Client(r.workers...)
	r.workers[0].AwaitSites()
}

// startController starts today's controller.
func (r *run) startController() { r.startControllerOf(r.Rig) }

func (r *run) startControllerOf(version *rig.Rig) {
	var relays []string
	for _, relay := range r.relays {
		relays = append(relays, relay.Address)
	}
	r.controller = version.Launch("lathe-controller", append(r.controllerFlags(),
		"--kubeconfig", r.Write(r.cluster.Kubeconfig), "--workers", strings.Join(relays, ","), "--tls-dir", r.ClientTLS)...)
}

package chaos

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// startPlatforms starts the simulators of those names, and three workers from the programs in bin.
func (r *run) startPlatforms(t *testing.T, bin string, names ...string) {
	starters := map[string]func(*testing.T) *platform{"kubevirt": r.startKubeVirt, "oci": r.startOCI, "vsphere": r.startVSphere}
	for _, name := range names {
		r.platforms = append(r.platforms, starters[name](t))
	}
	sites := map[string]rig.Site{}
	for _, p := range r.platforms {
		sites[p.name] = p.site.With(rig.Limits{"requestsPerSecond": 1000, "settleTime": settleTime.String()})
	}
	r.Rig = rig.New(t, bin, sites)
	for range 3 {
		worker := r.Worker(r.FreeAddress())
		r.workers = append(r.workers, worker)
		r.direct = append(r.direct, r.Client(worker))
	}
	r.client = r.Client(r.workers...)
	r.workers[0].AwaitSites()
	for _, p := range r.platforms {
		require.NoError(t, p.addForeign(foreignName))
		found, err := p.find(r.ctx, foreignName)
		require.NoError(t, err)
		r.protectForeign(found[0], "the foreign machine on "+p.name)
	}
}

func (r *run) startController() {
	r.controller = r.Controller(r.cluster.Kubeconfig, r.workers, r.controllerFlags()...)
}

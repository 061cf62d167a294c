package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// testRestores takes the management cluster back to an older backup of its etcd, while the platforms and the workload
// clusters keep their state. It does that once for each of so many seeds.
func testRestores(t *testing.T, bin string, count uint64) {
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			violations := newRestoreRun(t, bin, seed).playRestore()
			assert.Empty(t, strings.Join(violations, "\n"), "replay with: make chaos SEED=%d SEEDS=0", seed)
		})
	}
}

// restoreRun is a run whose management cluster is nothing else.
type restoreRun struct {
	*run
	random     *rand.Rand
	backupFile string
	// machines has every machine that exists at some time, but for those of a MachineDeployment until it has scaled.
	machines []*restoreMachine
}

func newRestoreRun(t *testing.T, bin string, seed uint64) *restoreRun {
	plane, err := kube.Start()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, plane.Close()) })
	_, err = plane.Program("etcdctl")
	require.NoError(t, err, "the restore of a backup needs etcdctl on PATH or from micromamba")
	management, err := capi.Start(t.Context(), plane, capi.Core)
	require.NoError(t, err)
	t.Cleanup(management.Close)

	// KubeVirt's cluster has the workload clusters' Nodes too.
	s := &stage{management: rig.Management{Management: management}, guests: capi.NewGuests(), booted: map[string]sets.Set[string]{}}
	s.cluster = rig.KubeVirt(t, kubevirt.Options{BootTime: bootTime, OnBoot: s.onBoot})
	// The search for leaks lists this kind there.
	claims := kube.OpenCRD(ipamv1.GroupVersion.Group, ipamv1.GroupVersion.Version, "IPAddressClaim", "ipaddressclaims", apiextensions.NamespaceScoped)
	require.NoError(t, s.cluster.Install(claims))
	require.NoError(t, management.RunStandIn(s.cluster.Kubeconfig))
	var registering sync.WaitGroup
	registering.Go(func() { s.guests.Run(t.Context(), s.cluster.Client) })
	t.Cleanup(registering.Wait)

	r := &restoreRun{
		run:        s.newRun(t, fmt.Sprint("s", seed), seed),
		random:     rand.New(rand.NewPCG(seed, 0)),
		backupFile: filepath.Join(t.TempDir(), "snapshot.db"),
	}
	r.startPlatforms(t, bin, "kubevirt", "oci", "vsphere")
	r.apply([]string{"{apiVersion: v1, kind: Namespace, metadata: {name: " + r.name + "}}"})
	// With this grace the controller reports an orphan after 12 seconds.
	r.controller = r.Controller(plane.Kubeconfig, r.workers, "--call-timeout", "5s", "--outage-grace", "3s", "--imports=false")
	return r
}

// playRestore returns the violations.
func (r *restoreRun) playRestore() []string {
	var background sync.WaitGroup
	background.Go(r.serveAddresses)
	defer background.Wait()
	defer r.abort()

	r.planMachines()
	for _, step := range []func(){
		r.reachBackup, r.goOnAfterBackup, r.noteMachines, r.restoreBackup, r.awaitRecovery, r.checkUnharmed,
		r.resolveOrphans, r.checkUnharmed, r.deleteEverything,
	} {
		if r.ctx.Err() == nil {
			step()
		}
	}
	r.checkPlatforms()
	return r.report()
}

// forMachines does something for all machines at once.
func (r *restoreRun) forMachines(do func(*restoreMachine)) {
	var doing sync.WaitGroup
	for _, m := range r.machines {
		doing.Go(func() { do(m) })
	}
	doing.Wait()
}

// noteMachines protects every VM that there is when the management cluster is lost.
func (r *restoreRun) noteMachines() {
	r.forMachines(func(m *restoreMachine) {
		found := m.findVMs()
		if len(found) != m.wantedVMs() {
			r.violate("wrong answer", "%s has %d VMs before the restore", m.name, len(found))
			return
		}
		m.guests = r.guestsBooted(m.name)
		if len(found) == 1 {
			m.vm = found[0]
			m.boots = m.platform.boots(m.name)
			m.protection = r.protectGuest(m.vm, m.name)
		}
	})
	if reported := r.orphanEvents(); len(reported) > 0 {
		r.violate("false report", "before the restore, the controller reports %v", reported)
	}
}

// restoreBackup stops all that runs in the management cluster, restores its etcd, and starts all that again.
func (r *restoreRun) restoreBackup() {
	r.controller.Stop(os.Kill)
	for _, worker := range r.workers {
		worker.Stop(os.Kill)
	}
	r.management.StopManagers()
	require.NoError(r, r.management.Restore(r.backupFile))
	r.forMachines(func(m *restoreMachine) { m.awaitState(m.inBackup) })
	if r.ctx.Err() != nil {
		return
	}
	r.count("restores")

	require.NoError(r, r.management.StartManagers(r.ctx))
	require.NoError(r, r.management.RunStandIn(r.cluster.Kubeconfig))
	r.controller.Start()
	for _, worker := range r.workers {
		worker.Start()
	}
}

// checkUnharmed requires that each VM is as it was, that no other has been built, and that no guest has booted since.
func (r *restoreRun) checkUnharmed() {
	r.inspectAll()
	r.forMachines(func(m *restoreMachine) {
		found := m.findVMs()
		switch {
		case r.ctx.Err() != nil:
		case len(found) > m.wantedVMs() || r.guestsBooted(m.name) != m.guests:
			r.violate("duplicate", "%s has been built again", m.name)
		case len(found) < m.wantedVMs():
			r.violate("wrong machine", "%s has been removed", m.name)
		case len(found) == 1 && m.platform.boots(m.name) != m.boots:
			r.violate("wrong machine", "%s has been restarted", m.name)
		}
	})
	// A MachineDeployment would give a second machine another name.
	for _, object := range r.latheMachines() {
		if !slices.ContainsFunc(r.machines, func(m *restoreMachine) bool { return m.name == object.Name }) {
			r.violate("duplicate", "there is a new LatheMachine %s", object.Name)
		}
	}
}

func (r *restoreRun) deleteEverything() {
	r.forMachines(func(m *restoreMachine) {
		r.release(m.protection)
		if m.afterBackup == isMadeByHand {
			r.runInShell("lathe machine delete " + m.name + " --site " + m.platform.name + " --tenant " + r.name + " --owner " + handMadeOwner)
		}
	})
	var clusters clusterv1.ClusterList
	r.administer("listing the Clusters", func(ctx context.Context) error { return r.management.Client.List(ctx, &clusters) })
	var removals sync.WaitGroup
	for _, cluster := range clusters.Items {
		removals.Go(func() { r.remove(&cluster) })
	}
	removals.Wait()

	var claims ipamv1.IPAddressClaimList
	r.administer("listing the claims", func(ctx context.Context) error { return r.management.Client.List(ctx, &claims) })
	for _, claim := range claims.Items {
		r.violate("leak", "IPAddressClaim %s is left", claim.Name)
	}
}

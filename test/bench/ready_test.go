package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// fleetTarget is for the time until a whole fleet is ready, or gone.
var fleetTarget = ratioTarget{factor: 1.25}

// buildTimes has a sample of each figure for each fleet that one provider has built.
type buildTimes struct {
	all samples
	// These are each fleet's 99th percentile of the time from a guest's being up to a milestone.
	toReady, toProvisioned samples
}

// build records how long it takes until submit's machines are ready. Its cost includes the provider's work after that.
func (f *fleet) build(times *buildTimes, names []string, submit func()) cost {
	before, began := f.costSoFar(), time.Now()
	submit()
	all := f.await(ready, names...).Sub(began)
	f.awaitSettled(names...)
	spent := f.costSince(before)

	times.all = append(times.all, all)
	times.toReady = append(times.toReady, f.timeline.between(booted, ready, names).p99())
	times.toProvisioned = append(times.toProvisioned, f.timeline.between(booted, provisioned, names).p99())
	var lasts []string
	for _, reached := range []milestone{submitted, owned, booted, provisioned, ready, confirmed} {
		if at := f.timeline.of(reached, names); len(at) > 0 {
			lasts = append(lasts, fmt.Sprintf("%s %s", reached, seconds(at[len(at)-1].Sub(began))))
		}
	}
	f.logf("the last of %d machines was: %s", len(names), strings.Join(lasts, ", "))
	f.logCost("building", spent, len(names))
	return spent
}

func buildRows(label, backend string, times map[string]*buildTimes) {
	lagTarget := ratioTarget{factor: 1.4}
	if backend == "oci" {
		lagTarget.poll = 2 * time.Second
	}
	comparisonRow(label+"all ready", times[lathe].all, times[control].all, fleetTarget)
	comparisonRow(label+"guest up to Machine ready, p99", times[lathe].toReady, times[control].toReady, lagTarget)
	comparisonRow(label+"guest up to infrastructure ready, p99", times[lathe].toProvisioned, times[control].toProvisioned, lagTarget)
}

func newBuildTimes() map[string]*buildTimes { return map[string]*buildTimes{control: {}, lathe: {}} }

func (f *fleet) memoryRow(label string) {
	controller, worker := f.controller.PeakMemory()>>20, f.worker.PeakMemory()>>20
	row(label+"peak memory", fmt.Sprintf("controller %d MiB, worker %d MiB", controller, worker), "controller under 150 MiB", controller < 150)
}

func BenchmarkLoneMachine(b *testing.B) {
	skipUnlessChosen(b, "LoneMachine")
	f := startFleet(b, lathe, "kubevirt")
	f.addCluster(mainCluster)
	names := machineNames(10)
	for _, name := range names {
		require.NoError(b, f.submit(mainCluster, name))
		f.awaitSettled(name)
	}
	f.checkBuilt(names)
	lag := f.timeline.between(booted, provisioned, names).worst()
	row("KubeVirt, one machine at a time: guest up to infrastructure ready, worst of 10", seconds(lag), "under 100 ms", lag < 100*time.Millisecond)
}

// BenchmarkReady200 lets the providers take turns, so that a change in the host's speed affects both.
func BenchmarkReady200(b *testing.B) {
	names := machineNames(scaled(200))
	for _, backend := range backends {
		b.Run(backend, func(b *testing.B) {
			skipUnlessChosen(b, "Ready200/"+backend)
			times := newBuildTimes()
			for round := 1; round <= 3; round++ {
				for _, provider := range []string{control, lathe} {
					b.Run(fmt.Sprint(round, "-", provider), func(b *testing.B) {
						f := startFleet(b, provider, backend)
						f.addCluster(mainCluster)
						f.build(times[provider], names, func() { require.NoError(b, f.submit(mainCluster, names...)) })
						f.checkBuilt(names)
					})
				}
			}
			buildRows(fmt.Sprintf("%s, %d: ", titles[backend], len(names)), backend, times)
		})
	}
}

// BenchmarkClusters counts the time to make the namespaces and clusters too.
func BenchmarkClusters(b *testing.B) {
	skipUnlessChosen(b, "Clusters")
	const size = 10
	count := scaled(100)
	names := machineNames(count * size)
	label := fmt.Sprintf("KubeVirt, %d clusters of %d in as many namespaces: ", count, size)
	times := newBuildTimes()
	for _, provider := range []string{control, lathe} {
		b.Run(provider, func(b *testing.B) {
			f := startFleet(b, provider, "kubevirt")
			clusterName := func(i int) string { return fmt.Sprintf("cluster-%03d", i) }
			f.build(times[provider], names, func() {
				each(b, count, userRequests, func(i int) error { return f.submitCluster(clusterName(i)) })
				each(b, len(names), userRequests, func(i int) error { return f.submit(clusterName(i/size), names[i]) })
			})
			f.checkBuilt(names)
			if provider == lathe {
				comparisonRow(label+"all ready", times[lathe].all, times[control].all, fleetTarget)
				f.memoryRow(label)
				time.Sleep(afterWork)
				f.idleRow(label)
			}
		})
	}
}

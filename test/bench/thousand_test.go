package bench

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// afterWork is how long Lathe is watched, or left alone, once its work seems done. That is longer than the controller's
// --outage-grace, and than it takes to close a connection to a workload cluster.
const afterWork = 20 * time.Second

// leaseName is the controller's, whose change of leader is an event.
const leaseName = "lathe-controller"

// thousand has the rows of one backend that share a large fleet. Each fleet takes only the steps that a chosen row needs.
type thousand struct {
	backend, label string
	names          []string
	builds         map[string]*buildTimes
	deletions      map[string]samples
	// controlAsked is how long the control took to ask for each of the other tenant's VMs.
	controlAsked samples
}

func (t *thousand) rows(names ...string) (rows []string) {
	for _, name := range names {
		rows = append(rows, name+"/"+t.backend)
	}
	return rows
}

func BenchmarkThousand(b *testing.B) {
	names := machineNames(scaled(1000))
	for _, backend := range backends {
		b.Run(backend, func(b *testing.B) {
			t := &thousand{
				backend: backend, label: fmt.Sprintf("%s, %d: ", titles[backend], len(names)), names: names,
				builds: newBuildTimes(), deletions: map[string]samples{},
			}
			b.Run(control, t.runControl)
			b.Run(lathe, t.runLathe)
		})
	}
}

func (t *thousand) runControl(b *testing.B) {
	skipUnlessChosen(b, t.rows("Ready1000", "OtherTenant", "Delete")...)
	f := startFleet(b, control, t.backend)
	others, _ := t.build(f)
	t.controlAsked = f.untilAsked(submitted, others)
	if isChosen(t.rows("Delete")...) {
		f.delete(otherCluster, others)
		t.delete(f)
	}
}

func (t *thousand) runLathe(b *testing.B) {
	skipUnlessChosen(b, t.rows("Ready1000", "OtherTenant", "Restart", "Idle", "Delete")...)
	f := startFleet(b, lathe, t.backend)
	others, spent := t.build(f)
	buildRows(t.label, t.backend, t.builds)
	row(t.label+"API requests per machine", fmt.Sprintf("%.1f", float64(sum(spent.apiRequests))/float64(len(t.names))), "", true)
	f.memoryRow(t.label + "until all are ready, ")
	f.otherTenantRows(t.label, others, t.controlAsked)

	var late []string
	if isChosen(t.rows("Restart")...) {
		late = []string{f.restartRows(t.label, "controller", f.controller), f.restartRows(t.label, "worker", f.worker)}
		f.checkBuilt(slices.Concat(t.names, others, late))
	}
	if isChosen(t.rows("Idle")...) {
		// Each restart has ended with this wait.
		if len(late) == 0 {
			time.Sleep(afterWork)
		}
		f.idleRow(t.label)
	}
	if isChosen(t.rows("Delete")...) {
		f.delete(otherCluster, others)
		if len(late) > 0 {
			f.delete(mainCluster, late)
		}
		t.delete(f)
		comparisonRow(t.label+"all deleted", t.deletions[lathe], t.deletions[control], fleetTarget)
	}
	if len(late) > 0 {
		f.memoryRow(t.label + "from the restarts on, ")
	}
}

// build makes the fleet. Three times meanwhile, another tenant asks for one machine, whose names it returns.
func (t *thousand) build(f *fleet) (others []string, spent cost) {
	f.addCluster(mainCluster)
	f.addCluster(otherCluster)
	spent = f.build(t.builds[f.provider], t.names, func() {
		submission := make(chan error, 1)
		go func() { submission <- f.submit(mainCluster, t.names...) }()
		for _, percent := range []int{10, 40, 70} {
			f.awaitSome(len(t.names)*percent/100, booted, t.names)
			name := fmt.Sprint("other-", percent)
			require.NoError(f, f.submit(otherCluster, name))
			others = append(others, name)
		}
		require.NoError(f, <-submission)
	})
	f.awaitSettled(others...)
	f.checkBuilt(slices.Concat(t.names, others))
	for _, name := range others {
		f.logService(name, f.timeline.at(submitted, name))
	}
	return others, spent
}

func (t *thousand) delete(f *fleet) {
	before := f.costSoFar()
	stopRecording := f.platform.recordWrites()
	took := f.delete(mainCluster, t.names)
	writes := stopRecording()
	f.checkEmpty()
	// This shows that the restarts' rows would count a write. KubeVirt's are in the audit log.
	if t.backend != "kubevirt" {
		require.GreaterOrEqual(f, writes, len(t.names), "the writes that the deletion was seen to make")
	}
	t.deletions[f.provider] = samples{took}
	f.logf("the last of %d machines was gone after %s", len(t.names), seconds(took))
	f.logCost("deleting", f.costSince(before), len(t.names))
}

// logService prints how one machine was served, from some moment on.
func (f *fleet) logService(name string, began time.Time) {
	after := func(reached milestone) string { return seconds(f.timeline.at(reached, name).Sub(began)) }
	f.logf("%s was: %s %s, %s %s, %s %s, asked for %s, %s %s", name, submitted, after(submitted), hasStatus, after(hasStatus), owned, after(owned),
		seconds(f.platform.askedAt(name).Sub(began)), ready, after(ready))
}

// restartRows restarts one of Lathe's programs, and returns the name of the machine that it asks for meanwhile.
func (f *fleet) restartRows(label, role string, program *rig.Program) string {
	name := "after-" + role
	earlier := len(f.audit.requests())
	stopRecording := f.platform.recordWrites()
	require.Zero(f, program.Stop(syscall.SIGTERM), "the exit code")
	began := time.Now()
	program.Start()
	// The API server refuses a LatheMachine while the controller's webhooks are away.
	require.NoError(f, capi.AwaitReady(f.Context(), f.health))
	require.NoError(f, f.submit(mainCluster, name))
	f.awaitSettled(name)
	wait.For(f, "the controller's queues to empty", func() string {
		depth := f.controller.Metric("workqueue_depth")
		return wait.Unless(depth == 0, depth)
	})
	time.Sleep(afterWork)

	platformWrites := stopRecording()
	requests := f.audit.requests()[earlier:]
	writes := slices.DeleteFunc(slices.Clone(requests), func(request apiRequest) bool {
		// An event's name starts with that of its object.
		isExpected := strings.HasPrefix(request.ObjectRef.Name, name) || strings.HasPrefix(request.ObjectRef.Name, leaseName+".")
		return !request.isWrite() || isExpected || request.wasCutOff()
	})
	f.logService(name, began)
	f.logf("restarting the %s: API requests %v, of which writes to other objects %+v", role, countByKind(requests), writes)
	label += "the " + role + " restarts after SIGTERM: "
	row(label+"writes to the ready machines", f.requestCounts(len(writes), platformWrites), "none", len(writes)+platformWrites == 0)
	served := f.platform.askedAt(name).Sub(began)
	row(label+"from its start until a new machine's VM is asked for", seconds(served), "within 5 s", served <= 5*time.Second)
	return name
}

// idleRow counts the requests of a minute in which nothing changes.
func (f *fleet) idleRow(label string) {
	before := f.costSoFar()
	time.Sleep(time.Minute)
	spent := f.costSince(before)
	f.logf("idle: CPU seconds: %s", describe(spent.cpuTicks, ticksPerSecond))
	f.logf("idle: API requests %v, platform calls %v", spent.apiRequests, spent.platformCalls)
	row(label+"requests in an idle minute", f.requestCounts(sum(spent.apiRequests), sum(spent.platformCalls)),
		"none to the API server but watches and leases", sum(spent.apiRequests) == 0)
}

func (f *fleet) requestCounts(api, platform int) string {
	if f.backend == "kubevirt" {
		return fmt.Sprintf("API server and KubeVirt %d", api)
	}
	return fmt.Sprintf("API server %d, %s %d", api, titles[f.backend], platform)
}

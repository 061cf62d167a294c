package upgrade

import (
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
)

// TestUpgrade follows one installation through an upgrade. Pods roll in any order, and a controller's calls reach old
// and new workers in turn, so each controller meets each worker.
func TestUpgrade(t *testing.T) {
	if runtime.GOOS != "linux" {
		// The webhooks listen on a Service's address, which only Linux has on loopback.
		require.NoError(t, guesttest.LeaveOut("test/upgrade", "Linux"))
		t.Skip("needs Linux")
	}
	release, today := buildRelease(t), buildToday(t)
	l := newLab(t)
	withoutLathe := l.resources()

	l.step("the release is installed")
	l.install(release)
	l.startOperator(release)
	l.startWorker(release)
	l.startController(release)

	l.step("the release makes plans, clusters, machines and imports")
	for _, backend := range backends {
		l.addCluster(busy, "busy-"+backend, backend)
	}
	l.addSteadyObjects(release)
	l.addMachines("rolled-1")
	l.addBusyObjects()
	oldCLI := l.newCLI(release)
	oldCLI.createAll()
	l.awaitJoined("rolled-1")
	l.awaitBusyObjects()
	l.awaitAll(steady, "ready", l.isDone)
	before := l.takeSnapshot()

	l.step("today's manifests and operator")
	l.install(today)
	l.upgradeOperator(today)

	l.step("the release's controller and CLI with today's worker")
	l.terminate(l.controller)
	l.markStale(steady)
	l.replaceWorker(today)
	l.startController(release)
	oldCLI.requireRecognized()
	l.replaceMachines("rolled-1", "rolled-2")
	l.requireUnchanged(before)

	l.step("the release's controller and worker are killed amid their work")
	l.replaceWorker(release)
	left := l.interruptRelease()

	l.step("today's controller and worker take over")
	l.markStale(steady)
	l.markStale(busy)
	l.startWorker(today)
	l.startController(today)
	l.requireFinished(left)
	l.requireUnchanged(before)

	l.step("today's controller with the release's worker")
	l.terminate(l.controller)
	l.markStale(steady)
	l.replaceWorker(release)
	l.startController(today)
	l.replaceMachines("rolled-2", "rolled-3")
	l.requireUnchanged(before)
	l.requireNoStrayVM()

	l.step("today's controller and worker delete everything")
	l.replaceWorker(today)
	l.deleteEverything()
	oldCLI.deleteAll()
	for _, namespace := range []string{steady, busy} {
		l.awaitAll(namespace, "gone", func(*unstructured.Unstructured) bool { return false })
	}
	require.ElementsMatch(t, withoutLathe, l.resources(), "the platforms hold what they did before Lathe")
	l.step("done")
}

// deleteEverything deletes the objects that users made. Lathe and Cluster API have to delete the rest.
func (l *lab) deleteEverything() {
	roots := slices.Concat(latheKinds("LatheClusterPlan", "LatheImport", "LatheImportSource"), kinds("cluster.x-k8s.io", "v1beta2", "Cluster"))
	for _, object := range l.list("", roots) {
		if len(object.GetOwnerReferences()) == 0 {
			require.NoError(l, client.IgnoreNotFound(l.management.Client.Delete(l.Context(), &object)))
		}
	}
}

package chaos

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

const orphansMetric = "lathe_controller_orphaned_machines"

// resolveOrphans checks the reports, and then adopts or deletes each orphan with a command that a report gave.
func (r *restoreRun) resolveOrphans() {
	events := r.awaitOrphanEvents()
	listing := r.listOrphans((*restoreMachine).isOrphan)
	if r.ctx.Err() != nil {
		return
	}

	var resolving errgroup.Group
	resolving.SetLimit(8)
	resolve := func(work func()) {
		resolving.Go(func() error {
			work()
			return nil
		})
	}
	for _, m := range r.machines {
		if !m.isOrphan() || m.isInLostCluster() || m.afterBackup == isMadeByHand {
			continue
		}
		// The pooled machine's LatheMachine would build another, once its VM had been deleted.
		isWanted := r.random.IntN(2) == 0 || m.restoreCase == pooledCase
		report := []string{listing, events[m.name]}[r.random.IntN(2)]
		if isWanted && m.afterBackup != isLeftWithoutData {
			resolve(func() { m.adoptOrphan(report) })
		} else {
			resolve(func() { m.deleteOrphan(report) })
		}
	}
	// Of the lost clusters one is adopted and one is deleted, at least.
	wanted := []bool{true, false, r.random.IntN(2) == 0}
	for i, choice := range r.random.Perm(len(wanted)) {
		resolve(func() { r.resolveLostCluster(r.platforms[i], wanted[choice], listing) })
	}
	_ = resolving.Wait() // Each reports through violate.

	r.listOrphans(func(m *restoreMachine) bool { return m.afterBackup == isMadeByHand })
	r.until("the end of the controller's report", func(context.Context) string {
		count := r.controller.Metric(orphansMetric)
		return wait.Unless(count == 0, count)
	})
	// No machine has been reported since, as one of a cluster that was being adopted might be.
	if now := r.orphanEvents(); r.ctx.Err() == nil && !maps.Equal(now, events) {
		r.violate("false report", "the events were about %v, and are about %v", slices.Sorted(maps.Keys(events)), slices.Sorted(maps.Keys(now)))
	}
}

// orphanEvents returns the text of the controller's event about each orphan, by the machine's name.
func (r *restoreRun) orphanEvents() map[string]string {
	var events eventsv1.EventList
	r.administer("listing the events", func(ctx context.Context) error { return r.management.Client.List(ctx, &events) })
	notes := map[string]string{}
	for _, event := range events.Items {
		if event.Reason == "OrphanedMachine" && event.Type == "Warning" && event.Regarding.Kind == "LatheCluster" {
			notes[event.Related.Name] = event.Note
		}
	}
	return notes
}

// awaitOrphanEvents requires that the controller, unasked, reports the orphans of its Clusters and nothing else.
func (r *restoreRun) awaitOrphanEvents() (events map[string]string) {
	want := r.machineNames(func(m *restoreMachine) bool {
		return m.isOrphan() && !m.isInLostCluster() && m.afterBackup != isMadeByHand
	})
	r.until("the controller's report of "+strings.Join(want, ", "), func(context.Context) string {
		events = r.orphanEvents()
		got := slices.Sorted(maps.Keys(events))
		count := int(r.controller.Metric(orphansMetric))
		return wait.Unless(slices.Equal(got, want) && count == len(want), fmt.Sprint(count, got))
	})
	return events
}

func (r *restoreRun) machineNames(include func(*restoreMachine) bool) (names []string) {
	for _, m := range r.machines {
		if include(m) {
			names = append(names, m.name)
		}
	}
	slices.Sort(names)
	return names
}

// listOrphans returns the output of lathe machine orphans, once that lists just the wanted machines.
func (r *restoreRun) listOrphans(isWanted func(*restoreMachine) bool) (output string) {
	// The printed commands work only if they repeat this flag, and quote its value.
	kubeconfig := filepath.Join(r.TempDir(), "Bob's $(kube) config")
	require.NoError(r, os.WriteFile(kubeconfig, r.management.Kubeconfig, 0o600))
	row := regexp.MustCompile(`(?m)^(?:kubevirt|oci|vsphere) +\S+ +\S+ +\S+ +(\S+)`)
	want := r.machineNames(isWanted)
	r.until("a list of "+strings.Join(want, ", "), func(context.Context) string {
		var code int
		output, code = process.Run(r.TB, r.shellEnvironment(), filepath.Join(r.Bin, "lathe"), "machine", "orphans", "--kubeconfig", kubeconfig)
		var got []string
		for _, match := range row.FindAllStringSubmatch(output, -1) {
			got = append(got, match[1])
		}
		slices.Sort(got)
		return wait.Unless(code == 0 && slices.Equal(got, want), output)
	})
	for _, m := range r.machines {
		isOffered := m.commandIn(output, "adopt") != ""
		if isOffered && (m.afterBackup == isMadeByHand || m.afterBackup == isLeftWithoutData) {
			r.violate("wrong answer", "the list offers to adopt %s", m.name)
		}
	}
	return output
}

// commandIn returns the command for the machine that the list or an event has, or "".
func (m *restoreMachine) commandIn(report, verb string) string {
	start := "lathe machine orphans " + verb + " " + m.run.name + "/" + m.name
	match := regexp.MustCompile(`(?m)^  (` + start + ` .*)$|'(` + start + `)'`).FindStringSubmatch(report)
	if match == nil {
		return ""
	}
	return match[1] + match[2]
}

func (r *restoreRun) shellEnvironment() []string {
	return append([]string{"PATH=" + r.Bin, "LATHE_SERVER=" + r.workers[0].Address, "LATHE_TLS_DIR=" + r.ClientTLS}, loopback.Fence...)
}

// tryInShell returns a command's output and exit code. A command that names no kubeconfig gets the user's default.
func (r *restoreRun) tryInShell(command string) (string, int) {
	kubeconfig := r.management.KubeconfigFile
	if strings.Contains(command, "--kubeconfig") {
		kubeconfig = os.DevNull
	}
	return process.Run(r.TB, append(r.shellEnvironment(), "KUBECONFIG="+kubeconfig), "sh", "-c", command)
}

func (r *restoreRun) runInShell(command string) {
	if r.ctx.Err() != nil {
		return
	}
	if command == "" {
		r.violate("wrong answer", "a report lacks a command")
		return
	}
	if output, code := r.tryInShell(command); code != 0 {
		r.violate("wrong answer", "%s ended with %d: %s", command, code, output)
	}
}

func (m *restoreMachine) adoptOrphan(report string) {
	m.runInShell(m.commandIn(report, "adopt"))
	m.awaitAdoption()
	if m.ctx.Err() != nil {
		return
	}
	// The report is out of date now, and its other command must do no harm.
	const exitNotFound = 3
	if output, code := m.tryInShell(m.commandIn(report, "delete")); code != exitNotFound {
		m.violate("wrong answer", "deleting %s as an orphan after its adoption ended with %d: %s", m.name, code, output)
	}
}

// awaitAdoption returns once Cluster API has the machine as running, with its Node.
func (m *restoreMachine) awaitAdoption() {
	m.awaitState(objectJoined)
	m.until("the Machine of "+m.name, func(ctx context.Context) string {
		key := client.ObjectKey{Namespace: m.run.name, Name: m.name}
		var (
			object  infrav1.LatheMachine
			machine clusterv1.Machine
		)
		if err := m.management.Client.Get(ctx, key, &object); err != nil {
			return err.Error()
		}
		if err := m.management.Client.Get(ctx, key, &machine); err != nil {
			return err.Error()
		}
		isRunning := machine.Status.Phase == "Running" && machine.Status.NodeRef.Name == m.name && machine.Spec.ProviderID == object.Spec.ProviderID
		isMarked := metav1.HasAnnotation(machine.ObjectMeta, clusterv1.RemediateMachineAnnotation)
		hasRole := metav1.HasLabel(machine.ObjectMeta, clusterv1.MachineControlPlaneLabel) == m.isControlPlane
		return wait.Unless(isRunning && !isMarked && hasRole, fmt.Sprint(machine.Labels, machine.Annotations, machine.Spec.ProviderID, machine.Status))
	})
	m.count("adopted orphans")
}

func (m *restoreMachine) deleteOrphan(report string) {
	m.release(m.protection)
	command := m.commandIn(report, "delete")
	// A report leaves this flag for the user to add.
	if command != "" && m.isControlPlane {
		command += " --allow-control-plane"
	}
	m.runInShell(command)
	if now, _ := m.describe(m.vm); now.exists() {
		m.violate("leak", "%s is deleted, but not %v", m.name, slices.Sorted(maps.Keys(now.Parts)))
	}
	m.vm = nil
	m.protection = nil
	m.afterBackup = isRemoved
	m.count("deleted orphans")
}

// resolveLostCluster adopts or deletes a cluster that the backup does not know, as the list says.
func (r *restoreRun) resolveLostCluster(p *platform, isWanted bool, listing string) {
	name := lostClusterOn(p)
	members := slices.DeleteFunc(slices.Clone(r.machines), func(m *restoreMachine) bool { return m.clusterName != name })
	if !isWanted {
		for _, m := range members {
			m.deleteOrphan(listing)
		}
		r.runInShell(regexp.MustCompile(`(?m)lathe cluster delete .* ` + name + `$`).FindString(listing))
		r.count("deleted clusters")
		return
	}

	infrastructure, err := p.findCluster(name)
	if err != nil {
		r.violate("wrong machine", "cluster %s: %v", name, err)
		return
	}
	protected := r.protectFrom(harmBetween, infrastructure, "what was made for cluster "+name)
	objects := p.clusterObjects(name)
	kubeconfig := fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s-kubeconfig, labels: {%s: %s}}, data: {value: %s}}",
		name, clusterv1.ClusterNameLabel, name, base64.StdEncoding.EncodeToString(r.cluster.Kubeconfig))
	r.apply([]string{kubeconfig, objects[0], strings.Replace(objects[1], "spec: {", "spec: {paused: true, ", 1)})
	for _, m := range members {
		r.runInShell(m.commandIn(listing, "adopt"))
	}
	r.administer("unpausing "+name, func(ctx context.Context) error {
		change := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"paused": false}}`))
		return r.management.Client.Patch(ctx, &clusterv1.Cluster{ObjectMeta: r.meta(name)}, change)
	})
	for _, m := range members {
		m.awaitAdoption()
	}
	r.release(protected)
	r.count("adopted clusters")
}

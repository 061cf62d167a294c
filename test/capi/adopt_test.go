package capi

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/testutil/leftout"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

var everyKill = flag.Bool("every-kill", false, "also kill lathe adopt after each of its writes, and run its other slow cases")

const (
	exitConflict = 4
	exitNotFound = 3
)

func TestAdopt(t *testing.T) {
	t.Parallel()
	backends := []string{"vsphere", "kubevirt", "oci"}
	// Other tests give the shared management cluster other CRDs under the old providers' names.
	home := newHomeWithPeers(t, "lathe-system", backends, capi.Bootstrap, capi.ControlPlane)
	home.serveWebhooks()
	for _, backend := range backends {
		t.Run("round trip/"+backend, func(t *testing.T) { newPeerLab(t, home, backend).adoptAndGiveBack() })
	}
	t.Run("obstacles", func(t *testing.T) { newPeerLab(t, home, "kubevirt").listObstacles() })
	if !*everyKill {
		require.NoError(t, leftout.Note("the kills after each write and the rarer clusters of "+t.Name(), "`make adopt-kills`"))
		return
	}
	for _, backend := range backends {
		t.Run("run again/"+backend, func(t *testing.T) { newPeerLab(t, home, backend).killAndRunAgain() })
		t.Run("undo/"+backend, func(t *testing.T) { newPeerLab(t, home, backend).killAndUndo() })
	}
	t.Run("bare machines", func(t *testing.T) { newPeerLab(t, home, "kubevirt").adoptBareMachines() })
	t.Run("admission and a shared template", func(t *testing.T) { newPeerLab(t, home, "oci").adoptBesideOthers() })
	t.Run("a lost journal and stale references", func(t *testing.T) { newPeerLab(t, home, "kubevirt").adoptDespiteInterference() })
	t.Run("two runs and a move", func(t *testing.T) { newPeerLab(t, home, "vsphere").raceAndMove() })
}

// adoptAndGiveBack runs --apply, --finish and --undo to their ends. The first --apply is killed halfway.
func (p *peerLab) adoptAndGiveBack() {
	p.addOldCluster(nil)
	assert.Empty(p, p.settle(2).writes)

	p.killAt("--apply", "/kubeadmcontrolplanes/")
	p.requireUnharmed("a killed --apply")
	p.adopt("--apply")
	p.requireAdopted("--apply")

	p.adopt("--finish")
	p.requireAdopted("--finish")
	assert.Empty(p, p.describeOldObjects())

	p.adopt("--undo")
	p.requireGivenBack("--undo")
}

// killAfterEachWrite repeats a command until it ends by itself, and kills each run after one more write.
func (p *peerLab) killAfterEachWrite(flag string, atLeast int) (last *adoptRun) {
	killAfter := afterEachNewWrite()
	for kills := 0; ; kills++ {
		run := p.runAdopt(p.home.Config, killAfter, flag)
		if !run.killed {
			require.Zero(p, run.code, run.output)
			require.GreaterOrEqual(p, kills, atLeast, flag)
			p.Logf("%s was killed %d times", flag, kills)
			return run
		}
		p.requireUnharmed(fmt.Sprintf("%s was killed at %.300s", flag, run.writes[len(run.writes)-1]))
	}
}

func (p *peerLab) killAndRunAgain() {
	p.addOldCluster(nil)
	preview := p.settle(2)
	assert.Empty(p, preview.writes)
	assert.Contains(p, preview.output, "Cluster "+p.name+" with LatheCluster "+p.name)

	p.killAfterEachWrite("--apply", 15)
	p.requireAdopted("--apply")
	assert.Empty(p, p.adopt("--apply").writes)

	finish := p.killAfterEachWrite("--finish", 8)
	p.requireAdopted("--finish")
	assert.Empty(p, p.describeOldObjects())
	stays := map[string]string{"vsphere": "the Secret $,", "kubevirt": "the Service $-lb", "oci": "the load balancer ocid1."}
	assert.Contains(p, finish.output, p.expand(stays[p.backend]))

	p.killAfterEachWrite("--undo", 25)
	p.requireGivenBack("--undo")

	p.adopt("--apply")
	assert.Contains(p, p.adopt("--finish").output, "deleting ")
	assert.NotContains(p, p.adopt("--finish").output, "deleting ")
	p.requireAdopted("a second adoption")
	p.scaleAndDelete()
}

func (p *peerLab) scaleAndDelete() {
	before := p.awaitRunning(2)
	p.scale("$-workers", 2)
	added := slices.DeleteFunc(p.awaitRunning(3), func(name string) bool { return slices.Contains(before, name) })[0]
	assert.Equal(p, find[infrav1.LatheMachine](p.lab, before[0]).Spec.Binding.Owner, find[infrav1.LatheMachine](p.lab, added).Spec.Binding.Owner)
	refused := p.try("--undo")
	assert.Equal(p, exitConflict, refused.code)
	assert.Contains(p, refused.output, "Machine "+added+": its LatheMachine "+added+" is newer than the adoption")
	assert.Empty(p, refused.writes)

	changes := p.peer.Changes()
	var balancer string
	if p.backend == "oci" {
		balancer, _, _ = unstructured.NestedString(p.infrastructure("LatheCluster")[0].Object, "spec", "oci", "loadBalancer", "id")
		require.Len(p, box.OCI.Backends(balancer), 1)
	}
	p.deleteCluster()
	awaitGone[corev1.Secret](p.lab, "$-lathe-adoption")
	awaitGone[corev1.Secret](p.lab, "$-ssh-keys")
	assert.Empty(p, p.claims())
	assert.Equal(p, changes, p.peer.Changes())
	switch p.backend {
	case "oci":
		assert.Equal(p, "ACTIVE", box.OCI.Get(balancer).Text("lifecycleState"))
		assert.Empty(p, box.OCI.Backends(balancer))
	case "vsphere":
		p.await("the credentials to be the user's alone", func() string {
			held := holders(find[corev1.Secret](p.lab, "$"))
			return wait.Unless(held == p.name+"[]", held)
		})
	}
}

// killAndUndo kills --finish, and then --apply, after each write in turn, and undoes it each time.
func (p *peerLab) killAndUndo() {
	p.addOldCluster(nil)
	p.settle(2)
	for n := 1; ; n++ {
		p.adopt("--apply")
		run := p.runAdopt(p.home.Config, afterWrites(n), "--finish")
		p.undoAfter(run)
		if !run.killed {
			break
		}
	}
	for n := 1; ; n++ {
		run := p.runAdopt(p.home.Config, afterWrites(n), "--apply")
		if !run.killed {
			require.Zero(p, run.code, run.output)
			require.Greater(p, n, 15)
			return
		}
		p.undoAfter(run)
	}
}

func (p *peerLab) undoAfter(killed *adoptRun) {
	after := fmt.Sprintf("a kill at %.300s", killed.writes[len(killed.writes)-1])
	p.requireUnharmed(after)
	p.adopt("--undo")
	p.requireGivenBack("--undo of " + after)
	p.Logf("undone after write %d", len(killed.writes))
}

func (p *peerLab) listObstacles() {
	p.addOldCluster(func(o *unstructured.Unstructured) bool {
		switch o.GetKind() {
		case "MachineDeployment":
			o.SetLabels(map[string]string{"kustomize.toolkit.fluxcd.io/name": "clusters"})
		case "KubevirtMachineTemplate":
			check(unstructured.SetNestedField(o.Object, "yes", "spec", "template", "spec", "novelty"))
		}
		return true
	})
	p.awaitNodes(2)
	patch[clusterv1.Cluster](p.lab, "$", "spec: {paused: true}")
	p.apply("{" + core + ", kind: Machine, metadata: {name: $-new}, spec: {clusterName: $, " + noData + ", " + ref("KubevirtMachine", "none") + "}}")
	p.apply("{" + core + ", kind: MachinePool, metadata: {name: $-pool}, spec: {clusterName: $, template: {spec: {clusterName: $, " +
		noData + ", " + ref("OtherMachinePool", "none") + "}}}}")
	p.apply("{" + lathe + ", kind: LatheCluster, metadata: {name: $}, spec: {site: {name: kubevirt}}}")
	p.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get, list, create]}]}`)
	p.apply("{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader}, " +
		"roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}, subjects: [{kind: User, name: $-reader}]}")
	reader := rest.CopyConfig(p.home.Config)
	reader.Impersonate.UserName = p.name + "-reader"
	worker := slices.DeleteFunc(p.vms(), func(vm string) bool { return !strings.Contains(vm, "-workers-") })[0]
	worker, _, _ = strings.Cut(worker, " ")
	p.lathe("machine", "adopt", worker, "--site", "kubevirt", "--scope", p.name, "--provider-id", "kubevirt://"+worker)

	for _, args := range [][]string{nil, {"--apply"}} {
		run := p.runAdopt(reader, neverKill, args...)
		assert.Equal(p, exitConflict, run.code, run.output)
		assert.Empty(p, run.writes)
		for _, finding := range []string{
			"Cluster $: it is paused",
			"Machine $-new: it has no Node",
			"Machine $-new: its KubevirtMachine none does not exist",
			"MachinePool $-pool: Lathe has no machine pools",
			"KubevirtMachineTemplate $/$-workers: spec.template.spec.novelty: has no equivalent",
			"LatheCluster $: it exists already",
			"you may not patch machines in namespace $",
			"Machine " + worker + ": NOT_OWNED",
			"MachineDeployment $-workers: it has kustomize.toolkit.fluxcd.io/name",
		} {
			assert.Contains(p, run.output, p.expand(finding))
		}
	}
	assert.Contains(p, p.try("--site", "nowhere").output, "the cluster's site: ")
	assert.Equal(p, exitConflict, p.try("--finish").code)
	assert.Empty(p, p.adopt("--undo").writes)
}

// machineSet returns a MachineSet. More of its metadata may follow the name.
func machineSet(name, cluster, template string, replicas int) string {
	return fmt.Sprintf("{%s, kind: MachineSet, metadata: {name: %s}, spec: {clusterName: %s, replicas: %d, template: {spec: {clusterName: %[3]s, %[5]s, %s}}}}",
		core, name, cluster, replicas, withData, template)
}

// adoptBareMachines has no control plane object, a bare Machine and MachineSet, a template that another cluster shares, and
// a machine that is Lathe's already, from a template with the old one's name. It is deleted without --finish.
func (p *peerLab) adoptBareMachines() {
	var machineSpec map[string]any
	p.addOldCluster(func(o *unstructured.Unstructured) bool {
		unstructured.RemoveNestedField(o.Object, "spec", "controlPlaneRef")
		if o.GetKind() == "KubevirtMachineTemplate" {
			machineSpec, _, _ = unstructured.NestedMap(o.Object, "spec", "template", "spec")
		}
		return o.GetKind() != "KubeadmControlPlane" && o.GetKind() != "MachineDeployment"
	})
	p.apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: $-data}, stringData: {value: %q}}", bootstrapData))
	bare := &unstructured.Unstructured{Object: map[string]any{"apiVersion": infrav1.GroupVersion.String(), "kind": "KubevirtMachine", "spec": machineSpec}}
	bare.SetName(p.name + "-vm")
	require.NoError(p, p.Create(p.Context(), bare))
	p.apply("{" + core + `, kind: Machine, metadata: {name: $-cp, labels: {cluster.x-k8s.io/control-plane: ""}}, spec: {clusterName: $, ` +
		withData + ", " + ref("KubevirtMachine", "$-vm") + "}}")
	p.apply(machineSet("$-bare", "$", ref("KubevirtMachineTemplate", "$-workers"), 1))
	p.apply(machineSet("$-empty", "$", ref("KubevirtMachineTemplate", "$-control-plane"), 0))
	p.apply(machineSet("other", "other", ref("KubevirtMachineTemplate", "$-control-plane"), 0))
	p.apply("{" + lathe + ", kind: LatheMachineTemplate, metadata: {name: $-workers}, spec: {template: {spec: {site: {name: kubevirt}, scope: $, " + virtVM + "}}}}")
	p.apply(machineSet("$-live", "$", ref("LatheMachineTemplate", "$-workers"), 1))
	p.addRetiredMachineSet()
	p.settle(3)
	kinds := p.references()

	p.adopt("--apply")
	p.adopt("--finish")
	p.requireUnharmed("--finish")
	assert.Equal(p, []string{"LatheCluster", "LatheMachine", "LatheMachineTemplate"}, p.references())
	assert.Len(p, p.infrastructure("LatheMachineTemplate"), 3)
	require.Len(p, p.describeOldObjects(), 1)
	assert.Contains(p, p.describeOldObjects()[0], "KubevirtMachineTemplate "+p.name+"-control-plane")
	for _, machine := range p.infrastructure("LatheMachine") {
		owner, _, _ := unstructured.NestedString(machine.Object, "spec", "binding", "owner")
		assert.Equal(p, find[infrav1.LatheCluster](p.lab, "$").Spec.Binding.Owner, owner)
	}

	p.adopt("--undo")
	p.requireUnharmed("--undo")
	assert.Equal(p, kinds, p.references())
	assert.Len(p, p.infrastructure("LatheCluster", "LatheMachine", "LatheMachineTemplate"), 2)

	p.adopt("--apply")
	patch[clusterv1.MachineDeployment](p.lab, "$-idle", "metadata: {annotations: {cluster.x-k8s.io/paused: null}}")
	changes := p.peer.Changes()
	p.deleteCluster()
	p.finishWithoutCluster(changes)
}

// addRetiredMachineSet adds a MachineDeployment with an old MachineSet whose template is gone. The MachineDeployment is
// paused, since Cluster API would otherwise delete that MachineSet.
func (p *peerLab) addRetiredMachineSet() {
	p.apply("{" + core + `, kind: MachineDeployment, metadata: {name: $-idle, annotations: {cluster.x-k8s.io/paused: ""}}, spec: {clusterName: $, ` +
		"replicas: 0, template: {spec: {clusterName: $, " + withData + ", " + ref("KubevirtMachineTemplate", "$-workers") + "}}}}")
	owner := fmt.Sprintf("{%s, kind: MachineDeployment, name: $-idle, uid: %s, controller: true}", core, find[clusterv1.MachineDeployment](p.lab, "$-idle").UID)
	p.apply(machineSet("$-retired, ownerReferences: ["+owner+"]", "$", ref("KubevirtMachineTemplate", "gone"), 0))
}

// finishWithoutCluster checks that the old objects explain themselves, and that removing them destroys nothing.
func (p *peerLab) finishWithoutCluster(changes []string) {
	prefix := peerPrefixes[p.backend]
	for _, left := range p.infrastructure(prefix+"Cluster", prefix+"Machine") {
		assert.Contains(p, left.GetAnnotations()["lathe.cluster.x-k8s.io/note"], p.expand("lathe adopt $ -n $ --finish"))
	}
	assert.Contains(p, p.adopt("--finish").output, "These stay yours")
	p.peer.Sync(p.Context())
	assert.Empty(p, p.infrastructure(prefix+"Cluster", prefix+"Machine"))
	assert.Equal(p, changes, p.peer.Changes())
	assert.Equal(p, exitNotFound, p.try("--finish").code)
}

func (p *peerLab) raceAndMove() {
	p.addOldCluster(nil)
	p.settle(2)

	// A whole --undo overtakes a run that has just adopted its first machine.
	overtaken := p.runAdopt(p.home.Config, func(write string) bool {
		if strings.HasPrefix(write, "Adopt") {
			undo := p.try("--undo")
			assert.Zero(p, undo.code, undo.output)
		}
		return false
	}, "--apply")
	assert.Equal(p, exitConflict, overtaken.code, overtaken.output)
	assert.Contains(p, overtaken.output, "another run of lathe adopt has taken over")
	p.requireGivenBack("an --undo during --apply")

	var runs sync.WaitGroup
	codes := make([]int, 2)
	for i := range codes {
		runs.Go(func() { codes[i] = p.try("--apply").code })
	}
	runs.Wait()
	assert.Contains(p, [][]int{{0, exitConflict}, {exitConflict, 0}, {0, 0}}, codes)
	p.requireAdopted("two runs at once")

	vms, changes := p.vms(), p.peer.Changes()
	moved := *p.lab
	moved.enter(shared)
	moved.startController()
	must(clusterctl(p.home.Management, nil, "move", "--namespace", p.name, "--to-kubeconfig", shared.KubeconfigFile))
	moved.awaitRunning(2)
	assert.NotNil(p, find[corev1.Secret](&moved, "$-lathe-adoption"))
	assert.Len(p, moved.claims(), 2)
	p.finishWithoutCluster(changes)
	assert.Equal(p, vms, p.vms())
	moved.deleteCluster()
	assert.Empty(p, moved.claims())
}

package kubevirt

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	virt "kubevirt.io/api/core/v1"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestAnAdoptedVMKeepsRunningAndIsDeletedWithItsObjects(t *testing.T) {
	l := newLab(t)
	l.runCAPK(l.capkMachine("a", withDomain(alwaysOn, "cpu: {cores: 2}, memory: {guest: 1Gi}")))
	before := l.objects()
	spec := l.vm("a").Spec.Template.Spec
	own := []string{"Secret " + l.namespace + "/a-userdata", "DataVolume " + l.namespace + "/a-root"}

	request := adoptRequest("a")
	request.ValidateOnly = true
	assert.Equal(t, own, l.adopt(request).GetOwnResources())
	assert.Equal(t, before, l.objects())

	answer := l.adopt(adoptRequest("a"))
	assert.Equal(t, own, answer.GetOwnResources())
	assert.Equal(t, backend.Running, answer.GetMachine().GetState())
	machine := l.another().Await("a", backend.ReasonRunning)
	assert.True(t, machine.GetBootstrap().GetConfirmed())
	assert.Equal(t, []any{"kubevirt://a", "c", int32(2), int32(1024)},
		[]any{machine.GetProviderId(), machine.GetCluster(), machine.GetSize().GetCpus(), machine.GetSize().GetMemoryMib()})
	assert.Equal(t, spec, l.vm("a").Spec.Template.Spec, "a change here would make KubeVirt ask for a restart")
	assert.Equal(t, 1, l.boots("a"))

	writes := l.access.Requests()["PATCH"]
	assert.Equal(t, own, l.adopt(adoptRequest("a")).GetOwnResources())
	l.confirm("a")
	assert.Equal(t, writes, l.access.Requests()["PATCH"])
	assert.Equal(t, userData, string(read(l, "a-userdata", &corev1.Secret{}).Data["userdata"]))
	console, err := l.console("a", 0)
	require.NoError(t, err)
	assert.Contains(t, console.GetLog(), "a login:")

	l.DeleteUntilGone("a")
	assert.Empty(t, l.objects())
}

func TestTheWatchFollowsEveryLaterInstanceOfAnAdoptedVM(t *testing.T) {
	l := newLab(t)
	specs := map[string]string{"running": strings.Replace(alwaysOn, "runStrategy: Always", "running: true", 1)}
	for _, strategy := range strategies {
		specs[strings.ToLower(strategy)] = durable("", strategy)
	}
	for name, spec := range specs {
		l.runCAPK(l.capkMachine(name, spec))
		strategy, err := l.vm(name).RunStrategy()
		require.NoError(t, err)
		l.adopt(adoptRequest(name))
		boots := 1
		if strategy != virt.RunStrategyOnce {
			l.crash(name)
			boots++
		}
		l.awaitGuest(name)
		assert.Equal(t, name, l.instance(name).Labels[machineLabel])

		require.NoError(t, l.cluster.Evacuate(t.Context(), l.namespace, name))
		assert.True(t, l.Await(name, backend.ReasonEvacuating).GetMustLeaveHost(), name)
		assert.Equal(t, stateDone, l.finishPower(name, leaveHost), name)
		assert.Equal(t, sim.OtherNode, l.awaitBoots(name, boots+1).GetLocation().GetHost(), name)

		assert.Equal(t, stateDone, l.finishPower(name, stop), name)
		l.Await(name, backend.ReasonStoppedOnRequest)
		l.adopt(adoptRequest(name))
		assert.Equal(t, stateDone, l.finishPower(name, start), name)
		l.awaitBoots(name, boots+2)
		assert.Equal(t, strategy, *l.vm(name).Spec.RunStrategy)
	}
}

func TestARestartFailsAnAdoptedVMWhoseRootItWipes(t *testing.T) {
	l := newLab(t)
	l.add(`{apiVersion: kubevirt.io/v1, kind: VirtualMachine, metadata: {name: a, namespace: NS}, spec: {runStrategy: Always, template: {spec: {
		domain: {devices: {}}, volumes: [{name: seed, cloudInitNoCloud: {userData: x}}, {name: root, containerDisk: {image: node}}]}}}}`)
	l.awaitGuest("a")
	assert.True(t, l.adopt(adoptRequest("a")).GetMachine().GetEphemeralRootDisk())
	_, err := l.power("a", stop)
	workertest.Refused(t, err, fault.PowerRefused)
	l.crash("a")
	l.Await("a", backend.ReasonRootDiskLost)
}

func TestAnAdoptedVMKeepsTheSizeOfItsInstanceTypeWhileItIsOff(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.cluster.AddCatalogue(t.Context(), l.namespace))
	l.runCAPK(l.capkMachine("a", template("", "runStrategy: Always, instancetype: {name: u1.large}", "")))
	cpus := l.adopt(adoptRequest("a")).GetMachine().GetSize().GetCpus()
	require.NotZero(t, cpus)
	l.patchVM("a", `{"spec": {"runStrategy": "Halted"}}`)
	wait.For(t, "the instance to go", func() string { return wait.Unless(l.objects()["VirtualMachineInstance/a"] == nil, "it is there") })
	machine, err := l.another().Get("a")
	require.NoError(t, err)
	assert.Equal(t, cpus, machine.GetSize().GetCpus())
}

func TestAdoptRefusesAndWritesNothing(t *testing.T) {
	l := newLab(t)
	for name, patch := range map[string]string{
		"fine":   `{}`,
		"halted": `{"spec": {"runStrategy": "Halted"}}`,
		"manual": `{"spec": {"runStrategy": "Manual"}}`,
		"pooled": `{"metadata": {"ownerReferences": [{"apiVersion": "pool.kubevirt.io/v1beta1", "kind": "VirtualMachinePool", "name": "p", "uid": "1", "controller": true}]}}`,
		"dead":   `{"metadata": {"labels": {"` + deadLabel + `": ""}}}`,
		"broken": `{"metadata": {"annotations": {"` + marksKey + `": "{"}}}`,
		"clone":  `{"metadata": {"annotations": {"` + marksKey + `": "{\"name\": \"original\"}"}}}`,
		"theirs": `{"spec": {"template": {"metadata": {"annotations": {"` + marksKey + `": "{\"name\": \"theirs\", \"owner\": \"x\"}"}}}}}`,
		"lender": `{}`,
	} {
		l.runCAPK(l.capkMachine(name, alwaysOn))
		l.patchVM(name, patch)
	}
	l.runCAPK(l.capkMachine("borrower", template("", "runStrategy: Always", "volumes: [{name: v, persistentVolumeClaim: {claimName: lender-root}}]")))

	for _, c := range []struct {
		name, providerID string
		reason           fault.Reason
		words            string
	}{
		{"fine", "fine", fault.InvalidRequest, "provider_id"},
		{"fine", "kubevirt://../fine", fault.InvalidRequest, "provider_id"},
		{"other", "kubevirt://fine", fault.NameTaken, `only as "fine"`},
		{"missing", "", fault.MachineNotFound, "no VM called missing"},
		{"halted", "", fault.AdoptRefused, "not running"},
		{"manual", "", fault.AdoptRefused, "run strategy Manual"},
		{"pooled", "", fault.AdoptRefused, "VirtualMachinePool p"},
		{"dead", "", fault.AdoptRefused, deadLabel},
		{"broken", "", fault.AdoptRefused, "damaged"},
		{"clone", "", fault.AdoptRefused, `copy of machine "original"`},
		{"theirs", "", fault.NotOwned, "another owner"},
		{"lender", "", fault.AdoptRefused, "lender-root, which another VM uses"},
	} {
		request := adoptRequest(c.name)
		if c.providerID != "" {
			request.ProviderId = c.providerID
		}
		err := l.tryAdopt(request)
		workertest.Refused(t, err, c.reason)
		assert.ErrorContains(t, err, c.words)
	}
	assert.Zero(t, l.access.Requests()["PATCH"])
}

func TestDeleteLeavesWhatIsNotOnlyTheAdoptedVMs(t *testing.T) {
	l := newLab(t)
	l.add(`{apiVersion: v1, kind: Secret, metadata: {name: network, namespace: NS}}`)
	l.add(`{apiVersion: v1, kind: Secret, stringData: {userdata: x},
		metadata: {name: managed, namespace: NS, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: x, uid: "1"}]}}`)
	l.add(`{apiVersion: cdi.kubevirt.io/v1beta1, kind: DataVolume, metadata: {name: pvc-csi, namespace: NS}, spec: {storage: {}, source: {blank: {}}}}`)
	l.add(`{apiVersion: kubevirt.io/v1, kind: VirtualMachine, metadata: {name: a, namespace: NS}, spec: {runStrategy: Always, template: {spec: {
		domain: {devices: {}}, volumes: [{name: csi, dataVolume: {name: pvc-csi, hotpluggable: true}},
		{name: seed, cloudInitNoCloud: {secretRef: {name: managed}, networkDataSecretRef: {name: network}}}]}}}}`)
	l.awaitGuest("a")
	assert.Equal(t, []string{"Secret " + l.namespace + "/network"}, l.adopt(adoptRequest("a")).GetOwnResources())
	l.DeleteUntilGone("a")

	for _, name := range []string{"b", "c"} {
		machine := l.capkMachine(name, template("", "runStrategy: Always", ""))
		machine.BootstrapSecret = "shared"
		l.runCAPK(machine)
	}
	assert.Empty(t, l.adopt(adoptRequest("b")).GetOwnResources())
	l.DeleteUntilGone("b")
	assert.Equal(t, []string{"DataVolume/pvc-csi", "Secret/managed", "Secret/shared-userdata", "VirtualMachine/c", "VirtualMachineInstance/c"},
		slices.Sorted(maps.Keys(l.objects())))
}

func TestAdoptionGivesATenantNothingOfAnothers(t *testing.T) {
	l := newLab(t)
	adoptAs := func(tenant, name string) error {
		request := adoptRequest(name)
		request.Ref.Tenant = tenant
		return l.tryAdopt(request)
	}
	machine := l.capkMachine("a", alwaysOn)
	machine.MachineNamespace = "red"
	l.runCAPK(machine)
	workertest.Refused(t, adoptAs("blue", "a"), fault.NotOwned)
	require.NoError(t, adoptAs("red", "a"))

	l.refusal("blue", secretUses("a-userdata")[0])
	l.refusal("blue", diskUses(l.namespace, "a-root")[0])
	l.runCAPK(l.capkMachine("disk", template("", "runStrategy: Always", "volumes: [{name: v, dataVolume: {name: a-root}}]")))
	machine = l.capkMachine("secret", alwaysOn)
	machine.BootstrapSecret = "a"
	l.runCAPK(machine)
	for _, name := range []string{"disk", "secret"} {
		err := adoptAs("blue", name)
		workertest.Refused(t, err, fault.AdoptRefused)
		assert.ErrorContains(t, err, "not this tenant's")
	}
}

func TestOfTwoRacingAdoptersOneWins(t *testing.T) {
	l := newLab(t)
	l.runCAPK(l.capkMachine("a", alwaysOn))
	reached, resume := l.access.StallNext("PATCH")
	defer resume()
	slow := adoptRequest("a")
	slow.Ref.Owner = "slow"
	other := l.another()
	result := make(chan error, 1)
	go func() { result <- other.tryAdopt(slow) }()
	wait.For(t, "the first write", func() string { return wait.Unless(reached(), "it has not come") })

	l.adopt(adoptRequest("a"))
	adopted := l.objects()
	resume()
	workertest.Refused(t, <-result, fault.NotOwned)
	assert.Equal(t, adopted, l.objects())
}

func TestAMissingRightStopsOnlyAdoptAndRelease(t *testing.T) {
	l := newLab(t)
	role := read(l, "lathe", &rbacv1.Role{})
	for i, rule := range role.Rules {
		if !slices.Contains(rule.Resources, vms.Resource) {
			role.Rules[i].Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb == "patch" })
		}
	}
	require.NoError(t, l.cluster.Client.Update(t.Context(), role))
	wait.For(t, "Validate to warn", func() string {
		_, findings := l.Validate("")
		return wait.Unless(slices.Contains(findings, "WARNING rights site"), findings)
	})
	l.runCAPK(l.capkMachine("theirs", alwaysOn))
	l.run("ours", alwaysOn)
	before := l.objects()
	for _, err := range []error{l.tryAdopt(adoptRequest("theirs")), l.release("ours")} {
		workertest.Refused(t, err, fault.BackendForbidden)
		assert.ErrorContains(t, err, "patch secrets")
	}
	assert.Equal(t, before, l.objects())
	l.DeleteUntilGone("ours")
}

func TestAClusterLivesBesideCAPKsService(t *testing.T) {
	l := newLab(t)
	service, err := l.cluster.CreateCAPKService(t.Context(), l.namespace, workertest.ClusterName, "")
	require.NoError(t, err)
	spec := "endpoint: {host: " + service.Spec.ClusterIP + ", port: 6443}"
	ensured, err := l.Clusters.Ensure(t.Context(), &lathev1.EnsureClusterRequest{Ref: workertest.Ref("c"), Spec: l.Cluster(spec).GetSpec()})
	require.NoError(t, err)
	got, err := l.Clusters.Get(t.Context(), &lathev1.GetClusterRequest{Ref: workertest.Ref("c"), Spec: l.Cluster(spec).GetSpec(), Handle: ensured.GetHandle()})
	require.NoError(t, err)
	assert.Equal(t, service.Spec.ClusterIP, got.GetCluster().GetEndpoint().GetHost())

	old := l.capkMachine("old", alwaysOn)
	old.ControlPlane = true
	l.runCAPK(old)
	l.adopt(adoptRequest("old"))
	request := l.request("new", "{role: ControlPlane, "+plainSpec+"}")
	request.Cluster = l.Cluster(spec)
	require.NoError(t, l.send(request))
	l.Await("new", backend.ReasonRunning)
	for _, name := range []string{"old", "new"} {
		assert.True(t, labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(l.instance(name).Labels)), name)
	}

	l.DeleteUntilGone("new")
	deletion := &lathev1.DeleteClusterRequest{Ref: workertest.Ref("c"), Handle: ensured.GetHandle()}
	_, err = l.Clusters.Delete(t.Context(), deletion)
	workertest.Refused(t, err, fault.ClusterInUse)
	l.DeleteUntilGone("old")
	deleted, err := l.Clusters.Delete(t.Context(), deletion)
	require.NoError(t, err)
	assert.True(t, deleted.GetGone())
	assert.Equal(t, service, l.service())
}

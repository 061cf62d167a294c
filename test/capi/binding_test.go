package capi

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// addKubeVirtSite adds the site "own", in the namespace $-vms, and returns the worker's way to it.
func (l *lab) addKubeVirtSite(limits map[string]int) *kubevirt.Access {
	access := must(box.KubeVirt.NewAccess(l.Context(), l.expand("$-vms")))
	l.Cleanup(access.Close)
	kubeconfig := l.write("kubeconfig", access.Kubeconfig())
	l.worker.Stop(terminate)
	l.configure(func(sites map[string]map[string]any) {
		sites["own"] = map[string]any{
			"kubevirt": map[string]string{"kubeconfig": kubeconfig, "namespace": l.expand("$-vms")},
			"tenants":  []string{l.name},
			"limits":   limits,
		}
	})
	l.startWorker()
	return access
}

// refuseSecrets gives a KubeVirt namespace a quota of no Secrets.
func (l *lab) refuseSecrets(namespace string) {
	none := corev1.ResourceList{corev1.ResourceSecrets: resource.MustParse("0")}
	meta := metav1.ObjectMeta{Namespace: l.expand(namespace), Name: "none"}
	quota := &corev1.ResourceQuota{ObjectMeta: meta, Spec: corev1.ResourceQuotaSpec{Hard: none}}
	require.NoError(l, box.KubeVirt.Client.Create(l.Context(), quota))
	// The sandbox runs no quota controller.
	quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none}
	require.NoError(l, box.KubeVirt.Client.Status().Update(l.Context(), quota))
	l.awaitMatch("the quota", ".*exceeded quota", func() string {
		return fmt.Sprint(box.KubeVirt.Client.Create(l.Context(), &corev1.Secret{ObjectMeta: meta}, client.DryRunAll))
	})
}

func TestAMachineLeavesNothingAtASiteThatRefusedItHalfway(t *testing.T) {
	l := newLab(t)
	l.addKubeVirtSite(map[string]int{})
	l.refuseSecrets("$-vms")
	l.addCluster(onVSphere)
	l.addMachine("$-a", withData, "site: {name: own}, "+virtVM)
	l.awaitReady("$-a", "False QuotaExceeded")
	halfBuilt := l.vms()
	require.Len(t, halfBuilt, 1, "the VM is made before its Secret")

	patch[infrav1.LatheMachine](l, "$-a", "spec: {site: {name: mistyped}}")
	l.awaitReady("$-a", `Unknown SiteUnknown: there is no site "mistyped"`)
	assert.Empty(t, l.vms())

	patch[infrav1.LatheMachine](l, "$-a", "spec: {site: {name: kubevirt}}")
	l.awaitRunning(1)
	assert.NotContains(t, l.vms(), halfBuilt[0])
	l.deleteCluster()
}

func TestAMachineLeavesASiteThatIsGoneOnceThatIsAbandoned(t *testing.T) {
	l := newLab(t)
	l.addKubeVirtSite(map[string]int{})
	l.refuseSecrets("$-vms")
	l.addCluster(onVSphere)
	l.addMachine("$-a", withData, "site: {name: own}, "+virtVM)
	l.awaitReady("$-a", "False QuotaExceeded")
	l.worker.Stop(terminate)
	l.configure(func(map[string]map[string]any) {})
	l.startWorker()

	patch[infrav1.LatheMachine](l, "$-a", "spec: {site: {name: kubevirt}}")
	l.awaitReady("$-a", "Unknown SiteUnknown: the previous site.*"+infrav1.AbandonAnnotation)
	patch[infrav1.LatheMachine](l, "$-a", `metadata: {annotations: {lathe.cluster.x-k8s.io/abandon: "true"}}`)
	l.awaitRunning(1)
	assert.NotContains(t, find[infrav1.LatheMachine](l, "$-a").Annotations, infrav1.AbandonAnnotation)
}

func TestAProviderIDThatLatheDoesNotKnowIsNotRemediated(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	l.addMachine("$-a", withData, "providerID: 'vsphere://00000000-0000-0000-0000-000000000001', "+vsphereVM)
	l.awaitReady("$-a", "Unknown UnknownProviderID: spec.providerID")
	l.await("another look", func() string { return wait.Unless(l.calls("GetMachine") > 1, "none") })
	assert.Nil(t, find[infrav1.LatheMachine](l, "$-a").Status.Failure)
	assert.False(t, l.isMarked("$-a"))
	assert.Empty(t, l.vms())

	patch[infrav1.LatheMachine](l, "$-a", "spec: {providerID: null}")
	l.awaitRunning(1)
	l.deleteCluster()
}

func TestTwoNamespacesUseOneMachineName(t *testing.T) {
	first := newLab(t)
	second := startLab(t)
	name := first.expand("$-same")
	for _, l := range []*lab{first, second} {
		l.addCluster(onVSphere)
		l.addMachine(name, withData, vsphereVM)
		l.awaitRunning(1)
	}
	assert.Equal(t, name, find[infrav1.LatheMachine](first, name).Spec.Binding.Name)
	assert.Regexp(t, "^"+name+"-[0-9a-f]{8}$", find[infrav1.LatheMachine](second, name).Spec.Binding.Name)
	vms := first.vms()
	require.Len(t, vms, 2)

	second.deleteCluster()
	assert.Equal(t, vms[:1], first.vms())
	first.deleteCluster()
}

func TestTwoMachinesThatATemplateNamesAlikeGetAVMEach(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	const spec = "nameTemplate: '$-{{ trunc -5 .machine.name }}', " + vsphereVM
	l.addMachine("$-a-x7k2p", withData, spec)
	l.awaitRunning(1)
	l.addMachine("$-b-x7k2p", withData, spec)
	name := l.expand("$-x7k2p")
	assert.Equal(t, name, l.awaitReady("$-a-x7k2p", "True").Spec.Binding.Name)
	require.Regexp(t, "^"+name+"-[0-9a-f]{8}$", l.awaitReady("$-b-x7k2p", "True").Spec.Binding.Name)
	l.awaitRunning(2)
	assert.ErrorContains(t, tryPatch[infrav1.LatheMachine](l, "$-a-x7k2p", "spec: {nameTemplate: null}"), "spec.nameTemplate")

	remove[clusterv1.Machine](l, "$-b-x7k2p")
	awaitGone[infrav1.LatheMachine](l, "$-b-x7k2p")
	assert.Len(t, l.vms(), 1)
	l.deleteCluster()
}

func TestAnAbandonedMachineKeepsItsAddresses(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	const pool = "poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: lan}"
	l.addMachine("$-a", withData, "addressesFromPools: [{"+pool+"}], vsphere: {template: ubuntu-2404, interfaces: [{network: VM Network}]}")
	l.awaitReady("$-a", "False WaitingForIPAddress")
	l.apply("{apiVersion: ipam.cluster.x-k8s.io/v1beta2, kind: IPAddress, metadata: {name: one}, " +
		"spec: {claimRef: {name: $-a-lathe-0}, " + pool + ", address: 192.0.2.8, prefix: 24}}")
	require.NoError(t, l.Status().Patch(t.Context(), named[ipamv1.IPAddressClaim](l, "$-a-lathe-0"), l.mergePatch("status: {addressRef: {name: one}}")))
	l.awaitRunning(1)

	patch[infrav1.LatheMachine](l, "$-a", `metadata: {annotations: {lathe.cluster.x-k8s.io/abandon: "true"}}`)
	remove[clusterv1.Machine](l, "$-a")
	awaitGone[infrav1.LatheMachine](l, "$-a")
	assert.Len(t, l.vms(), 1)
	claim := find[ipamv1.IPAddressClaim](l, "$-a-lathe-0")
	require.NotNil(t, claim)
	assert.Nil(t, claim.DeletionTimestamp)
	assert.Empty(t, claim.OwnerReferences, "the garbage collector would delete it")
	assert.Empty(t, claim.Finalizers, "the user could not delete it")
	l.awaitMatch("the event", "machine $-a .* its IPAddressClaims stay.* $-a-lathe-0", func() string {
		var events eventsv1.EventList
		require.NoError(t, l.List(t.Context(), &events))
		for _, event := range events.Items {
			if event.Reason == "Abandoned" {
				return event.Note
			}
		}
		return "none"
	})
}

func TestAFullQueueLeavesAClusterReady(t *testing.T) {
	l := newLab(t)
	access := l.addKubeVirtSite(map[string]int{"queueLength": 0})
	l.addCluster("site: {name: own}, controlPlaneEndpoint: {host: 192.0.2.10}")
	l.awaitCluster("True")
	l.controller.Stop(terminate)

	// Reads that hang fill the worker's queue for reads.
	worker := must(clients.New(l.address, clients.WithTLSDir(l.adminDir()), clients.WithMaxAttempts(1), clients.WithTimeout(wait.Patience)))
	defer func() { _ = worker.Close() }()
	refused := make(chan error, 100)
	for i := 0; len(refused) == 0; i++ {
		reached, release := access.StallNext("GET")
		defer release()
		go func() {
			_, err := worker.Machines.Get(t.Context(), &lathev1.GetMachineRequest{Ref: &lathev1.Ref{Site: "own", Name: fmt.Sprint("absent-", i)}})
			refused <- err
		}()
		l.await("the read to hang or fail", func() string { return wait.Unless(reached() || len(refused) > 0, "neither") })
	}
	require.Equal(t, lathev1.ErrorReason_ERROR_REASON_QUEUE_FULL, clients.Reason(<-refused))
	access.KeepAnswers()

	const statusWrite = `^PATCH \S+/latheclusters/\S+/status`
	before := l.requests.matching(statusWrite)
	l.startController()
	l.await("a second call", func() string { return wait.Unless(l.calls("GetCluster")+l.calls("EnsureCluster") > 1, "none") })
	require.Positive(t, l.metric(`lathe_controller_calls_total\{reason="QueueFull"`))
	assert.Equal(t, before, l.requests.matching(statusWrite), "Ready did not change, even for a moment")
	assert.Regexp(t, "^True", condition(find[infrav1.LatheCluster](l, "$").Status.Conditions, "Ready"))
}

package capi

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func TestDeletingARestoredLatheMachineLeavesALaterVMOfItsName(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	l.addMachine("$-a", withData, vsphereVM)
	l.awaitRunning(1)
	backup := find[infrav1.LatheMachine](l, "$-a")
	remove[clusterv1.Machine](l, "$-a")
	awaitGone[clusterv1.Machine](l, "$-a")
	awaitGone[infrav1.LatheMachine](l, "$-a")

	// The second machine has the first one's name and owner. Its objects are lost, and its VM stays.
	l.addMachine("$-a", withData, vsphereVM)
	second := l.awaitReady("$-a", "True")
	require.Equal(t, backup.Spec.Binding.Name, second.Spec.Binding.Name)
	vms := l.vms()
	require.Len(t, vms, 1)
	patch[infrav1.LatheMachine](l, "$-a", `metadata: {annotations: {lathe.cluster.x-k8s.io/abandon: "true"}}`)
	remove[clusterv1.Machine](l, "$-a")
	awaitGone[infrav1.LatheMachine](l, "$-a")

	deletes := l.calls("DeleteMachine")
	require.NoError(t, l.Create(t.Context(), &infrav1.LatheMachine{
		ObjectMeta: metav1.ObjectMeta{Name: backup.Name, Labels: backup.Labels, Annotations: backup.Annotations, Finalizers: backup.Finalizers},
		Spec:       backup.Spec,
	}))
	remove[infrav1.LatheMachine](l, "$-a")
	awaitGone[infrav1.LatheMachine](l, "$-a")
	assert.Greater(t, l.calls("DeleteMachine"), deletes, "the controller asked the site")
	require.Equal(t, vms, l.vms())
	assert.True(t, box.VCenter.VMs(second.Spec.Binding.Name)[0].On)
}

func TestARevertReachesTheStatus(t *testing.T) {
	l := newLab(t)
	// No Node joins by itself from this vCenter, so the snapshot is from before the confirmation.
	own := l.ownVCenter()
	l.addCluster(onVSphere)
	l.addMachine("$-cp", withData, vsphereVM)
	l.awaitReady("$-cp", "True")
	name := l.awaitMachine("$-cp", "Bootstrapped", "True").Spec.Binding.Name
	must(own.TakeSnapshot(name, false))
	l.apply("{apiVersion: v1, kind: Node, metadata: {name: $-cp}}")
	l.awaitMachine("$-cp", "Bootstrapped", "True Confirmed")

	require.NoError(t, own.Revert(name))
	l.awaitReady("$-cp", "False PoweredOff")
	assert.False(t, own.VMs(name)[0].On)

	require.NoError(t, own.PowerOn(name))
	l.awaitReady("$-cp", "True")
}

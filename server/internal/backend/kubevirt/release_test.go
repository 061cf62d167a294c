package kubevirt

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestReleasePutsAnAdoptedVMBackAsItWas(t *testing.T) {
	l := newLab(t)
	l.runCAPK(l.capkMachine("a", alwaysOn))
	l.addClaimOfDisk("a-root")
	before := l.objects()
	adopted := l.adopt(adoptRequest("a"))
	assert.Contains(t, adopted.GetOwnResources(), "PersistentVolumeClaim "+l.namespace+"/a-root")
	require.Equal(t, stateDone, l.finishPower("a", reboot))

	require.NoError(t, l.release("a"))
	require.NoError(t, l.release("a"))
	assert.Equal(t, before, l.objects())
	_, err := l.Get("a")
	workertest.Refused(t, err, fault.MachineNotFound)

	assert.True(t, l.Delete("a").GetGone())
	_, err = l.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a"), Handle: adopted.GetHandle()})
	workertest.Refused(t, err, fault.MarksRemoved)
	assert.Equal(t, before, l.objects())
}

func TestAReleasedVMOfLathesRestartsAndIsAdoptedAgain(t *testing.T) {
	l := newLab(t)
	l.run("a", alwaysOn)
	l.addClaimOfDisk(l.vm("a").Spec.DataVolumeTemplates[0].Name)
	secret := l.vm("a").Spec.Template.Spec.Volumes[1].CloudInitConfigDrive.UserDataSecretRef.Name
	require.NoError(t, l.release("a"))
	assert.True(t, l.Delete("a").GetGone())
	l.restart("a")
	released := l.objects()
	assert.Len(t, released, 5)
	assert.NotContains(t, fmt.Sprint(released), keyPrefix)
	assert.True(t, metav1.IsControlledBy(read(l, secret, &corev1.Secret{}), l.vm("a")))

	assert.Len(t, l.adopt(adoptRequest("a")).GetOwnResources(), 3)
	require.NoError(t, l.release("a"))
	assert.Equal(t, released, l.objects())

	l.adopt(adoptRequest("a"))
	l.DeleteUntilGone("a")
	assert.NotContains(t, l.objects(), "Secret/"+secret)
}

func TestCallsThatDieBetweenTheirWritesCanBeRepeatedOrUndone(t *testing.T) {
	l := newLab(t)
	l.runCAPK(l.capkMachine("a", alwaysOn))
	before := l.objects()
	adopt := func() error { return l.tryAdopt(adoptRequest("a")) }
	release := func() error { return l.release("a") }
	dieAfter := func(writes int32, call func() error) {
		t.Helper()
		defer l.cutOffAfter(writes)()
		require.Error(t, call())
	}
	requireAdopted := func() {
		t.Helper()
		require.NoError(t, adopt())
		for name, object := range l.objects() {
			require.Equal(t, "a", tree{fields: object}.at("metadata", "labels").text(machineLabel), name)
		}
		require.Equal(t, "a", l.vm("a").Spec.Template.ObjectMeta.Labels[machineLabel])
		l.Await("a", backend.ReasonRunning)
	}
	requireReleased := func() {
		t.Helper()
		require.NoError(t, release())
		require.Equal(t, before, l.objects())
	}
	// Each call writes the VM, its three objects, and the VM again.
	for writes := int32(1); writes < 5; writes++ {
		dieAfter(writes, adopt)
		requireReleased()
		dieAfter(writes, adopt)
		requireAdopted()
		dieAfter(writes, release)
		requireAdopted()
		dieAfter(writes, release)
		requireReleased()
	}
	assert.Equal(t, 1, l.boots("a"))
}

func TestADeleteThatArrivesAfterAReleaseRemovesNothing(t *testing.T) {
	l := newLab(t)
	l.run("a", alwaysOn)
	reached, resume := l.access.StallNext("DELETE")
	defer resume()
	other := l.another()
	result := make(chan error, 1)
	go func() {
		_, err := other.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a")})
		result <- err
	}()
	wait.For(t, "the deletion", func() string { return wait.Unless(reached(), "it has not come") })

	require.NoError(t, l.release("a"))
	released := l.objects()
	resume()
	workertest.Refused(t, <-result, fault.MarksRemoved)
	assert.Equal(t, released, l.objects())
}

package commands

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func warmImport() *infrav1.LatheImport {
	return &infrav1.LatheImport{
		Spec: infrav1.LatheImportSpec{Mode: infrav1.ImportWarm},
		Status: infrav1.LatheImportStatus{VMs: []infrav1.ImportedVM{
			{ID: "vm-1", Name: "web", Phase: "Succeeded"},
			{ID: "vm-2", Name: "twin", Phase: "Failed"},
			{ID: "vm-3", Name: "twin", Phase: "CopyDisks"},
		}},
	}
}

func TestImportFlags(t *testing.T) {
	in := importFlags{
		names: []string{"a=b"}, ids: []string{"vm-2"}, targetNames: []string{"a=b=front"}, powerState: "PoweredOff",
		datastores: []string{"ssd=fast"}, powerOffSource: true,
	}
	spec, err := in.spec()
	require.NoError(t, err)
	assert.Equal(t, []infrav1.VMChoice{
		{Name: "a=b", TargetName: "front", TargetPowerState: "PoweredOff"}, {ID: "vm-2", TargetPowerState: "PoweredOff"},
	}, spec.VMs)
	assert.Equal(t, []infrav1.DatastoreMapping{{Source: "ssd", StorageClass: "fast"}}, spec.Datastores)

	for want, in := range map[string]importFlags{
		"--target-name: \"b=c\" must": {names: []string{"a"}, targetNames: []string{"b=c"}},
		"named twice":                 {names: []string{"a"}, targetNames: []string{"a=b", "a=c"}},
		"--target-power-state":        {powerState: "on"},
		"--datastore":                 {datastores: []string{"ssd="}},
		"--power-off-source":          {},
	} {
		_, err := in.spec()
		assert.ErrorContains(t, err, want)
		assert.Equal(t, exitInvalid, exitCode(err))
	}
}

func TestCutOver(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	object := warmImport()
	_, err := cutOver(object, "", false, now)
	assert.ErrorContains(t, err, "give --power-off-source")
	_, err = cutOver(object, "tonight", true, now)
	assert.ErrorContains(t, err, "--at")
	assert.Equal(t, warmImport(), object)

	notice, err := cutOver(object, "2026-01-02T01:00:00+01:00", true, now)
	require.NoError(t, err)
	assert.Contains(t, notice, "off from 2026-01-02T00:00:00Z")
	_, err = cutOver(object, "", false, now)
	require.NoError(t, err)
	assert.Equal(t, now, object.Spec.Cutover.Time)
	_, err = cutOver(object, "2027-01-01T00:00:00Z", false, now)
	assert.ErrorContains(t, err, "cannot be put off")
	_, err = cutOver(&infrav1.LatheImport{}, "", true, now)
	assert.ErrorContains(t, err, "only a warm import")
}

func TestCancelAndRetry(t *testing.T) {
	object := warmImport()
	for name, want := range map[string]string{"web": "cannot be cancelled", "twin": "ambiguous", "db": "no VM"} {
		_, err := cancelVMs(object, []string{name})
		assert.ErrorContains(t, err, want)
	}
	_, err := cancelVMs(object, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"vm-3"}, object.Spec.Cancel)
	_, err = retryVMs(object, nil, time.Now())
	assert.ErrorContains(t, err, "has not ended")

	object.Status.Finished = true
	object.Status.VMs[2].Phase = "Canceled"
	object.Spec.Cutover = &metav1.Time{}
	_, err = retryVMs(object, []string{"web"}, time.Now())
	assert.ErrorContains(t, err, "cannot be retried")

	bare := object.DeepCopy()
	bare.Status.VMs = append(bare.Status.VMs, infrav1.ImportedVM{ID: "vm-4", Phase: "Failed", VirtualMachine: "running"})
	notice, err := retryVMs(bare, nil, time.Now())
	require.NoError(t, err)
	assert.Equal(t, []string{"vm-2"}, bare.Spec.Retry.VMs, "the user cancelled vm-3, and vm-4 has its VirtualMachine")
	assert.Equal(t, []string{"vm-3"}, bare.Spec.Cancel)
	assert.Contains(t, notice, `Retrying "twin" (vm-2).`)

	_, err = retryVMs(object, []string{"vm-2", "vm-3"}, time.Now())
	require.NoError(t, err)
	assert.Equal(t, &infrav1.ImportRetry{Attempt: 2, VMs: []string{"vm-2", "vm-3"}}, object.Spec.Retry)
	assert.Empty(t, object.Spec.Cancel)
	assert.Nil(t, object.Spec.Cutover, "a past cutover would power the sources off unasked")
	assert.False(t, hasEnded(object), "--wait must not take the last attempt's end for this one's")
}

func TestAVMThatHasItsVirtualMachineIsNotCancelled(t *testing.T) {
	object := warmImport()
	object.Status.VMs[2].VirtualMachine = "twin"
	_, err := cancelVMs(object, []string{"vm-3"})
	assert.ErrorContains(t, err, "cannot be cancelled")

	object = warmImport()
	object.Status.VMs[2].Phase = "CreateVM"
	_, err = cancelVMs(object, []string{"vm-3"})
	assert.ErrorContains(t, err, "cannot be cancelled")
}

func TestARefusalByForkliftCountsOnceItHasStood(t *testing.T) {
	at := func(reason string, status metav1.ConditionStatus) *infrav1.LatheImport {
		ready := metav1.Condition{Type: infrav1.ReadyCondition, Status: status, Reason: reason}
		return &infrav1.LatheImport{Status: infrav1.LatheImportStatus{Conditions: []metav1.Condition{ready}}}
	}
	refused := at("ForkliftRefused", metav1.ConditionFalse)
	started := refused.DeepCopy()
	started.Finalizers = []string{infrav1.Finalizer}
	var v verdict
	for i, step := range []struct {
		seconds              int64
		object               *infrav1.LatheImport
		isChecked, isRefused bool
	}{
		{seconds: 0, object: &infrav1.LatheImport{}},
		{seconds: 1, object: refused},
		{seconds: 5, object: at("NotTested", metav1.ConditionUnknown)},
		{seconds: 12, object: refused},
		{seconds: 22, object: refused, isChecked: true, isRefused: true},
		{seconds: 23, object: started, isChecked: true},
		{seconds: 24, object: at("WaitingForSource", metav1.ConditionFalse), isChecked: true},
		{seconds: 25, object: at("InvalidSpec", metav1.ConditionFalse), isChecked: true, isRefused: true},
	} {
		isChecked, isRefused := v.update(step.object, time.Unix(step.seconds, 0))
		assert.Equal(t, step.isChecked, isChecked, i)
		assert.Equal(t, step.isRefused, isRefused, i)
	}
}

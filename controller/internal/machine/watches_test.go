package machine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestASlimMachineStillSaysWhetherItAwaitsANode(t *testing.T) {
	for reason, awaits := range map[string]bool{clusterv1.MachineNodeReadyReason: false, clusterv1.MachineNodeDeletedReason: true} {
		machine := &clusterv1.Machine{Status: clusterv1.MachineStatus{
			NodeRef:    clusterv1.MachineNodeReference{Name: "node-1"},
			Conditions: []metav1.Condition{{Type: clusterv1.MachineReadyCondition}, {Type: clusterv1.MachineNodeReadyCondition, Reason: reason}},
		}}
		slim, err := Slim(machine)
		require.NoError(t, err)
		machine = slim.(*clusterv1.Machine)
		assert.Equal(t, ownerPart{Joined: true, AwaitingNode: awaits}, relevantPart(machine), reason)
		assert.Len(t, machine.Status.Conditions, 1)
	}
}

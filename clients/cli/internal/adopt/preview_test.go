package adopt

import (
	"testing"

	"github.com/stretchr/testify/assert"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func TestThePreviewLeavesNoGapForAMissingProviderID(t *testing.T) {
	t.Parallel()
	j := &journal{Machines: []*adoptedMachine{
		{Machine: "running", Object: &infrav1.LatheMachine{Spec: infrav1.LatheMachineSpec{ProviderID: "kubevirt://running"}}},
		{Machine: "starting", Object: &infrav1.LatheMachine{}},
	}}
	assert.Subset(t, j.changes(), []string{
		"mark kubevirt://running as Lathe's, for Machine running",
		"mark the VM as Lathe's, for Machine starting",
	})
}

package liveplan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func TestWhyAMachineIsNotReady(t *testing.T) {
	machine := parse[*clusterv1.Machine](t, `
spec: {infrastructureRef: {name: a}}
status: {conditions: [{type: Ready, status: "False", message: "* InfrastructureReady: cloning\n* NodeHealthy:\n  * no Node"}]}`)
	infra := parse[*infrav1.LatheMachine](t, `status: {conditions: [{type: Ready, status: "False", reason: CloneFailed, message: no space}]}`)
	s := state{latheMachines: map[string]*infrav1.LatheMachine{"a": infra}}

	assert.Equal(t, "InfrastructureReady: cloning; NodeHealthy: no Node", s.machineStatus(machine).Message)
	infra.Status.NeedsAttention = true
	assert.Equal(t, "CloneFailed: no space", s.machineStatus(machine).Message)
}

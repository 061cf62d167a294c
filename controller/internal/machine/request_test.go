package machine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestANameTemplateNamesTheBinding(t *testing.T) {
	o := newObserved()
	o.object.Spec.NameTemplate = "vm-{{ .machine.name }}"
	assert.Equal(t, "vm-a", o.nameAtSite())
	assert.Equal(t, "vm-a", newBinding(o).Name)

	o.object.Spec.NameTemplate = `{{ if eq .machine.name "a" }}b{{ else }}{{ .machine.name }}{{ end }}`
	_, err := createRequest(o)
	assert.ErrorContains(t, err, "nameTemplate must keep")
}

func TestTheWorkerGroupIsSentBesideTheSpec(t *testing.T) {
	alone, err := createRequest(newObserved())
	require.NoError(t, err)
	assert.Empty(t, alone.GetCluster().GetWorkerGroup())

	for group, labels := range map[string]map[string]string{
		"md-0":       {clusterv1.MachineDeploymentNameLabel: "md-0", clusterv1.MachineSetNameLabel: "md-0-abcde"},
		"only-a-set": {clusterv1.MachineSetNameLabel: "only-a-set"},
	} {
		o := newObserved()
		o.machine.Labels = labels
		request, err := createRequest(o)
		require.NoError(t, err)
		assert.Equal(t, group, request.GetCluster().GetWorkerGroup())
		assert.True(t, proto.Equal(alone.GetSpec(), request.GetSpec()), "the spec's hash must not depend on the group")
	}
}

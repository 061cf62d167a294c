package capi

import (
	"testing"

	"github.com/stretchr/testify/assert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// The cluster has no control plane, so Cluster API watches no Nodes. The machine's Node comes last and under another
// name, so nothing in the LatheMachine's status changes that would make Cluster API look for it.
func TestANodeThatClusterAPIMissedIsFound(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	l.apply("{apiVersion: v1, kind: Node, metadata: {name: $-a}, spec: {providerID: 'other://2'}}")
	l.addMachine("$-a", withData, vsphereVM)
	id := l.awaitReady("$-a", "False ProviderIDMismatch").Spec.ProviderID
	l.awaitMatch("Cluster API to have looked for the Node", ".*InfrastructureReady: .*other://2", func() string {
		machine := find[clusterv1.Machine](l, "$-a")
		if machine.Status.Phase != "Provisioned" {
			return machine.Status.Phase
		}
		return "InfrastructureReady: " + condition(machine.Status.Conditions, "InfrastructureReady")
	})
	const annotation = "lathe.cluster.x-k8s.io/node-lookup"
	assert.NotContains(t, find[infrav1.LatheMachine](l, "$-a").Annotations, annotation, "there is no Node to look for yet")

	l.apply("{apiVersion: v1, kind: Node, metadata: {name: $-late}, spec: {providerID: '" + id + "'}}")
	l.awaitMatch("the Machine's Node", "$-late", func() string { return find[clusterv1.Machine](l, "$-a").Status.NodeRef.Name })
	t.Log("TEMP", find[infrav1.LatheMachine](l, "$-a").Annotations)
}

package capi

import (
	"testing"

	"github.com/stretchr/testify/assert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// The cluster has no control plane, so Cluster API watches no Nodes.
func TestANodeThatClusterAPIMissedIsFound(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	missedID := l.addMachineWithoutNode("$-missed")
	pausedID := l.addMachineWithoutNode("$-paused")
	// Cluster API looks at every Machine when it connects to the cluster.
	l.awaitMatch("the Cluster's RemoteConnectionProbe", "True", func() string {
		return condition(find[clusterv1.Cluster](l, "$").Status.Conditions, clusterv1.ClusterRemoteConnectionProbeCondition)
	})

	// Cluster API does not look for a paused Machine's Node, so a prompt is certain. By the time it comes, Cluster API
	// has usually finished with the other Machine, and will not find that one's Node by chance.
	patch[clusterv1.Machine](l, "$-paused", "metadata: {annotations: {"+clusterv1.PausedAnnotation+": ''}}")
	l.awaitMatch("the Machine's Paused", "True", func() string {
		return condition(find[clusterv1.Machine](l, "$-paused").Status.Conditions, clusterv1.PausedCondition)
	})
	l.addNodeWithID("$-first", pausedID)
	l.await("a prompt", func() string { return wait.Unless(l.lastNodeLookup("$-paused") != "", "none") })
	assert.Empty(t, l.lastNodeLookup("$-missed"), "there is no Node to look for yet")

	// Cluster API may still look of its own accord, so whether this takes a prompt is not asserted.
	l.addNodeWithID("$-second", missedID)
	l.awaitMatch("the Machine's Node", "$-second", func() string { return find[clusterv1.Machine](l, "$-missed").Status.NodeRef.Name })
}

// addMachineWithoutNode returns the provider ID of a running machine whose Node's name is taken. A Node that comes
// later under another name changes nothing in the LatheMachine's status, so Cluster API has no reason to look for it.
func (l *lab) addMachineWithoutNode(name string) string {
	l.Helper()
	l.addNodeWithID(name, "other://"+name)
	l.addMachine(name, withData, vsphereVM)
	id := l.awaitReady(name, "False ProviderIDMismatch").Spec.ProviderID
	l.awaitMatch(name+"'s phase", "Provisioned", func() string { return find[clusterv1.Machine](l, name).Status.Phase })
	return id
}

func (l *lab) addNodeWithID(name, providerID string) {
	l.Helper()
	l.apply("{apiVersion: v1, kind: Node, metadata: {name: " + name + "}, spec: {providerID: '" + providerID + "'}}")
}

// lastNodeLookup is when the controller last prompted Cluster API to look for a machine's Node, or empty.
func (l *lab) lastNodeLookup(name string) string {
	return find[infrav1.LatheMachine](l, name).Annotations["lathe.cluster.x-k8s.io/node-lookup"]
}

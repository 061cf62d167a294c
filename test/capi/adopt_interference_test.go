package capi

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// adoptDespiteInterference changes a KubeVirt cluster between a killed run and the next.
func (p *peerLab) adoptDespiteInterference() {
	p.addOldCluster(nil)
	p.settle(2)
	machine := p.machines()[0].Name

	// The Machines have been switched by then, and the Cluster has not.
	p.killAt("--apply", "/kubeadmcontrolplanes/")
	p.requireRefusalWithoutJournal()

	p.killAt("--apply", "Resuming")
	p.writeStaleReference(machine, "KubevirtMachine")
	p.await("Cluster API to give the old object an owner", func() string {
		return wait.Unless(p.countOwned("KubevirtMachine") == 1, "none has one")
	})
	p.adopt("--apply")
	p.requireAdopted("a stale reference")
	assert.Zero(p, p.countOwned("KubevirtMachine"))

	p.killAt("--undo", "Returning")
	p.writeStaleReference(machine, "LatheMachine")
	p.adopt("--undo")
	p.requireGivenBack("a stale reference")
}

func (p *peerLab) killAt(flag, write string) {
	p.Helper()
	run := p.runAdopt(p.home.Config, afterWriteOf(write), flag)
	require.True(p, run.killed, run.output)
}

// requireRefusalWithoutJournal deletes the journal, and puts it back.
func (p *peerLab) requireRefusalWithoutJournal() {
	journal := find[corev1.Secret](p.lab, "$-lathe-adoption")
	require.NoError(p, p.Delete(p.Context(), journal))
	for _, flag := range []string{"--apply", "--undo"} {
		refused := p.try(flag)
		require.Equal(p, exitConflict, refused.code, refused.output)
		assert.Contains(p, refused.output, journal.Name+", has been deleted; restore it")
		require.Empty(p, refused.writes)
	}
	journal.ResourceVersion, journal.UID = "", ""
	require.NoError(p, p.Create(p.Context(), journal))
}

// writeStaleReference does what a control plane with a stale cache would do to a Machine that has just resumed.
func (p *peerLab) writeStaleReference(machine, kind string) {
	// A Machine that resumes before Cluster API has seen its Cluster do so would stay paused.
	p.awaitMatch("the Cluster's Paused", "False", func() string {
		return condition(find[clusterv1.Cluster](p.lab, "$").Status.Conditions, clusterv1.PausedCondition)
	})
	patch[clusterv1.Machine](p.lab, machine, "{metadata: {annotations: {cluster.x-k8s.io/paused: null}}, spec: {infrastructureRef: {kind: "+kind+"}}}")
}

func (p *peerLab) countOwned(kind string) (count int) {
	for _, object := range p.infrastructure(kind) {
		if len(object.GetOwnerReferences()) > 0 {
			count++
		}
	}
	return count
}

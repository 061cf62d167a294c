package oci

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// oldCluster is a cluster that cluster-api-provider-oci has made in a lab.
type oldCluster struct {
	*lab
	sim.CAPOCINetwork
}

func (l *lab) oldCluster(kind string) oldCluster {
	l.t.Helper()
	network, err := l.sim.CreateCAPOCICluster(l.t.Context(), sim.CAPOCICluster{Name: "old", ResourceIdentifier: "old-id", BalancerKind: kind})
	require.NoError(l.t, err)
	return oldCluster{l, network}
}

func newOldCluster(t *testing.T) oldCluster {
	return newLab(t, sim.Unverified{}).oldCluster(sim.Network)
}

// withEachBalancer runs a test on an old cluster with each kind of load balancer.
func withEachBalancer(t *testing.T, test func(*testing.T, oldCluster)) {
	t.Parallel()
	for _, kind := range []string{sim.Network, sim.Classic} {
		t.Run(kind, func(t *testing.T) { test(t, newLab(t, sim.OtherWay).oldCluster(kind)) })
	}
}

// spec is the cluster's once it is adopted.
func (o oldCluster) spec() string {
	place := func(role string) string {
		return fmt.Sprintf("{subnet: %s, networkSecurityGroups: [%s]}", o.Subnets[role].ID, o.GroupIDs[role])
	}
	return fmt.Sprintf("{endpoint: {host: %s, port: %d}, oci: {loadBalancer: {id: %s}, subnets: {controlPlane: %s, workers: %s}}}",
		o.Host, o.Port, o.BalancerID, place(sim.CAPOCIControlPlaneRole), place(sim.CAPOCIWorkerRole))
}

// launch has the old provider make a machine, and returns its OCID and the request that adopts it under its own name.
func (o oldCluster) launch(machine sim.CAPOCIMachine) (string, *lathev1.AdoptMachineRequest) {
	o.t.Helper()
	machine.ResourceIdentifier, machine.UserData = "old-id", []byte("#cloud-config\n# old\n")
	made, err := o.sim.CreateCAPOCIMachine(o.t.Context(), machine)
	require.NoError(o.t, err)
	request := &lathev1.AdoptMachineRequest{Ref: workertest.Ref(machine.Name), ProviderId: made.ProviderID}
	if machine.ControlPlane {
		request.Spec, request.Cluster = workertest.Spec(o.t, "role: ControlPlane\n"+bareSpec), o.Cluster(o.spec())
	}
	return made.ID, request
}

func (o oldCluster) members() []string { return o.sim.Backends(o.BalancerID) }

func (l *lab) tryAdopt(request *lathev1.AdoptMachineRequest) error {
	_, err := l.Machines.Adopt(l.t.Context(), request)
	return err
}

func (l *lab) adopt(request *lathev1.AdoptMachineRequest) *lathev1.AdoptMachineResponse {
	l.t.Helper()
	answer, err := l.Machines.Adopt(l.t.Context(), request)
	require.NoError(l.t, err)
	return answer
}

// release releases machine "a", and returns the provider ID in the answer.
func (l *lab) release() string {
	l.t.Helper()
	answer, err := l.Machines.Release(l.t.Context(), &lathev1.ReleaseMachineRequest{Ref: workertest.Ref("a")})
	require.NoError(l.t, err)
	return answer.GetProviderId()
}

// terminate ends an instance behind Lathe's back.
func (l *lab) terminate(id string) {
	l.sim.Terminate(id)
	wait.For(l.t, "the instance to end", func() string { return wait.Unless(l.stateOf(id) == "TERMINATED", l.stateOf(id)) })
}

// attachVolume attaches a new volume as a CSI driver does, and returns its OCID.
func (l *lab) attachVolume(instanceID, name string) string {
	id := l.sim.Add("volumes", "AVAILABLE", sim.Doc{"displayName": name})
	l.sim.Add("volumeAttachments", "ATTACHED", sim.Doc{"attachmentType": "paravirtualized", "instanceId": instanceID, "volumeId": id})
	return id
}

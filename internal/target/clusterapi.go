package target

import (
	"cmp"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// NewOwnerID returns the owner id for a cluster that has none yet. Everything made for the cluster is marked with it
// at the site. The UID keeps apart clusters of the same name in other management clusters.
func NewOwnerID(cluster *clusterv1.Cluster) string {
	return Name(cluster.Name) + "/" + string(cluster.UID)
}

// WorkerGroup returns the name of the MachineDeployment, or else the MachineSet, that a Machine is in. It is "" for a
// Machine that is in neither.
func WorkerGroup(machine *clusterv1.Machine) string {
	return cmp.Or(machine.Labels[clusterv1.MachineDeploymentNameLabel], machine.Labels[clusterv1.MachineSetNameLabel])
}

package adopt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// clusterAtRest has a control plane of one machine, and a MachineDeployment with one MachineSet.
func clusterAtRest() (*inventory, *oldObjects) {
	template := reference{APIGroup: infraGroup, Kind: "OCIMachineTemplate", Name: "v2"}
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "prod"}}
	cluster.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: "192.0.2.1", Port: 6443}
	cluster.Status.Initialization.InfrastructureProvisioned = new(true)
	plane := &controlplanev1.KubeadmControlPlane{ObjectMeta: metav1.ObjectMeta{Name: "plane", UID: "1"}}
	deployment := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Name: "workers", UID: "2"}}
	set := &clusterv1.MachineSet{ObjectMeta: metav1.ObjectMeta{Name: "set", OwnerReferences: []metav1.OwnerReference{{UID: "2", Controller: new(true)}}}}
	set.Spec.Replicas = new(int32(1))
	for _, group := range []referrer{plane, deployment, set} {
		*referenceOf(group) = template
	}
	machine := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "first", OwnerReferences: []metav1.OwnerReference{{UID: "1", Controller: new(true)}}}}
	machine.Spec.ProviderID = "oci://a"
	machine.Status.NodeRef.Name = "first"
	object := &unstructured.Unstructured{Object: map[string]any{"kind": "OCIMachine", "spec": map[string]any{"providerID": "oci://a"}}}
	object.SetName("first")
	object.SetAnnotations(map[string]string{
		clusterv1.TemplateClonedFromNameAnnotation: template.Name, clusterv1.TemplateClonedFromGroupKindAnnotation: template.GroupKind().String(),
	})
	inv := &inventory{
		cluster: cluster, controlPlane: plane,
		deployments: []*clusterv1.MachineDeployment{deployment}, sets: []*clusterv1.MachineSet{set}, machines: []*clusterv1.Machine{machine},
	}
	return inv, &oldObjects{cluster: &unstructured.Unstructured{}, machines: []oldMachine{{machine: machine, object: object}}}
}

func TestEachChangeThatIsUnderWayIsRefusedByName(t *testing.T) {
	t.Parallel()
	for obstacle, change := range map[string]func(*inventory){
		"Cluster prod: it has the ClusterClass quick":     func(inv *inventory) { inv.cluster.Spec.Topology.ClassRef.Name = "quick" },
		"Cluster prod: its infrastructure is not":         func(inv *inventory) { inv.cluster.Spec.ControlPlaneEndpoint.Host = "" },
		"Machine first: it is from an earlier template":   func(inv *inventory) { referenceOf(inv.controlPlane).Name = "v3" },
		"MachineSet set: it has machines from an earlier": func(inv *inventory) { referenceOf(inv.deployments[0]).Name = "v3" },
		"Machine first: it is being deleted":              func(inv *inventory) { inv.machines[0].DeletionTimestamp = new(metav1.Now()) },
		`OCIMachine first: its provider ID is "oci://a"`:  func(inv *inventory) { inv.machines[0].Spec.ProviderID = "oci://b" },
		"Machine first: it is waiting to be remediated": func(inv *inventory) {
			inv.machines[0].Annotations = map[string]string{clusterv1.RemediateMachineAnnotation: ""}
		},
		"Machine first: it has no Node": func(inv *inventory) {
			inv.machines[0].SetConditions([]metav1.Condition{{Type: clusterv1.MachineNodeReadyCondition, Reason: clusterv1.MachineNodeDeletedReason}})
		},
		"KubeadmControlPlane plane: it is ScalingUp": func(inv *inventory) {
			inv.controlPlane.SetConditions([]metav1.Condition{{Type: clusterv1.ScalingUpCondition, Status: metav1.ConditionTrue}})
		},
	} {
		inv, old := clusterAtRest()
		change(inv)
		f := &findings{}
		checkCluster(inv, f)
		checkMachines(inv, f)
		checkGroups(inv, f)
		checkOld(inv, old, f)
		require.Len(t, f.obstacles, 1, obstacle)
		assert.Contains(t, f.obstacles[0], obstacle)
	}
}

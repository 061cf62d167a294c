package plan

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// sizeAnnotation is on a group's planned MachineDeployments while it has outgoing ones, and has the number of machines
// that the group is to end with. Meanwhile the sum of their replicas counts some machines twice.
const sizeAnnotation = "lathe.cluster.x-k8s.io/group-size"

// Adjust fits the objects to the plan's live MachineDeployments. A group whose failure domains change keeps its old
// machines until the new ones are ready, and the health checks follow the groups as they are. Call it once.
func (o *Objects) Adjust(live []clusterv1.MachineDeployment) error {
	for _, g := range o.workerGroups {
		if err := o.handOver(g, live); err != nil {
			return err
		}
	}
	return o.fitHealthChecks(live)
}

// handOver keeps a group's capacity while its machines move from one MachineDeployment to another.
func (o *Objects) handOver(g workerGroup, live []clusterv1.MachineDeployment) error {
	// A planned MachineDeployment that does not exist yet reads as one without machines.
	current := map[string]clusterv1.MachineDeployment{}
	var outgoing []string
	for _, d := range live {
		if GroupOf(&d) != g.Name || d.DeletionTimestamp != nil {
			continue
		}
		current[d.Name] = d
		if !g.has(d.Name) {
			outgoing = append(outgoing, d.Name)
		}
	}
	slices.Sort(outgoing)

	var wanted []int32
	for _, d := range g.deployments {
		wanted = append(wanted, d.count)
	}
	size := ptr.Deref(g.Replicas, 0)
	if g.Autoscale != nil && len(outgoing) > 0 {
		size = sizeOf(current)
		if err := g.growTo(size, wanted, current); err != nil {
			return err
		}
	}

	var missing int32
	for i, d := range g.deployments {
		missing += max(0, wanted[i]-ptr.Deref(current[d.name].Status.ReadyReplicas, 0))
		if len(outgoing) > 0 {
			d.object.SetAnnotations(labels.Merge(d.object.GetAnnotations(), labels.Set{sizeAnnotation: strconv.Itoa(int(size))}))
		}
	}
	if missing == 0 {
		return nil
	}
	o.Outgoing = append(o.Outgoing, outgoing...)
	if g.Autoscale != nil {
		return nil
	}
	return g.delayScaleDown(current, missing)
}

// sizeOf returns how many machines an autoscaled group had when its move began, whether or not they were ready.
func sizeOf(deployments map[string]clusterv1.MachineDeployment) int32 {
	var sum int32
	var recorded []int32
	for _, d := range deployments {
		sum += ptr.Deref(d.Spec.Replicas, 0)
		if size, err := strconv.ParseInt(d.Annotations[sizeAnnotation], 10, 32); err == nil {
			recorded = append(recorded, int32(size))
		}
	}
	if len(recorded) > 0 {
		return slices.Max(recorded)
	}
	return sum
}

// growTo gives an autoscaled group's planned MachineDeployments size machines in all, as far as their bounds allow. They
// would otherwise start at their minimum. It raises each one's entry in wanted to its share, and shrinks none.
func (g workerGroup) growTo(size int32, wanted []int32, current map[string]clusterv1.MachineDeployment) error {
	for i, d := range g.deployments {
		wanted[i] = min(max(wanted[i], ptr.Deref(current[d.name].Spec.Replicas, 0)), d.maxCount)
		size -= wanted[i]
	}
	for ; size > 0; size-- {
		smallest := -1
		for i, d := range g.deployments {
			if wanted[i] < d.maxCount && (smallest < 0 || wanted[i] < wanted[smallest]) {
				smallest = i
			}
		}
		if smallest < 0 {
			break
		}
		wanted[smallest]++
	}
	for i, d := range g.deployments {
		if wanted[i] <= ptr.Deref(current[d.name].Spec.Replicas, 0) {
			continue
		}
		// When the next apply leaves replicas out again, Cluster API keeps the value, since it is within the bounds.
		if err := d.setReplicas(wanted[i]); err != nil {
			return err
		}
	}
	return nil
}

// delayScaleDown keeps as many of the machines that are above their MachineDeployment's share as the others are missing.
func (g workerGroup) delayScaleDown(current map[string]clusterv1.MachineDeployment, missing int32) error {
	for _, d := range g.deployments {
		live := current[d.name]
		surplus := min(ptr.Deref(live.Spec.Replicas, 0), ptr.Deref(live.Status.ReadyReplicas, 0)) - d.count
		kept := min(surplus, missing)
		if kept <= 0 {
			continue
		}
		missing -= kept
		if err := d.setReplicas(d.count + kept); err != nil {
			return err
		}
	}
	return nil
}

func (d deployment) setReplicas(count int32) error {
	return unstructured.SetNestedField(d.object.Object, int64(count), "spec", "replicas")
}

package plan

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// replacesAnnotation is on an autoscaled MachineDeployment. It names the outgoing ones of whose machines it has been
// given a share, so that it gets each share once.
const replacesAnnotation = "lathe.cluster.x-k8s.io/replaces"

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
	var outgoing []clusterv1.MachineDeployment
	for _, d := range live {
		switch {
		case GroupOf(&d) != g.Name || d.DeletionTimestamp != nil:
		case g.has(d.Name):
			current[d.Name] = d
		default:
			outgoing = append(outgoing, d)
		}
	}
	slices.SortFunc(outgoing, func(a, b clusterv1.MachineDeployment) int { return strings.Compare(a.Name, b.Name) })

	var missing int32
	for i, d := range g.deployments {
		wanted := d.count
		if g.Autoscale != nil {
			var err error
			wanted, err = g.takeOver(i, current[d.name], outgoing)
			if err != nil {
				return err
			}
		}
		missing += max(0, wanted-ptr.Deref(current[d.name].Status.ReadyReplicas, 0))
	}
	if missing == 0 {
		return nil
	}
	for _, d := range outgoing {
		o.Outgoing = append(o.Outgoing, d.Name)
	}
	if g.Autoscale != nil {
		return nil
	}
	return g.delayScaleDown(current, missing)
}

// takeOver adds its share of the ready outgoing machines to one MachineDeployment of an autoscaled group, which would
// otherwise start at its minimum. It returns how many machines that one is to have.
func (g workerGroup) takeOver(index int, current clusterv1.MachineDeployment, outgoing []clusterv1.MachineDeployment) (int32, error) {
	d := g.deployments[index]
	replaced := strings.Split(current.Annotations[replacesAnnotation], ",")
	var names []string
	var incoming int32
	for _, old := range outgoing {
		names = append(names, old.Name)
		if !slices.Contains(replaced, old.Name) {
			incoming += ptr.Deref(old.Status.ReadyReplicas, 0)
		}
	}
	if len(names) > 0 {
		d.object.SetAnnotations(labels.Merge(d.object.GetAnnotations(), labels.Set{replacesAnnotation: strings.Join(names, ",")}))
	}
	wanted := ptr.Deref(current.Spec.Replicas, 0) + share(incoming, index, len(g.deployments))
	wanted = min(max(wanted, d.count), d.maxCount)
	if incoming == 0 {
		return wanted, nil
	}
	// When the next apply leaves replicas out again, Cluster API keeps the value, since it is within the bounds.
	return wanted, d.setReplicas(wanted)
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

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// planStepTime is about how long the controller and Cluster API take for a step of a plan on an idle host.
const planStepTime = 3 * time.Second

// planTemplates has what a plan's spec says of each platform. A machine takes its number of CPUs.
var planTemplates = map[string]struct{ image, machine, more string }{
	"vsphere": {
		image: "ubuntu-2404", more: `, "endpoint": {"host": "192.0.2.20"}`,
		machine: `{"vsphere": {"template": "$(os)", "cpus": %d}}`,
	},
	"oci": {
		image:   "ubuntu-2404",
		machine: `{"oci": {"image": "$(os)", "shape": "VM.Standard.E5.Flex", "shapeConfig": {"ocpus": %d}}}`,
	},
	"kubevirt": {
		image: "registry.example.com/node",
		machine: `{"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": {"domain": {"cpu": {"cores": %d}, ` +
			`"memory": {"guest": "4Gi"}, "devices": {}}, "volumes": [{"name": "root", "containerDisk": {"image": "$(os)"}}]}}}}}}`,
	},
}

// The groups of a plan's machines. Each name follows the plan's in the names of its machines.
const (
	controlPlaneGroup = "control-plane"
	scaledGroup       = "scaled"
	rolledGroup       = "rolled"
)

// groupSizes has a number of machines for each group.
type groupSizes map[string]int

// clusterPlan is a LatheClusterPlan, with what its machines should be.
type clusterPlan struct {
	story
	// replicas has the machines that should exist, and built those that should ever have come up.
	replicas, built groupSizes
	rolledCPUs      int
	// kept has the machines that no edit has named so far, by their name.
	kept map[string]*protection
}

func (s story) newPlan() *clusterPlan {
	replicas := groupSizes{controlPlaneGroup: 1, scaledGroup: 1, rolledGroup: 1}
	return &clusterPlan{story: s, replicas: replicas, built: maps.Clone(replicas), rolledCPUs: 2, kept: map[string]*protection{}}
}

func (p *clusterPlan) live() {
	isFinished := inOrder(p.build, p.scaleAndRoll, p.delete)
	if isFinished {
		p.countHere(finishedPlans)
	}
}

func (p *clusterPlan) scaleAndRoll() bool {
	p.scale()
	if p.plot == replanned {
		p.edit("scale")
	}
	if p.ctx.Err() != nil {
		return false
	}
	p.roll()
	return p.edit("roll")
}

func (p *clusterPlan) object() *infrav1.LatheClusterPlan {
	return &infrav1.LatheClusterPlan{ObjectMeta: p.meta(p.name)}
}

// workers returns the plan's spec.workers as JSON.
func (p *clusterPlan) workers() string {
	group := func(name string, cpus int) string {
		machine := fmt.Sprintf(planTemplates[p.platform.name].machine, cpus)
		return fmt.Sprintf(`{"name": %q, "replicas": %d, "machine": %s}`, name, p.replicas[name], machine)
	}
	return "[" + group(scaledGroup, 2) + ", " + group(rolledGroup, p.rolledCPUs) + "]"
}

func (p *clusterPlan) build() bool {
	template := planTemplates[p.platform.name]
	p.apply([]string{fmt.Sprintf(latheKind+`LatheClusterPlan, metadata: {name: %s}, spec: {site: {name: %s}, version: v1.34.3, `+
		`images: {v1.34.3: {os: %s}}, cni: {none: true}, controlPlane: {replicas: 1, machine: %s}, workers: %s%s}}`,
		p.name, p.platform.name, template.image, fmt.Sprintf(template.machine, 2), p.workers(), template.more)})
	p.interrupt("start", planStepTime)
	// Each phase begins only after the one before it, so they are steps of their own.
	for _, phase := range []string{"ControlPlaneApplied", "ControlPlaneAvailable"} {
		p.await(phase+" of "+p.name, func(object *infrav1.LatheClusterPlan, err error) string {
			isTrue := meta.IsStatusConditionTrue(object.Status.Conditions, phase)
			return wait.Unless(isTrue, fmt.Sprint(err, object.Status.Conditions))
		})
	}
	return p.settle("build")
}

// scale has the next edit add a machine to one group.
func (p *clusterPlan) scale() {
	p.replicas[scaledGroup]++
	p.built[scaledGroup]++
}

// roll has the next edit replace the machines of another group.
func (p *clusterPlan) roll() {
	p.rolledCPUs = 4
	p.built[rolledGroup] += p.replicas[rolledGroup]
	p.releaseGroup(rolledGroup)
}

func (p *clusterPlan) edit(step string) bool {
	p.patch(p.object(), `{"spec": {"workers": `+p.workers()+`}}`)
	return p.settle(step)
}

// settle waits until the plan says that it is ready, and then holds it to that.
func (p *clusterPlan) settle(step string) bool {
	p.interrupt(step, planStepTime)
	p.await("the "+step+" of "+p.name, func(object *infrav1.LatheClusterPlan, err error) string {
		return cmp.Or(wait.Unless(err == nil, err), whyNotReady(object, object.Status.Conditions))
	})
	p.inspectKept()
	for _, name := range p.expectMachines(step) {
		p.keep(name)
	}
	return p.ctx.Err() == nil
}

func (p *clusterPlan) delete() bool {
	for group := range p.replicas {
		p.releaseGroup(group)
	}
	clear(p.replicas)
	p.beginRemoval(p.object())
	p.interrupt("deletion", planStepTime)
	p.await("the deletion of "+p.name, func(object *infrav1.LatheClusterPlan, err error) string {
		return wait.Unless(apierrors.IsNotFound(err), fmt.Sprint(err, object.Status.Conditions))
	})
	p.expectMachines("deletion")
	return p.expectNoObjects()
}

// await reads the plan until judge has nothing to say.
func (p *clusterPlan) await(what string, judge func(*infrav1.LatheClusterPlan, error) string) {
	p.until(what, func(ctx context.Context) string {
		p.wakeMachines(ctx)
		object := p.object()
		err := p.management.Client.Get(ctx, client.ObjectKeyFromObject(object), object)
		return judge(object, err)
	})
}

// wakeMachines wakes the plan's deleted Machines whose LatheMachines have gone. What fails is tried again in the next round.
func (p *clusterPlan) wakeMachines(ctx context.Context) {
	var machines clusterv1.MachineList
	_ = p.management.Client.List(ctx, &machines, client.InNamespace(p.run.name), client.MatchingLabels{clusterv1.ClusterNameLabel: p.name})
	for _, owner := range machines.Items {
		if owner.DeletionTimestamp == nil {
			continue
		}
		err := p.management.Client.Get(ctx, client.ObjectKeyFromObject(&owner), &infrav1.LatheMachine{})
		if apierrors.IsNotFound(err) {
			_ = p.wake(ctx, &owner)
		}
	}
}

// expectMachines requires that each group has its replicas and has built no more than the edits called for, and that the
// platform has one VM for each LatheMachine and none for an earlier one. It returns the names of the LatheMachines.
func (p *clusterPlan) expectMachines(step string) (names []string) {
	p.administer("listing the machines of "+p.name, func(ctx context.Context) error {
		machines, err := p.objects(ctx, infrav1.GroupVersion.WithKind("LatheMachine"))
		names = nil
		for _, machine := range machines {
			names = append(names, machine.Name)
		}
		return err
	})
	if p.ctx.Err() != nil {
		return nil
	}
	if !maps.Equal(p.sizesOf(names), p.replicas) {
		p.violate("wrong answer", "after its %s, %s on %s has the machines %v, not %v", step, p.name, p.platform.name, names, p.replicas)
	}
	guests := p.guestsNamed(p.name + "-")
	if !maps.Equal(p.sizesOf(guests), p.built) {
		p.violate("wrong machine", "after its %s, %s on %s has built %v, not %v", step, p.name, p.platform.name, guests, p.built)
	}
	for _, name := range guests {
		if slices.Contains(names, name) {
			p.member(name).expect(1, "duplicate")
		} else {
			p.member(name).expect(0, "leak")
		}
	}
	return names
}

func (p *clusterPlan) member(name string) *machine { return p.machine(name, p.platform.spec) }

// groupOf returns "" for a machine of no known group.
func (p *clusterPlan) groupOf(machine string) string {
	for group := range p.built {
		if strings.HasPrefix(machine, p.name+"-"+group+"-") {
			return group
		}
	}
	return ""
}

func (p *clusterPlan) sizesOf(machines []string) groupSizes {
	sizes := groupSizes{}
	for _, name := range machines {
		sizes[p.groupOf(name)]++
	}
	return sizes
}

// keep protects a machine from when it has joined, unless it is protected already.
func (p *clusterPlan) keep(name string) {
	if p.kept[name] != nil {
		return
	}
	m := p.member(name)
	hasJoined := inOrder(m.awaitNode, m.findVM)
	if !hasJoined {
		return
	}
	p.count("machines of plans")
	p.kept[name] = p.protectGuest(m.vm, "the machine "+name+", which no edit has named,")
}

func (p *clusterPlan) inspectKept() {
	if p.ctx.Err() != nil {
		return
	}
	for _, protected := range p.kept {
		if now, ok := p.describe(protected.subject); ok {
			p.inspect(protected, now)
		}
	}
}

// releaseGroup allows a group's machines to go.
func (p *clusterPlan) releaseGroup(group string) {
	for name, protected := range p.kept {
		if p.groupOf(name) == group {
			p.release(protected)
			delete(p.kept, name)
		}
	}
}

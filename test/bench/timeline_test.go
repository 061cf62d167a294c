package bench

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// milestone is something that happens to a machine.
type milestone string

const (
	// submitted is just before the first of its objects is created.
	submitted milestone = "submitted"
	// owned is when Cluster API has set the infrastructure machine's owner, before which no provider builds it.
	owned     milestone = "owned"
	hasStatus milestone = "given a status"
	// booted is when the guest is up, and starts to register its Node.
	booted milestone = "booted"
	// provisioned is by the infrastructure machine's status.
	provisioned milestone = "provisioned"
	// ready is when the Machine has its Node, and its Ready condition is true.
	ready milestone = "ready"
	// confirmed is when Lathe has recorded that the Node has joined, which is its last work on a new machine.
	confirmed milestone = "confirmed"
	gone      milestone = "gone"
)

// timeline has the time at which each machine first reached each milestone. No two machines have the same name.
type timeline struct {
	mu    sync.Mutex
	times map[milestone]map[string]time.Time
}

func newTimeline() *timeline { return &timeline{times: map[milestone]map[string]time.Time{}} }

func (t *timeline) note(reached milestone, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.times[reached] == nil {
		t.times[reached] = map[string]time.Time{}
	}
	if t.times[reached][name].IsZero() {
		t.times[reached][name] = time.Now()
	}
}

// at is zero for a machine that has not reached the milestone.
func (t *timeline) at(reached milestone, name string) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.times[reached][name]
}

// of returns the times of those machines that have reached a milestone, earliest first.
func (t *timeline) of(reached milestone, names []string) (times []time.Time) {
	for _, name := range names {
		if at := t.at(reached, name); !at.IsZero() {
			times = append(times, at)
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times
}

// between returns how long each machine took from one milestone to another.
func (t *timeline) between(from, to milestone, names []string) (took samples) {
	for _, name := range names {
		took = append(took, t.at(to, name).Sub(t.at(from, name)))
	}
	return took
}

func (t *timeline) noteInfrastructure(machine *unstructured.Unstructured) {
	name := machine.GetName()
	if len(machine.GetOwnerReferences()) > 0 {
		t.note(owned, name)
	}
	if machine.Object["status"] != nil {
		t.note(hasStatus, name)
	}
	if isProvisioned, _, _ := unstructured.NestedBool(machine.Object, "status", "initialization", "provisioned"); isProvisioned {
		t.note(provisioned, name)
	}
	if conditionOf(machine, infrav1.BootstrappedCondition)["reason"] == "Confirmed" {
		t.note(confirmed, name)
	}
}

func (t *timeline) noteMachine(machine *unstructured.Unstructured) {
	node, _, _ := unstructured.NestedString(machine.Object, "status", "nodeRef", "name")
	if node != "" && conditionOf(machine, clusterv1.MachineReadyCondition)["status"] == "True" {
		t.note(ready, machine.GetName())
	}
}

// conditionOf returns nil if an object has no condition of a type.
func conditionOf(object *unstructured.Unstructured, kind string) map[string]any {
	field, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", "conditions")
	conditions, _ := field.([]any)
	for _, item := range conditions {
		if condition := item.(map[string]any); condition["type"] == kind {
			return condition
		}
	}
	return nil
}

// watchMachines fills the timeline until the benchmark ends.
func (f *fleet) watchMachines() {
	f.watch(infrav1.GroupVersion.WithResource(strings.ToLower(f.provider)+"machines"), f.timeline.noteInfrastructure, nil)
	f.watch(clusterv1.GroupVersion.WithResource("machines"), f.timeline.noteMachine, func(object any) {
		// It fails only for what is neither an object nor its tombstone.
		name, _ := cache.DeletionHandlingObjectToName(object)
		f.timeline.note(gone, name.Name)
	})
}

func (f *fleet) watch(resource schema.GroupVersionResource, changed func(*unstructured.Unstructured), deleted func(any)) {
	informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(f.management.Config), resource, "", 0, nil, nil).Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(object.(*unstructured.Unstructured)) },
		UpdateFunc: func(_, object any) { changed(object.(*unstructured.Unstructured)) },
		DeleteFunc: deleted,
	})
	require.NoError(f, err)
	go informer.RunWithContext(f.Context())
	require.True(f, cache.WaitForCacheSync(f.Context().Done(), informer.HasSynced))
}

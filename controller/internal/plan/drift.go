package plan

import (
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// maxNamedFields is how many of an object's changed fields one event names.
const maxNamedFields = 4

// reportDrift records an event if applying an object has undone someone's change to it, or its deletion.
func (r *reconciler) reportDrift(o observed, applied owned.Applied) {
	var event condition.Condition
	switch isReplaced := r.uids.update(o.plan, applied.Live); {
	case isReplaced:
		event = describeRecreated(o.wanted, applied.Live)
	case len(applied.Reverted) > 0:
		event = describeReverted(o.wanted, applied)
	default:
		return
	}
	// With the object as the related one, events about different objects are not merged into one series.
	r.env.RecordRelatedEvent(o.plan, applied.Live, event)
}

func describeRecreated(wanted *plan.Objects, object *owned.Object) condition.Condition {
	return condition.Recreated.Trouble("%s %s was deleted, and the plan has made it again; it comes from the plan's %s",
		object.GetKind(), object.GetName(), wanted.SourceOf(object))
}

// describeReverted names fields and never their values, since the object may be a Secret.
func describeReverted(wanted *plan.Objects, applied owned.Applied) condition.Condition {
	var clauses []string
	for _, path := range applied.Reverted[:min(len(applied.Reverted), maxNamedFields)] {
		advice := "the plan has no field for it"
		if field := wanted.FieldFor(applied.Live, path); field != "" {
			advice = "change the plan's " + field + " instead"
		}
		clauses = append(clauses, fmt.Sprintf("%s (%s)", path, advice))
	}
	if more := len(applied.Reverted) - len(clauses); more > 0 {
		clauses = append(clauses, fmt.Sprintf("and %d more", more))
	}
	return condition.Reverted.Trouble("%s %s was changed, and the plan has put back %s",
		applied.Live.GetKind(), applied.Live.GetName(), strings.Join(clauses, ", "))
}

// objectUIDs remembers the UIDs of each plan's objects, since nothing in the cluster shows that one has been deleted.
type objectUIDs struct {
	mutex  sync.Mutex
	byPlan map[client.ObjectKey]specUIDs
}

// specUIDs has the objects of one spec of a plan. After an edit, the plan may itself have deleted an object.
type specUIDs struct {
	plan       types.UID
	generation int64
	objects    map[string]types.UID
}

// update records an object's UID, and reports whether the same spec had another object of that kind and name.
func (u *objectUIDs) update(owner *infrav1.LatheClusterPlan, object *owned.Object) (isReplaced bool) {
	// An earlier spec may have begun this deletion.
	if object.GetDeletionTimestamp() != nil {
		return false
	}
	u.mutex.Lock()
	defer u.mutex.Unlock()
	key := client.ObjectKeyFromObject(owner)
	known := u.byPlan[key]
	if known.objects == nil || known.plan != owner.UID || known.generation != owner.Generation {
		known = specUIDs{plan: owner.UID, generation: owner.Generation, objects: map[string]types.UID{}}
		u.byPlan[key] = known
	}
	name := object.GetKind() + "/" + object.GetName()
	earlier, wasKnown := known.objects[name]
	known.objects[name] = object.GetUID()
	return wasKnown && earlier != object.GetUID()
}

func (u *objectUIDs) forget(plan client.ObjectKey) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	delete(u.byPlan, plan)
}

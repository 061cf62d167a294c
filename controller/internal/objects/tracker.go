// Package objects has what the reconcilers share: memory between reconciles, sparing writes, and Cluster API's rules.
package objects

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
)

// Tracked is what a reconciler remembers of one object.
type Tracked[Memory any] struct {
	*workers.Session
	Memory Memory
	// Fresh is true in the object's first reconcile.
	Fresh bool

	uid       types.UID
	firstSeen time.Time
	// written is the result of the last write, until the cache has caught up with it.
	written client.Object
}

// Tracker remembers a controller's objects. As a source of that controller, it reconciles them when a call ends or
// a stream has news.
type Tracker[Memory any] struct {
	Hub *workers.Hub

	mu    sync.Mutex
	queue priorityqueue.PriorityQueue[reconcile.Request]
	byKey map[client.ObjectKey]*Tracked[Memory]
}

// Start is called by the controller before any reconcile.
func (t *Tracker[Memory]) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	ordered, ok := queue.(priorityqueue.PriorityQueue[reconcile.Request])
	if !ok {
		return errors.New("the controller has no priority queue")
	}
	t.queue, t.byKey = ordered, map[client.ObjectKey]*Tracked[Memory]{}
	return nil
}

// String names the source in logs.
func (t *Tracker[Memory]) String() string { return "workers" }

// get returns an object's memory, with the outcome of its last call taken in.
func (t *Tracker[Memory]) get(object client.Object) *Tracked[Memory] {
	key := client.ObjectKeyFromObject(object)
	t.mu.Lock()
	tracked := t.byKey[key]
	if tracked != nil && tracked.uid == object.GetUID() {
		tracked.Fresh = false
	} else {
		if tracked != nil {
			tracked.Detach()
		}
		session := t.Hub.NewSession(func(urgency workers.Urgency) {
			t.queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(int(urgency))}, reconcile.Request{NamespacedName: key})
		})
		tracked = &Tracked[Memory]{Session: session, Fresh: true, uid: object.GetUID(), firstSeen: time.Now()}
		t.byKey[key] = tracked
	}
	t.mu.Unlock()
	tracked.Collect()
	return tracked
}

func (t *Tracker[Memory]) forget(key client.ObjectKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if tracked := t.byKey[key]; tracked != nil {
		tracked.Detach()
		delete(t.byKey, key)
	}
}

// latest keeps a lagging cache from undoing the last write in a reconcile's eyes.
func (t *Tracked[Memory]) latest(cached client.Object) client.Object {
	if t.written != nil {
		if order, err := resourceversion.CompareResourceVersion(t.written.GetResourceVersion(), cached.GetResourceVersion()); err == nil && order > 0 {
			return t.written.DeepCopyObject().(client.Object)
		}
	}
	t.written = nil
	return cached
}

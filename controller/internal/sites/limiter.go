package sites

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A reconcile waits for its call, so a site that hangs keeps reconciles busy until their calls time out. These limits
// leave most of a controller's reconciles free for other sites, and half of a site's share for other namespaces.
const (
	// Concurrency is the MaxConcurrentReconciles of a controller that uses a Limiter.
	Concurrency       = 256
	callsPerQueue     = 16
	callsPerNamespace = 8
)

// Limiter bounds the calls that one controller has in flight, without ever blocking a reconcile. Add it to the
// controller with WatchesRawSource. The zero value is ready for use.
type Limiter struct {
	mu        sync.Mutex
	workqueue workqueue.TypedInterface[reconcile.Request]
	queues    map[string]*callQueue
}

// callQueue has the calls in flight that share a limit, and the objects that wait to make one.
type callQueue struct {
	total       int
	byNamespace map[string]int
	waiting     []types.NamespacedName
	// woken has the objects whose turn has come, and that have not asked again since.
	woken map[types.NamespacedName]bool
}

// Start is called by the controller before any reconcile.
func (l *Limiter) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	l.workqueue = queue
	return nil
}

// String names the source in logs.
func (l *Limiter) String() string { return "sites" }

func (l *Limiter) enqueue(object types.NamespacedName) {
	l.workqueue.Add(reconcile.Request{NamespacedName: object})
}

// TryAcquire takes a place in the queue of that name for one call, which the caller releases once the call has ended.
// If the queue is full it returns false, and the object is reconciled when its turn comes.
func (l *Limiter) TryAcquire(object types.NamespacedName, queue string) (release func(), ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queues == nil {
		l.queues = map[string]*callQueue{}
	}
	q := l.queues[queue]
	if q == nil {
		q = &callQueue{byNamespace: map[string]int{}, woken: map[types.NamespacedName]bool{}}
		l.queues[queue] = q
	}
	if q.total >= callsPerQueue || q.byNamespace[object.Namespace] >= callsPerNamespace {
		q.startWaiting(object)
		return nil, false
	}
	q.stopWaiting(object)
	q.total++
	q.byNamespace[object.Namespace]++
	return func() { l.release(object, queue) }, true
}

// StopWaiting gives up an object's place among those that wait for a queue, if it has one.
func (l *Limiter) StopWaiting(object types.NamespacedName, queue string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q := l.queues[queue]; q != nil {
		q.stopWaiting(object)
	}
}

func (l *Limiter) release(object types.NamespacedName, queue string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queues[queue]
	q.total--
	q.byNamespace[object.Namespace]--

	// An object may no longer need its call when its turn comes, and then passes the turn to nobody. So the last
	// call to end wakes all that are left.
	if q.total == 0 {
		for _, waiting := range q.waiting {
			l.enqueue(waiting)
		}
		delete(l.queues, queue)
		return
	}
	if len(q.waiting) == 0 {
		return
	}
	// The turn goes to the namespace with the fewest calls in flight, and within it to the longest wait.
	next := slices.MinFunc(q.waiting, func(a, b types.NamespacedName) int {
		return q.byNamespace[a.Namespace] - q.byNamespace[b.Namespace]
	})
	q.stopWaiting(next)
	q.woken[next] = true
	l.enqueue(next)
}

func (q *callQueue) startWaiting(object types.NamespacedName) {
	switch {
	// Another object has taken the room that was meant for this one, which is therefore next again.
	case q.woken[object]:
		delete(q.woken, object)
		q.waiting = slices.Insert(q.waiting, 0, object)
	case !slices.Contains(q.waiting, object):
		q.waiting = append(q.waiting, object)
	}
}

func (q *callQueue) stopWaiting(object types.NamespacedName) {
	delete(q.woken, object)
	q.waiting = slices.DeleteFunc(q.waiting, func(waiting types.NamespacedName) bool { return waiting == object })
}

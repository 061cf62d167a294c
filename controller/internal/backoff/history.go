package backoff

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// History has the last attempt at each action on each object. It is all that a reconciler keeps from one reconcile to
// the next, and losing it only makes an action run again. The zero value is ready for use.
//
// Attempts are kept with a fingerprint of their inputs, such as the object's UID and its request. Other inputs find
// no attempts, so a corrected spec is tried at once.
type History[Action comparable, Answer any] struct {
	mu      sync.Mutex
	objects map[types.NamespacedName]record[Action, Answer]
}

type record[Action comparable, Answer any] struct {
	inputs   string
	attempts map[Action]Attempt[Answer]
}

// GetOrReset returns an object's attempts with these inputs, and forgets those with others.
func (h *History[Action, Answer]) GetOrReset(object types.NamespacedName, inputs string) map[Action]Attempt[Answer] {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.objects[object].inputs != inputs {
		delete(h.objects, object)
	}
	return maps.Clone(h.objects[object].attempts)
}

// Record replaces the last attempt at an action. It sets the attempt's Since.
func (h *History[Action, Answer]) Record(object types.NamespacedName, inputs string, action Action, attempt Attempt[Answer]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.objects == nil {
		h.objects = map[types.NamespacedName]record[Action, Answer]{}
	}
	kept, found := h.objects[object]
	if !found || kept.inputs != inputs {
		kept = record[Action, Answer]{inputs: inputs, attempts: map[Action]Attempt[Answer]{}}
		h.objects[object] = kept
	}
	attempt.Since = attempt.Ended
	previous, repeated := kept.attempts[action]
	if repeated && previous.Succeeded() == attempt.Succeeded() {
		attempt.Since = previous.Since
	}
	kept.attempts[action] = attempt
}

// Forget drops the attempts of an object that is gone.
func (h *History[Action, Answer]) Forget(object types.NamespacedName) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.objects, object)
}

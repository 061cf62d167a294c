package sites

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func object(namespace string, i int) types.NamespacedName {
	return types.NamespacedName{Namespace: namespace, Name: fmt.Sprint(i)}
}

// start gives a limiter a work queue, and returns a function that empties it.
func start(t *testing.T, limiter *Limiter) (drain func() []types.NamespacedName) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	t.Cleanup(queue.ShutDown)
	require.NoError(t, limiter.Start(t.Context(), queue))
	return func() (enqueued []types.NamespacedName) {
		for queue.Len() > 0 {
			request, _ := queue.Get()
			queue.Done(request)
			enqueued = append(enqueued, request.NamespacedName)
		}
		return enqueued
	}
}

// flood has 100 objects of a namespace ask for a place, and returns the releases of those that get one.
func flood(limiter *Limiter, namespace, queue string) (releases []func()) {
	for i := range 100 {
		release, ok := limiter.TryAcquire(object(namespace, i), queue)
		if ok {
			releases = append(releases, release)
		}
	}
	return releases
}

func TestASiteThatHangsTakesOnlyItsShare(t *testing.T) {
	var limiter Limiter
	assert.Len(t, flood(&limiter, "a", "hung"), callsPerNamespace)
	assert.Len(t, flood(&limiter, "b", "hung"), callsPerQueue-callsPerNamespace)
	assert.Empty(t, flood(&limiter, "c", "hung"))
	assert.Len(t, flood(&limiter, "a", "other"), callsPerNamespace)
}

func TestTheTurnGoesToTheNamespaceWithTheFewestCalls(t *testing.T) {
	var limiter Limiter
	drain := start(t, &limiter)
	releases := flood(&limiter, "a", "site")
	flood(&limiter, "b", "site")
	_, ok := limiter.TryAcquire(object("c", 0), "site")
	require.False(t, ok)

	releases[0]()
	releases[1]()
	assert.Equal(t, []types.NamespacedName{object("c", 0), object("a", callsPerNamespace)}, drain())
}

func TestNoObjectWaitsForEverBehindOneThatSkipsItsTurn(t *testing.T) {
	var limiter Limiter
	drain := start(t, &limiter)
	for _, release := range flood(&limiter, "a", "site") {
		release()
	}
	assert.Len(t, drain(), 100-callsPerNamespace)
	assert.Empty(t, limiter.queues)
}

func TestAnObjectThatStopsWaitingGetsNoTurn(t *testing.T) {
	var limiter Limiter
	drain := start(t, &limiter)
	releases := flood(&limiter, "a", "site")
	limiter.StopWaiting(object("a", callsPerNamespace), "site")
	releases[0]()
	assert.Equal(t, []types.NamespacedName{object("a", callsPerNamespace+1)}, drain())
}

func TestAnObjectWhoseRoomIsTakenIsNextAgain(t *testing.T) {
	var limiter Limiter
	drain := start(t, &limiter)
	releases := flood(&limiter, "a", "site")
	next := object("a", callsPerNamespace)
	releases[0]()
	require.Equal(t, []types.NamespacedName{next}, drain())

	_, ok := limiter.TryAcquire(object("a", 1000), "site")
	require.True(t, ok, "a newcomer is quicker")
	_, ok = limiter.TryAcquire(next, "site")
	require.False(t, ok)
	releases[1]()
	assert.Equal(t, []types.NamespacedName{next}, drain())
}

package secrets

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// slowServer has no Secrets, and answers for the namespace "crowded" only once resume is closed.
type slowServer struct {
	client.Reader
	resume chan struct{}
}

func (s slowServer) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	if key.Namespace == "crowded" {
		<-s.resume
	}
	return apierrors.NewNotFound(corev1.Resource("secrets"), key.Name)
}

func TestMissingSecretsInOneNamespaceDelayNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := slowServer{resume: make(chan struct{})}
		r := &reconciler{env: objects.Env{APIReader: server, Clock: clock.RealClock{}}}
		options := objects.ControllerOptions()
		queue := workqueue.NewTypedRateLimitingQueue(options.RateLimiter)
		require.NoError(t, r.limiter.Start(t.Context(), queue))
		observe := func(key client.ObjectKey) observed { return observed{key: key, users: 1} }
		wasSearched := func(key client.ObjectKey) bool {
			return r.history.GetOrReset(key, observe(key).inputs())[search].Succeeded()
		}

		// There are more Secrets than the controller has reconciles.
		var crowded []client.ObjectKey
		for i := range options.MaxConcurrentReconciles + 1 {
			crowded = append(crowded, client.ObjectKey{Namespace: "crowded", Name: fmt.Sprint(i)})
			queue.Add(reconcile.Request{NamespacedName: crowded[i]})
		}
		other := client.ObjectKey{Namespace: "other", Name: "login"}
		queue.Add(reconcile.Request{NamespacedName: other})
		var reconciles sync.WaitGroup
		for range options.MaxConcurrentReconciles {
			reconciles.Go(func() {
				for request, stop := queue.Get(); !stop; request, stop = queue.Get() {
					_, err := r.apply(t.Context(), observe(request.NamespacedName), decision{action: search})
					assert.NoError(t, err)
					queue.Done(request)
				}
			})
		}

		synctest.Wait()
		assert.True(t, wasSearched(other))
		close(server.resume)
		synctest.Wait()
		for _, key := range crowded {
			assert.True(t, wasSearched(key), "%s gets its turn", key)
		}
		queue.ShutDown()
		reconciles.Wait()
	})
}

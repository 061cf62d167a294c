package secrets

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// observed is what the cache and the history say of one Secret.
type observed struct {
	now time.Time
	key client.ObjectKey
	// secret is nil if it does not exist, or does not have the cache's label yet.
	secret *corev1.Secret
	// users counts the objects that name the Secret. moves is true if clusterctl moves any of them.
	users      int
	moves      bool
	lastSearch backoff.Attempt[struct{}]
}

func (r *reconciler) observe(ctx context.Context, key client.ObjectKey) (observed, error) {
	secret, err := objects.Find[corev1.Secret](ctx, r.env.Client, key.Namespace, key.Name)
	if err != nil {
		return observed{}, err
	}
	o := observed{now: r.env.Clock.Now(), key: key, secret: secret}
	for kind, list := range objects.SecretUsers() {
		users := len(r.env.Lookup(ctx, list, key.Namespace, objects.BySecret, key.Name))
		o.users += users
		_, isImportSource := kind.(*infrav1.LatheImportSource)
		if users > 0 && !isImportSource {
			o.moves = true
		}
	}
	o.lastSearch = r.history.GetOrReset(key, o.inputs())[search]
	return o, nil
}

// inputs is the history's fingerprint. A new user, or a Secret that has just gone, starts the back-off afresh.
func (o observed) inputs() string {
	if o.secret != nil {
		return ""
	}
	return strconv.Itoa(o.users)
}

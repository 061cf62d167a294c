package secrets

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

const (
	usedAsCredentials = "credentials"
	moveLabel         = "clusterctl.cluster.x-k8s.io/move"
	// ourMove tells the label that this package set from a user's own. clusterctl reads only the key.
	ourMove = "lathe"
)

// searchBackoff spaces the searches for a missing Secret. No watch shows its creation, since it has no label yet.
var searchBackoff = backoff.Policy{Min: backoff.Short.Min, Max: 15 * time.Second}

type action string

const (
	// search asks the API server for a Secret that is not cached, and protects it if it is there.
	search  action = "Search"
	protect action = "Protect"
	release action = "Release"
)

// decision is an action to perform now, or else the time of the next reconcile, if any.
type decision struct {
	action    action
	requeueAt time.Time
}

func decide(o observed) decision {
	switch {
	case o.users == 0:
		if o.secret != nil && o.secret.Labels[objects.CacheLabel] == usedAsCredentials {
			return decision{action: release}
		}
	case o.secret == nil:
		due := searchBackoff.Next(o.lastSearch.Since, o.lastSearch.Ended)
		if due.After(o.now) {
			return decision{requeueAt: due}
		}
		return decision{action: search}
	case needsProtection(o.secret, o.moves):
		return decision{action: protect}
	}
	return decision{}
}

// needsProtection is true of a Secret that lacks the finalizer or a label, and can still be given them.
func needsProtection(secret *corev1.Secret, moves bool) bool {
	if !controllerutil.ContainsFinalizer(secret, infrav1.Finalizer) {
		// The API server refuses a new finalizer on a deleted object.
		return secret.DeletionTimestamp == nil
	}
	lacksMoveLabel := moves && !metav1.HasLabel(secret.ObjectMeta, moveLabel)
	return lacksMoveLabel || !metav1.HasLabel(secret.ObjectMeta, objects.CacheLabel)
}

// protected returns a copy with the finalizer and the labels. A label that is already there keeps its value.
func protected(secret *corev1.Secret, moves bool) *corev1.Secret {
	secret = secret.DeepCopy()
	controllerutil.AddFinalizer(secret, infrav1.Finalizer)
	if !metav1.HasLabel(secret.ObjectMeta, objects.CacheLabel) {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, objects.CacheLabel, usedAsCredentials)
	}
	if moves && !metav1.HasLabel(secret.ObjectMeta, moveLabel) {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, moveLabel, ourMove)
	}
	return secret
}

// released returns a copy without what protected added.
func released(secret *corev1.Secret) *corev1.Secret {
	secret = secret.DeepCopy()
	controllerutil.RemoveFinalizer(secret, infrav1.Finalizer)
	delete(secret.Labels, objects.CacheLabel)
	if secret.Labels[moveLabel] == ourMove {
		delete(secret.Labels, moveLabel)
	}
	return secret
}

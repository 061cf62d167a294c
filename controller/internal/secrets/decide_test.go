package secrets

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func secretWith(labels map[string]string, finalizers ...string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Labels: labels, Finalizers: finalizers}}
}

func deleted(secret *corev1.Secret) *corev1.Secret {
	secret.DeletionTimestamp = &metav1.Time{Time: now}
	return secret
}

func searched(firstAgo, lastAgo time.Duration) backoff.Attempt[struct{}] {
	return backoff.Attempt[struct{}]{Since: now.Add(-firstAgo), Ended: now.Add(-lastAgo)}
}

func TestDecide(t *testing.T) {
	cached := map[string]string{objects.CacheLabel: usedAsCredentials}
	moved := map[string]string{objects.CacheLabel: usedAsCredentials, moveLabel: ""}
	for _, test := range []struct {
		name     string
		observed observed
		want     decision
	}{
		{name: "absent and unused"},
		{name: "not cached", observed: observed{users: 1}, want: decision{action: search}},
		{name: "just found missing", observed: observed{users: 1, lastSearch: searched(0, 0)}, want: decision{requeueAt: now.Add(500 * time.Millisecond)}},
		{name: "missing for long", observed: observed{users: 1, lastSearch: searched(time.Hour, 0)}, want: decision{requeueAt: now.Add(15 * time.Second)}},
		{name: "the next search is due", observed: observed{users: 1, lastSearch: searched(time.Hour, 15*time.Second)}, want: decision{action: search}},
		{name: "no finalizer", observed: observed{users: 1, secret: secretWith(cached)}, want: decision{action: protect}},
		{name: "no move label", observed: observed{users: 1, moves: true, secret: secretWith(cached, infrav1.Finalizer)}, want: decision{action: protect}},
		{name: "protected", observed: observed{users: 1, moves: true, secret: secretWith(moved, infrav1.Finalizer)}},
		{name: "protected for an import source", observed: observed{users: 1, secret: secretWith(cached, infrav1.Finalizer)}},
		{name: "deleted while in use", observed: observed{users: 1, secret: deleted(secretWith(cached, infrav1.Finalizer))}},
		{name: "deleted before it was protected", observed: observed{users: 1, secret: deleted(secretWith(cached, "other"))}},
		{name: "no longer used", observed: observed{secret: secretWith(cached, infrav1.Finalizer)}, want: decision{action: release}},
		{name: "cached for another purpose", observed: observed{secret: secretWith(map[string]string{objects.CacheLabel: "other"})}},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.observed.now = now
			assert.Equal(t, test.want, decide(test.observed))
		})
	}
}

func TestReleaseRemovesOnlyWhatProtectAdded(t *testing.T) {
	plain := protected(secretWith(nil), true)
	assert.Equal(t, secretWith(map[string]string{objects.CacheLabel: "credentials", moveLabel: "lathe"}, infrav1.Finalizer), plain)
	assert.Empty(t, released(plain).Labels)
	assert.Empty(t, released(plain).Finalizers)

	users := secretWith(map[string]string{moveLabel: ""}, "other")
	assert.Equal(t, users, released(protected(users, true)))
}

package operator

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// renamed maps the first release's names for cluster roles and their bindings to the present ones. Neither clusterctl
// nor kubectl deletes the old objects in an upgrade, so the operator does.
var renamed = map[string]string{
	"lathe-controller":     "lathe-system-controller",
	"lathe-operator":       "lathe-system-operator",
	"lathe-operator-spare": "lathe-system-operator-spare",
}

var renamedKinds = []string{"ClusterRole", "ClusterRoleBinding"}

func isRenamed(kind, name string) bool {
	return slices.Contains(renamedKinds, kind) && renamed[name] != ""
}

// deleteRenamed deletes a cluster role or binding of the first release. It fails until both the new role and the new
// binding exist, so that no account loses its rights in an upgrade.
func (r repairer) deleteRenamed(ctx context.Context, kind, name string) error {
	old := metadataOf(rbacv1.SchemeGroupVersion.WithKind(kind))
	if err := r.live.Get(ctx, client.ObjectKey{Name: name}, old); err != nil {
		return client.IgnoreNotFound(err)
	}
	if !r.manifests.isFromOlderRelease(old) || old.DeletionTimestamp != nil {
		return nil
	}
	for _, newKind := range renamedKinds {
		replacement := metadataOf(rbacv1.SchemeGroupVersion.WithKind(newKind))
		if err := r.live.Get(ctx, client.ObjectKey{Name: renamed[name]}, replacement); err != nil {
			return fmt.Errorf("reading its replacement: %w", err)
		}
	}
	if err := r.client.Delete(ctx, old, client.Preconditions{UID: &old.UID}); err != nil {
		return client.IgnoreNotFound(err)
	}
	r.reportAction(ctx, normal("Removed", "%s %s has been deleted, since %s replaces it", kind, name, renamed[name]))
	return nil
}

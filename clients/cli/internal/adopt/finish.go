package adopt

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Finish removes the old provider's objects of an adopted cluster, which may have been deleted or moved away since.
func Finish(ctx context.Context, options Options) error {
	r := newRun(options)
	return r.withAdvice(r.finish(ctx), "Run the same command again to go on.")
}

func (r *run) finish(ctx context.Context) error {
	inv, err := r.readInventory(ctx)
	if apierrors.IsNotFound(err) {
		return r.finishWithoutCluster(ctx, err)
	}
	if err != nil {
		return err
	}
	if phaseOf(inv.cluster) != adopted {
		return r.refuse("Cluster %s is not adopted; first run %s to its end", r.Cluster, r.command("--apply"))
	}
	j, err := r.requireJournal(ctx)
	if err != nil {
		return err
	}
	f := &findings{}
	checkAllLathes(inv, f)
	if err := r.report(f); err != nil {
		return err
	}
	if err := r.takeOver(ctx, inv.cluster, adopted); err != nil {
		return err
	}

	var unused []*unstructured.Unstructured
	for _, object := range j.Old {
		isShared, err := r.hasOtherOwner(ctx, object)
		if err != nil {
			return err
		}
		if isShared || inv.isUsedByOthers(referenceTo(object)) {
			r.printf("%s stays, since another cluster or a class uses it", describe(object))
			continue
		}
		unused = append(unused, object)
	}
	if err := r.deleteOld(ctx, unused); err != nil {
		return err
	}
	if err := r.endIn(ctx, adopted); err != nil {
		return err
	}
	r.printf("Cluster %s no longer needs the old provider. --undo works for as long as that is installed, and the machines are the same.", r.Cluster)
	r.printWhatStays(j.Old[0])
	return nil
}

// hasOtherOwner reports whether a ClusterClass owns an old object, or another Cluster that is not Lathe's. Cluster API makes
// each an owner of the templates that it uses, which also shows a user that the inventory lacks, such as another kind of
// control plane.
func (r *run) hasOtherOwner(ctx context.Context, object *unstructured.Unstructured) (bool, error) {
	live, err := getLive(ctx, r, object)
	if err != nil {
		return false, ignoreAbsent(err)
	}
	for _, owner := range live.GetOwnerReferences() {
		if owner.Kind == clusterv1.ClusterClassKind {
			return true, nil
		}
		if owner.Kind != clusterv1.ClusterKind || owner.Name == r.Cluster {
			continue
		}
		var other clusterv1.Cluster
		err := r.Kubernetes.Get(ctx, r.key(owner.Name), &other)
		if ignoreAbsent(err) != nil {
			return false, err
		}
		if err == nil && !isLathes(other.Spec.InfrastructureRef) {
			return true, nil
		}
	}
	return false, nil
}

// finishWithoutCluster finds the fenced objects by their label, since the journal has gone with the Cluster.
func (r *run) finishWithoutCluster(ctx context.Context, notFound error) error {
	var left []*unstructured.Unstructured
	for _, p := range providers {
		for _, kind := range p.activeKinds() {
			found, err := r.listByKind(ctx, kind, client.MatchingLabels{replacedLabel: r.Cluster})
			if err != nil {
				return err
			}
			left = append(left, found...)
		}
	}
	if len(left) == 0 {
		return notFound
	}
	if err := r.deleteOld(ctx, left); err != nil {
		return err
	}
	r.printf("Cluster %s is gone, and so are now the old provider's objects.", r.Cluster)
	r.printWhatStays(left[0])
	return nil
}

// deleteOld deletes objects from the last to the first, and so each before its owner.
func (r *run) deleteOld(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, object := range slices.Backward(objects) {
		if err := r.deleteOldObject(ctx, object); err != nil {
			return err
		}
	}
	return awaitGone(ctx, r, objects)
}

// deleteOldObject orphans whatever else the object owns, so that the garbage collector deletes nothing with it.
func (r *run) deleteOldObject(ctx context.Context, object *unstructured.Unstructured) error {
	// An earlier run may have deleted it already.
	if _, err := getLive(ctx, r, object); err != nil {
		return ignoreAbsent(err)
	}
	r.printf("deleting %s", describe(object))
	if isTemplate(object) {
		always := func(*unstructured.Unstructured) error { return nil }
		return remove(ctx, r, object, "", metav1.DeletePropagationOrphan, always)
	}
	// Someone may have lifted the fence since the move.
	if err := update(ctx, r, object, r.fence); err != nil {
		return ignoreAbsent(err)
	}
	return remove(ctx, r, object, finalizerOf(object), metav1.DeletePropagationOrphan, checkFenced)
}

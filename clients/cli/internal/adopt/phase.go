package adopt

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// phaseAnnotation has the Cluster's phase. It changes in the same write as spec.paused, so the two always agree.
	phaseAnnotation = "lathe.cluster.x-k8s.io/adoption"
	// runAnnotation has the id of the one run that may write.
	runAnnotation = "lathe.cluster.x-k8s.io/adoption-run"
)

// phase is how far a cluster has moved. Its values are stored.
type phase string

const (
	notAdopted phase = ""
	// applying is the move to Lathe.
	applying phase = "Applying"
	// resuming follows it, until Lathe reports every machine ready. The health checks are still paused.
	resuming phase = "Resuming"
	adopted  phase = "Adopted"
	// checkingUndo is the pause in which --undo makes sure that the machines are the adopted ones. All is still Lathe's.
	checkingUndo phase = "CheckingUndo"
	// undoing is the move back.
	undoing phase = "Undoing"
	// returning follows it, until the old provider reports every machine ready.
	returning phase = "Returning"
)

func (p phase) isPaused() bool { return p == applying || p == checkingUndo || p == undoing }

func phaseOf(cluster *clusterv1.Cluster) phase { return phase(cluster.Annotations[phaseAnnotation]) }

func (r *run) getCluster(ctx context.Context) (*clusterv1.Cluster, error) {
	cluster := &clusterv1.Cluster{}
	if err := r.Kubernetes.Get(ctx, r.key(r.Cluster), cluster); err != nil {
		return nil, fmt.Errorf("namespace %s: %w", r.Namespace, err)
	}
	switch p := phaseOf(cluster); p {
	case notAdopted, applying, resuming, adopted, checkingUndo, undoing, returning:
		return cluster, nil
	default:
		return nil, r.refuse("the Cluster's annotation %s is %q, which this release does not know", phaseAnnotation, p)
	}
}

// takeOver makes this run the one that may write, and enters a phase. It fails if the Cluster is no longer as it was seen.
//
// The latest run always wins, so one that was killed leaves no lock to wait for. An earlier run that still lives stops
// before its next write.
func (r *run) takeOver(ctx context.Context, seen *clusterv1.Cluster, next phase) error {
	err := r.writePhase(ctx, next, r.id, func(live *clusterv1.Cluster) bool {
		return live.UID == seen.UID && phaseOf(live) == phaseOf(seen)
	})
	r.isOwner = err == nil
	return err
}

// enter moves the Cluster on to another phase.
func (r *run) enter(ctx context.Context, next phase) error {
	return r.writePhase(ctx, next, r.id, r.owns)
}

// endIn is like enter, for the run's last write.
func (r *run) endIn(ctx context.Context, last phase) error {
	return r.writePhase(ctx, last, "", r.owns)
}

func (r *run) writePhase(ctx context.Context, next phase, runID string, mayWrite func(*clusterv1.Cluster) bool) error {
	return retry.RetryOnConflict(conflictBackoff, func() error {
		cluster, err := r.getCluster(ctx)
		if err != nil {
			return err
		}
		if !mayWrite(cluster) {
			return ErrTakenOver
		}
		changed := cluster.DeepCopy()
		setOrRemoveAnnotation(changed, phaseAnnotation, string(next))
		setOrRemoveAnnotation(changed, runAnnotation, runID)
		// Between two phases that are not paused, a pause is the user's own.
		if next.isPaused() {
			changed.Spec.Paused = new(true)
		} else if phaseOf(cluster).isPaused() {
			changed.Spec.Paused = nil
		}
		return r.Kubernetes.Patch(ctx, changed, client.MergeFromWithOptions(cluster, client.MergeFromWithOptimisticLock{}))
	})
}

func (r *run) owns(cluster *clusterv1.Cluster) bool {
	return cluster.Annotations[runAnnotation] == r.id
}

// checkMayWrite comes before every write. It fails if another run has taken over, or someone has ended the pause.
func (r *run) checkMayWrite(ctx context.Context) error {
	if !r.isOwner {
		// Only --finish gets here, for a Cluster that no longer exists.
		return nil
	}
	cluster, err := r.getCluster(ctx)
	switch {
	case err != nil:
		return err
	case !r.owns(cluster):
		return ErrTakenOver
	case phaseOf(cluster).isPaused() && !isPaused(cluster):
		return fmt.Errorf("something has unpaused Cluster %s, as a GitOps tool would; suspend that at once", r.Cluster)
	}
	return nil
}

func isPaused(cluster *clusterv1.Cluster) bool {
	return cluster.Spec.Paused != nil && *cluster.Spec.Paused
}

// setOrRemoveAnnotation removes the annotation if the value is empty.
func setOrRemoveAnnotation(object metav1.Object, key, value string) {
	annotations := object.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	if value == "" {
		delete(annotations, key)
	}
	object.SetAnnotations(annotations)
}

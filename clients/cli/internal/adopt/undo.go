package adopt

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Undo gives a cluster back to its old provider, from wherever a run has stopped.
func Undo(ctx context.Context, options Options) error {
	r := newRun(options)
	return r.withAdvice(r.undo(ctx), "Run the same command again to go on.")
}

func (r *run) undo(ctx context.Context) error {
	cluster, err := r.getCluster(ctx)
	if err != nil {
		return err
	}
	switch phaseOf(cluster) {
	case notAdopted:
		r.printf("Cluster %s is not adopted, so there is nothing to undo.", r.Cluster)
		return nil
	case returning:
		err = r.takeOver(ctx, cluster, returning)
	case applying, undoing:
		err = r.undoPaused(ctx, cluster)
	case resuming, adopted, checkingUndo:
		err = r.undoAdopted(ctx, cluster)
	}
	if err != nil {
		return err
	}
	j, err := r.readJournal(ctx)
	if err != nil {
		return err
	}
	err = r.perform(ctx, j,
		step{"unpausing the cluster", r.unpauseMachines},
		step{"making sure that the Machines refer to the old provider's objects", r.referMachinesToOld},
		step{"waiting for Cluster API to find the machines ready", r.awaitMachines},
		step{"unpausing the health checks", r.unpauseHealthChecks},
		step{"deleting the journal", r.deleteJournal},
	)
	if err != nil {
		return err
	}
	if err := r.endIn(ctx, notAdopted); err != nil {
		return err
	}
	r.printf("Cluster %s is its old provider's again, and its machines are the same.", r.Cluster)
	return nil
}

// undoPaused is for a cluster that Lathe has not run yet, or that is already on its way back.
func (r *run) undoPaused(ctx context.Context, cluster *clusterv1.Cluster) error {
	if err := r.checkJournalIsKept(ctx, cluster); err != nil {
		return err
	}
	if err := r.takeOver(ctx, cluster, undoing); err != nil {
		return err
	}
	j, err := r.readJournal(ctx)
	if err != nil {
		return err
	}
	if j != nil {
		return r.moveBack(ctx, j)
	}
	// A move that has no journal has done nothing but pause.
	return r.enter(ctx, returning)
}

// undoAdopted checks twice that the machines are the adopted ones: before it pauses, and once nothing can change.
func (r *run) undoAdopted(ctx context.Context, cluster *clusterv1.Cluster) error {
	j, err := r.requireJournal(ctx)
	if err != nil {
		return err
	}
	if phaseOf(cluster) != checkingUndo {
		f, err := r.checkUndo(ctx, j)
		if err != nil {
			return err
		}
		if err := r.report(f); err != nil {
			return err
		}
	}
	if err := r.takeOver(ctx, cluster, checkingUndo); err != nil {
		return err
	}
	if err := r.perform(ctx, j, step{"pausing the cluster", r.pauseMachines}); err != nil {
		return err
	}
	f, err := r.checkUndo(ctx, j)
	if err != nil {
		return err
	}
	if len(f.obstacles) > 0 {
		if err := r.callOff(ctx, resuming, adopted); err != nil {
			return err
		}
		return r.report(f)
	}
	if err := r.enter(ctx, undoing); err != nil {
		return err
	}
	return r.moveBack(ctx, j)
}

// moveBack does all that happens while the Cluster is paused.
func (r *run) moveBack(ctx context.Context, j *journal) error {
	err := r.perform(ctx, j,
		step{"pausing the health checks", r.pauseHealthChecks},
		step{"fencing Lathe's objects", r.fenceLathe},
		step{"restoring the old provider's objects", r.restoreOld},
		step{"giving claims and Secrets back", r.returnDependents},
		step{"switching the references to the old provider's objects", r.referToOld},
		step{"waiting for Cluster API to see them", r.awaitPaused},
		step{"releasing the machines", r.releaseMachines},
		step{"checking the references", r.verifyAllOld},
		step{"deleting Lathe's objects", r.deleteLathe},
		step{"unfencing the old provider's objects", r.unfenceOld},
	)
	if err != nil {
		return err
	}
	return r.enter(ctx, returning)
}

// checkUndo finds all that keeps the old provider from taking the cluster back as it is.
func (r *run) checkUndo(ctx context.Context, j *journal) (*findings, error) {
	f := &findings{}
	inv, err := r.readInventory(ctx)
	if err != nil {
		return nil, err
	}
	if isPaused(inv.cluster) && !phaseOf(inv.cluster).isPaused() {
		f.refuse("%s: it is paused; unpause it, since the move back ends by doing so", describe(inv.cluster))
	}
	for _, object := range inv.referrers() {
		checkNotDeleting(object, f)
		ref := *referenceOf(object)
		if _, isMoved := j.toOld(ref); !isMoved && j.isNewAndLathes(ref) {
			f.refuse("%s: its %s %s is newer than the adoption, so the old provider has no counterpart of it", describe(object), ref.Kind, ref.Name)
		}
	}
	for _, object := range j.Old {
		kind := object.GroupVersionKind()
		_, err := r.Kubernetes.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		if meta.IsNoMatchError(err) {
			f.refuse("the management cluster no longer has %s in version %s; install the old provider again", kind.Kind, kind.Version)
		} else if err != nil {
			return nil, err
		}
	}
	r.rehearseUndo(ctx, inv, j, f)
	for _, m := range j.Machines {
		if err := r.checkCanGoBack(ctx, inv, j, m, f); err != nil {
			return nil, err
		}
	}
	return f, ctx.Err()
}

func (r *run) checkCanGoBack(ctx context.Context, inv *inventory, j *journal, m *adoptedMachine, f *findings) error {
	isThere := slices.ContainsFunc(inv.machines, func(live *clusterv1.Machine) bool {
		return live.Name == m.Machine && live.Spec.ProviderID == m.Object.Spec.ProviderID
	})
	if !isThere {
		f.refuse("Machine %s: it has been deleted since the adoption", m.Machine)
		return nil
	}
	binding, err := r.bindingOf(ctx, m)
	if err != nil {
		return err
	}
	// The old provider would rebuild a VM that has gone. This also shows that the caller has the right to release it.
	if _, err := r.callAdopt(ctx, j, m, binding, true); err != nil {
		f.refuse("Machine %s: %v", m.Machine, err)
	}
	return nil
}

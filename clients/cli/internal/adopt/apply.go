package adopt

import (
	"context"
	"errors"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Apply moves a cluster to Lathe, or goes on with a move that has stopped.
func Apply(ctx context.Context, options Options) error {
	r := newRun(options)
	return r.withAdvice(r.apply(ctx), "Run the same command again to go on, or with --undo to go back.")
}

func (r *run) apply(ctx context.Context) error {
	cluster, err := r.getCluster(ctx)
	if err != nil {
		return err
	}
	var j *journal
	switch phaseOf(cluster) {
	case adopted:
		return r.reportAdopted(ctx)
	case undoing, returning:
		return r.refuse("Cluster %s is being given back; first end that with %s", r.Cluster, r.command("--undo"))
	case notAdopted, applying:
		j, err = r.moveToLathe(ctx, cluster)
	case resuming, checkingUndo:
		j, err = r.requireJournal(ctx)
		if err == nil {
			err = r.takeOver(ctx, cluster, resuming)
		}
	}
	if err != nil {
		return err
	}
	err = r.perform(ctx, j,
		step{"unpausing the cluster", r.unpauseMachines},
		step{"waiting for Lathe to report on the cluster", r.awaitLathe},
		step{"making sure that the Machines refer to Lathe's objects", r.referMachinesToLathe},
		step{"waiting for Cluster API to find the machines ready", r.awaitMachines},
		step{"making sure that the old provider's objects are fenced", r.refenceOld},
		step{"checking the references", r.verifyAllLathes},
		step{"unpausing the health checks", r.unpauseHealthChecks},
	)
	if err != nil {
		return err
	}
	if err := r.endIn(ctx, adopted); err != nil {
		return err
	}
	r.printf("Cluster %s is Lathe's, and its machines are the same. To remove the old provider's objects: %s", r.Cluster, r.command("--finish"))
	r.printWhatStays(j.Old[0])
	return nil
}

// moveToLathe does all that happens while the Cluster is paused.
func (r *run) moveToLathe(ctx context.Context, cluster *clusterv1.Cluster) (*journal, error) {
	if err := r.checkMayApply(ctx, cluster); err != nil {
		return nil, err
	}
	if err := r.takeOver(ctx, cluster, applying); err != nil {
		return nil, err
	}
	if err := r.perform(ctx, nil, step{"pausing the cluster", r.pauseMachines}); err != nil {
		return nil, err
	}
	j, err := r.ensureJournal(ctx)
	if err != nil {
		return nil, err
	}
	err = r.perform(ctx, j,
		step{"pausing the health checks", r.pauseHealthChecks},
		step{"fencing the old provider's objects", r.fenceOld},
		step{"creating the LatheCluster and the templates", r.createClusterAndTemplates},
		step{"adopting the machines", r.adoptMachines},
		step{"taking over claims and Secrets", r.takeDependents},
		step{"switching the references to Lathe's objects", r.referToLathe},
		step{"waiting for Cluster API to see them", r.awaitPaused},
		step{"unpausing Lathe's objects", r.unfenceLathe},
		step{"checking the references", r.verifyAllLathes},
	)
	if err != nil {
		return nil, err
	}
	return j, r.enter(ctx, resuming)
}

// checkMayApply makes every check before a new move. One that has begun needs only its journal.
func (r *run) checkMayApply(ctx context.Context, cluster *clusterv1.Cluster) error {
	if phaseOf(cluster) == applying {
		return r.checkJournalIsKept(ctx, cluster)
	}
	_, f, err := r.plan(ctx)
	if err != nil {
		return err
	}
	return r.report(f)
}

// ensureJournal returns the stored journal, or writes one. That is planned anew under the pause, since the cluster may
// have changed until then. If something now stands in the way, the pause ends.
func (r *run) ensureJournal(ctx context.Context) (*journal, error) {
	j, err := r.readJournal(ctx)
	if err != nil {
		return nil, err
	}
	if j != nil {
		if r.Site != "" && r.Site != j.Cluster.Spec.Site.Name {
			return nil, errors.New("--site: the move has begun with another site; leave the flag out, or undo the move first")
		}
		return j, nil
	}
	j, f, err := r.plan(ctx)
	if err != nil {
		return nil, err
	}
	if len(f.obstacles) > 0 {
		if err := r.callOff(ctx, returning, notAdopted); err != nil {
			return nil, err
		}
		return nil, r.report(f)
	}
	return j, r.perform(ctx, j, step{"writing the journal", r.writeJournal})
}

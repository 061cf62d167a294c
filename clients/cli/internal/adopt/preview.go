package adopt

import (
	"cmp"
	"context"
	"fmt"
	"strings"
)

// Preview prints what Apply would do, and all that stands in its way. It changes nothing.
func Preview(ctx context.Context, options Options) error {
	r := newRun(options)
	cluster, err := r.getCluster(ctx)
	if err != nil {
		return err
	}
	switch p := phaseOf(cluster); p {
	case notAdopted:
	case adopted:
		return r.reportAdopted(ctx)
	case checkingUndo, undoing, returning:
		r.printf("Cluster %s is being given back (%s). To go on: %s", r.Cluster, p, r.command("--undo"))
		return nil
	default:
		r.printf("Cluster %s is being adopted (%s). --apply goes on, and --undo gives it back.", r.Cluster, p)
		return nil
	}

	j, f, err := r.plan(ctx)
	if err != nil {
		return err
	}
	if j != nil {
		r.printList("With --apply, this would pause Cluster "+r.Cluster+", and then", j.changes())
		r.printWhatStays(j.Old[0])
	}
	if err := r.report(f); err != nil {
		return err
	}
	r.printf("Nothing stands in the way, and nothing was changed. No machine would be replaced or restarted.")
	return nil
}

// reportAdopted says that there is nothing to do, unless something has put an old reference back.
func (r *run) reportAdopted(ctx context.Context) error {
	inv, err := r.readInventory(ctx)
	if err != nil {
		return err
	}
	f := &findings{}
	checkAllLathes(inv, f)
	if err := r.report(f); err != nil {
		return err
	}
	r.printf("Cluster %s is adopted. --finish removes what is left of the old provider's objects, and --undo gives it back.", r.Cluster)
	return nil
}

// changes describes the move for a person.
func (j *journal) changes() (lines []string) {
	for _, m := range j.Moves {
		lines = append(lines, fmt.Sprintf("replace %s %s with %s %s", m.Old.Kind, m.Old.Name, m.New.Kind, m.New.Name))
	}
	for _, m := range j.Machines {
		// A Machine that is still starting has no provider ID, and is listed as an obstacle.
		vm := cmp.Or(m.Object.Spec.ProviderID, "the VM")
		line := fmt.Sprintf("mark %s as Lathe's, for Machine %s", vm, m.Machine)
		if len(m.ownResources) > 0 {
			line += "; deleting that will also remove " + strings.Join(m.ownResources, ", ")
		}
		lines = append(lines, line)
	}
	for _, d := range j.Dependents {
		line := fmt.Sprintf("take %s %s from %s %s", d.Kind, d.Name, d.Old.Owner.Kind, d.Old.Owner.Name)
		if owner := d.New.Owner; owner != nil {
			line += fmt.Sprintf(", and give it to %s %s", owner.Kind, owner.Name)
		}
		lines = append(lines, line)
	}
	return append(lines, "unpause the Cluster, and leave the old objects paused until --finish")
}

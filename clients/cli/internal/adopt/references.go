package adopt

import (
	"context"
	"errors"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// toLathe returns what a reference to an old object becomes. Any other reference is returned as it is.
func (j *journal) toLathe(ref reference) (_ reference, isMoved bool) {
	for _, m := range j.Moves {
		if m.Old == ref {
			return m.New, true
		}
	}
	return ref, false
}

// toOld is the reverse of toLathe.
func (j *journal) toOld(ref reference) (_ reference, isMoved bool) {
	for _, m := range j.Moves {
		if m.New == ref {
			return m.Old, true
		}
	}
	return ref, false
}

func (r *run) referToLathe(ctx context.Context, j *journal) error {
	return r.switchReferences(ctx, j.toLathe)
}

func (r *run) referToOld(ctx context.Context, j *journal) error {
	return r.switchReferences(ctx, j.toOld)
}

// referMachinesToLathe switches the Machines again once the Cluster has resumed. A KubeadmControlPlane writes each of its
// Machines back as its cache has it, so a stale cache would restore the old reference.
func (r *run) referMachinesToLathe(ctx context.Context, j *journal) error {
	return r.switchMachines(ctx, j.toLathe)
}

// referMachinesToOld is the reverse of referMachinesToLathe. There is no journal if the move did nothing but pause.
func (r *run) referMachinesToOld(ctx context.Context, j *journal) error {
	if j == nil {
		return nil
	}
	return r.switchMachines(ctx, j.toOld)
}

func (r *run) switchMachines(ctx context.Context, translate func(reference) (reference, bool)) error {
	return r.updateMachines(ctx, func(machine *clusterv1.Machine) {
		machine.Spec.InfrastructureRef, _ = translate(machine.Spec.InfrastructureRef)
	})
}

// switchReferences goes by the live objects, so it also covers a MachineDeployment that is newer than the journal.
func (r *run) switchReferences(ctx context.Context, translate func(reference) (reference, bool)) error {
	inv, err := r.readInventory(ctx)
	if err != nil {
		return err
	}
	for _, object := range inv.referrers() {
		if err := r.switchReference(ctx, object, translate); ignoreAbsent(err) != nil {
			return err
		}
	}
	return nil
}

func (r *run) switchReference(ctx context.Context, object referrer, translate func(reference) (reference, bool)) error {
	if _, isMoved := translate(*referenceOf(object)); !isMoved {
		return nil
	}
	return update(ctx, r, object, func(live referrer) {
		ref := referenceOf(live)
		*ref, _ = translate(*ref)
	})
}

// checkAllLathes refuses each reference to another provider's object.
func checkAllLathes(inv *inventory, f *findings) {
	for _, object := range inv.referrers() {
		if ref := *referenceOf(object); !isLathes(ref) {
			f.refuse("%s: it refers to %s %s, and must refer to one of Lathe's objects", describe(object), ref.Kind, ref.Name)
		}
	}
}

// isNewAndLathes is true of a reference to one of Lathe's objects that the cluster did not have before the move.
func (j *journal) isNewAndLathes(ref reference) bool {
	return isLathes(ref) && !slices.Contains(j.AlreadyLathes, ref)
}

// verifyAllLathes and verifyAllOld come after the switch, in case someone has changed a reference meanwhile.
func (r *run) verifyAllLathes(ctx context.Context, _ *journal) error {
	return r.verify(ctx, checkAllLathes)
}

func (r *run) verifyAllOld(ctx context.Context, j *journal) error {
	return r.verify(ctx, func(inv *inventory, f *findings) {
		for _, object := range inv.referrers() {
			if ref := *referenceOf(object); j.isNewAndLathes(ref) {
				f.refuse("%s: it refers to %s %s, which the old provider has no counterpart of", describe(object), ref.Kind, ref.Name)
			}
		}
	})
}

func (r *run) verify(ctx context.Context, check func(*inventory, *findings)) error {
	inv, err := r.readInventory(ctx)
	if err != nil {
		return err
	}
	var f findings
	check(inv, &f)
	if len(f.obstacles) > 0 {
		return errors.New(strings.Join(f.obstacles, "; "))
	}
	return nil
}

package vsphere

import (
	"context"
	"slices"
	"time"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// vCenter refuses a second VM of a name only within one folder. So when lathe-servers race to create a name in
// different folders, every clone succeeds. The clones that are not the machine's own are its rivals.

const (
	rivalNoteReads = 10
	rivalNotePause = 100 * time.Millisecond
)

// runningClones returns the clones of a name that have not ended, oldest first.
func (d *datacenter) runningClones(name string) []task {
	return d.tasks.matching(func(t *task) bool { return runningClone(t) && t.name == name })
}

// rivalsAmong returns those of a name's running clones that Lathe started, and that machines does not account for.
func rivalsAmong(running []task, machines []backend.Machine) []task {
	return slices.DeleteFunc(running, func(clone task) bool {
		return clone.note == nil || slices.ContainsFunc(machines, func(m backend.Machine) bool {
			// vCenter shows a VM shortly before its clone ends.
			isItsVM := m.ID != "" && backend.SameBuild(m.Marks, clone.note.Marks)
			return isItsVM || m.Task == clone.ref.Value
		})
	})
}

// lostRaceAt returns zero once vCenter has forgotten the hint's clone.
func (d *datacenter) lostRaceAt(ctx context.Context, encodedHint string) (time.Time, error) {
	hint, err := parseLookupHint(encodedHint)
	if err != nil || hint.Task == "" {
		return time.Time{}, err
	}
	clones, err := d.readTasks(ctx, moref{Type: "Task", Value: hint.Task})
	if err != nil || len(clones) == 0 {
		return time.Time{}, err
	}
	switch clone := &clones[0]; {
	case runningClone(clone):
		return d.site.Clock.Now(), nil
	case cameSecond(clone):
		return clone.completed, nil
	default:
		return time.Time{}, nil
	}
}

// awaitRivalsNotes waits a moment for the note of the oldest of several running clones of a name. Its lathe-server
// logs the note just after starting the clone, and without it a loser cannot tell its caller whose the machine is.
func (d *datacenter) awaitRivalsNotes(ctx context.Context, name string) error {
	for reads := range rivalNoteReads {
		running := d.runningClones(name)
		if len(running) < 2 || running[0].note != nil {
			return nil
		}
		if reads > 0 {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(rivalNotePause):
			}
		}
		if err := d.readNotes(ctx, running); err != nil {
			return err
		}
	}
	return nil
}

package chaos

import (
	"context"
	"encoding/json"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// resource is a machine or a cluster, as an administrator sees it on its platform. Each method is safe to repeat after
// an error.
type resource interface {
	// id is the platform's own, as Lathe reports it.
	id() string
	describe(context.Context) (description, error)
}

// markedResource is one that carries Lathe's marks.
type markedResource interface {
	resource
	// marks returns all of Lathe's VMX keys, tags, or labels and annotations.
	marks(context.Context) (map[string]string, error)
	// setMarks replaces all that marks returns.
	setMarks(context.Context, map[string]string) error
}

// vm is a machine on its platform.
type vm interface {
	markedResource
	// copy starts a copy with the same marks. With asRestore it also keeps all else that the platform lets it keep.
	copy(ctx context.Context, name string, asRestore bool) (vm, error)
	// remove begins to delete the machine and its parts.
	remove(context.Context) error
}

// movableVM is one that stays the same machine under another name and in another folder or compartment.
type movableVM interface {
	renameAndMove(name string) error
}

var (
	_ movableVM = ociResource{}
	_ movableVM = vsphereVM{}
)

// description is all that a platform holds of a resource. It is the zero value for one that has gone.
type description struct {
	// Parts has the resource and what belongs to it, each as indented JSON.
	Parts map[string]string
	// Running is true of a machine that is on, and of a cluster.
	Running bool
	// Boot changes whenever a machine is stopped or started.
	Boot string
	// Data is the bootstrap data that the machine's guest can read.
	Data string
}

func (d description) exists() bool { return len(d.Parts) > 0 }

func (d *description) addPart(name string, value any) error {
	text, err := json.MarshalIndent(value, "", " ")
	if d.Parts == nil {
		d.Parts = map[string]string{}
	}
	d.Parts[name] = string(text)
	return err
}

// administer repeats an administrator's action until it succeeds. It reports false if the run is over.
func (r *run) administer(what string, action func(context.Context) error) bool {
	return r.until(what, func(ctx context.Context) string {
		err := action(ctx)
		return wait.Unless(err == nil, err)
	})
}

// describe returns the zero description if the run is over.
func (r *run) describe(subject resource) (now description, ok bool) {
	ok = r.administer("reading "+subject.id(), func(ctx context.Context) (err error) {
		now, err = subject.describe(ctx)
		return err
	})
	return now, ok
}

// removeVM returns once nothing is left of a machine.
func (r *run) removeVM(subject vm) bool {
	if !r.administer("removing "+subject.id(), subject.remove) {
		return false
	}
	return r.until("the removal of "+subject.id(), func(ctx context.Context) string {
		now, err := subject.describe(ctx)
		return wait.Unless(err == nil && !now.exists(), err)
	})
}

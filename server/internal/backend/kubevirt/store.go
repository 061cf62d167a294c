package kubevirt

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// receiver is a store without its type parameters, so that stores of different kinds can be handled alike.
type receiver interface {
	cache.ReflectorStore
	cutDown(*unstructured.Unstructured) runtime.Object
}

// kept is an object reduced to what a store needs.
type kept[P any] struct {
	// The embedded interface is always nil. It only lets a kept be an item of a Kubernetes list.
	runtime.Object
	machine, name string
	// typed is nil if the object cannot be read.
	typed P
}

// store holds the objects of one kind for a reflector, and reports each change to the watch's sink.
type store[T any, P object[T]] struct {
	watch     *watch
	listed    bool
	byMachine map[string]map[string]P
}

func newStore[T any, P object[T]](w *watch) *store[T, P] {
	return &store[T, P]{watch: w, byMachine: map[string]map[string]P{}}
}

func (s *store[T, P]) cutDown(raw *unstructured.Unstructured) runtime.Object {
	typed, err := convert[T, P](raw)
	if err != nil {
		s.watch.log.Warn("passed over an object", "error", err)
	}
	return &kept[P]{machine: raw.GetLabels()[machineLabel], name: raw.GetName(), typed: typed}
}

// put stores an object, or removes it if present is false. It returns the name of the object's machine.
func (s *store[T, P]) put(item any, present bool) string {
	if raw, whole := item.(*unstructured.Unstructured); whole {
		item = s.cutDown(raw)
	}
	one := item.(*kept[P])
	delete(s.byMachine[one.machine], one.name)
	if present && one.typed != nil {
		if s.byMachine[one.machine] == nil {
			s.byMachine[one.machine] = map[string]P{}
		}
		s.byMachine[one.machine][one.name] = one.typed
	}
	if len(s.byMachine[one.machine]) == 0 {
		delete(s.byMachine, one.machine)
	}
	return one.machine
}

func (s *store[T, P]) change(item any, present bool) error {
	w := s.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	machine := s.put(item, present)
	if w.unlisted == 0 {
		w.sink.Update(machine, w.describe(machine))
	}
	return nil
}

func (s *store[T, P]) Add(item any) error    { return s.change(item, true) }
func (s *store[T, P]) Update(item any) error { return s.change(item, true) }
func (s *store[T, P]) Delete(item any) error { return s.change(item, false) }
func (*store[T, P]) Resync() error           { return nil }

func (s *store[T, P]) Replace(items []any, _ string) error {
	w := s.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(s.byMachine)
	for _, item := range items {
		s.put(item, true)
	}
	if !s.listed {
		s.listed = true
		w.unlisted--
	}
	if w.unlisted == 0 {
		all := map[string][]backend.Machine{}
		for name := range w.vms.byMachine {
			if machines := w.describe(name); machines != nil {
				all[name] = machines
			}
		}
		w.sink.Snapshot(all)
	}
	return nil
}

package kubevirt

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// watch is what the informers have told about one namespace.
type watch struct {
	sink backend.Sink
	log  *slog.Logger

	mu sync.Mutex
	// unlisted counts the informers that have yet to give their first list.
	unlisted  int
	vms       *store[virtualMachine, *virtualMachine]
	instances *store[instance, *instance]
	disks     *store[dataVolume, *dataVolume]
}

func (s *site) Watch(ctx context.Context, scope string, sink backend.Sink) error {
	// The address may lead elsewhere when the watch next opens.
	defer s.place.Store(nil)
	w := &watch{sink: sink, log: s.Log}
	w.vms, w.instances, w.disks = newStore[virtualMachine](w), newStore[instance](w), newStore[dataVolume](w)
	stores := map[resource]cache.ReflectorStore{vms: w.vms, instances: w.instances}
	_, err := s.headers.Resource(dataVolumes).Namespace(scope).List(ctx, metav1.ListOptions{LabelSelector: machineLabel, Limit: 1})
	if err == nil {
		stores[dataVolumes] = w.disks
	} else if !lacksDataVolumes(err) {
		return classify(err)
	}
	w.unlisted = len(stores)

	var informers sync.WaitGroup
	defer informers.Wait()
	ctx, fail := context.WithCancelCause(logr.NewContext(ctx, logr.Discard()))
	defer fail(nil)
	for kind, into := range stores {
		source := cache.ToListWatcherWithWatchListSemantics(s.listWatch(kind, scope, fail), listFirst{})
		informers.Go(func() {
			cache.NewReflectorWithOptions(source, &unstructured.Unstructured{}, into, cache.ReflectorOptions{}).RunWithContext(ctx)
		})
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

// listFirst keeps informers from trying a streamed list, whose refusal by an older cluster would look like a failure.
type listFirst struct{}

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

// listWatch tells of each failure, which an informer would retry in silence while its cache went stale.
func (s *site) listWatch(kind resource, scope string, fail func(error)) *cache.ListWatch {
	objects := s.objects.Resource(kind).Namespace(scope)
	noted := func(err error) error {
		if err != nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			fail(classify(err))
		}
		return err
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// An API server's cache could be older than what this worker has already reported.
			options.LabelSelector, options.ResourceVersion = machineLabel, ""
			list, err := objects.List(ctx, options)
			return list, noted(err)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			options.LabelSelector = machineLabel
			events, err := objects.Watch(ctx, options)
			return events, noted(err)
		},
	}
}

// describe reports on one name. w.mu is held.
func (w *watch) describe(name string) []backend.Machine {
	vm := w.vms.byMachine[name][name]
	if vm == nil {
		return nil
	}
	if _, ours := marksOf(vm); !ours {
		return nil
	}
	return []backend.Machine{parts{vm, w.instances.byMachine[name][name], slices.Collect(maps.Values(w.disks.byMachine[name]))}.report()}
}

// store takes one informer's objects, and passes each change on.
type store[T any, P object[T]] struct {
	watch     *watch
	listed    bool
	byMachine map[string]map[string]P
}

func newStore[T any, P object[T]](w *watch) *store[T, P] {
	return &store[T, P]{watch: w, byMachine: map[string]map[string]P{}}
}

// put returns the name of the object's machine.
func (s *store[T, P]) put(item any, present bool) string {
	raw := item.(*unstructured.Unstructured)
	machine := raw.GetLabels()[machineLabel]
	delete(s.byMachine[machine], raw.GetName())
	if typed, err := convert[T, P](raw); err != nil {
		s.watch.log.Warn("passed over an object", "error", err)
	} else if present {
		if s.byMachine[machine] == nil {
			s.byMachine[machine] = map[string]P{}
		}
		s.byMachine[machine][raw.GetName()] = typed
	}
	if len(s.byMachine[machine]) == 0 {
		delete(s.byMachine, machine)
	}
	return machine
}

func (s *store[T, P]) change(item any, present bool) error {
	w := s.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if machine := s.put(item, present); w.unlisted == 0 {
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

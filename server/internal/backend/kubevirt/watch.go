package kubevirt

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// watch holds the objects that the informers have reported for one namespace.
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
	// Forget the cluster's identity when the watch ends: the address may lead to another cluster when it next opens.
	defer s.platformID.Store(nil)
	w := &watch{sink: sink, log: s.Log}
	w.vms = newStore[virtualMachine](w)
	w.instances = newStore[instance](w)
	w.disks = newStore[dataVolume](w)
	stores := map[resource]receiver{vms: w.vms, instances: w.instances}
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
		source := cache.ToListWatcherWithWatchListSemantics(s.listWatch(kind, scope, into, fail), listFirst{})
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

// listWatch returns a ListWatch that calls fail on every error but an expired resourceVersion. An informer would
// otherwise retry silently while its cache went stale.
func (s *site) listWatch(kind resource, scope string, into receiver, fail func(error)) *cache.ListWatch {
	objects := s.objects.Resource(kind).Namespace(scope)
	noted := func(err error) error {
		if err != nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			fail(classify(err))
		}
		return err
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// An empty resourceVersion asks for a consistent read. The API server's cache could be older than what this
			// worker has already reported.
			options.LabelSelector = machineLabel
			options.ResourceVersion = ""
			list, err := objects.List(ctx, options)
			if err != nil {
				return nil, noted(err)
			}
			// An informer keeps every page in memory until it has the last, so reduce the objects of each page as it
			// arrives.
			page := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: list.GetResourceVersion(), Continue: list.GetContinue()}}
			for i := range list.Items {
				page.Items = append(page.Items, into.cutDown(&list.Items[i]))
			}
			return page, nil
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			options.LabelSelector = machineLabel
			events, err := objects.Watch(ctx, options)
			return events, noted(err)
		},
	}
}

// describe returns the reports on a name and its copies, or nil if Lathe has no VM of that name. w.mu is held.
func (w *watch) describe(name string) []backend.Machine {
	vm := w.vms.byMachine[name][name]
	if vm == nil {
		return nil
	}
	if _, ours := marksOf(vm); !ours {
		return nil
	}
	known := parts{vm: vm, instance: w.instances.byMachine[name][name], disks: slices.Collect(maps.Values(w.disks.byMachine[name]))}
	machines := []backend.Machine{known.report()}
	for _, other := range slices.Sorted(maps.Keys(w.vms.byMachine[name])) {
		if other != name {
			machines = append(machines, asCopy(w.vms.byMachine[name][other], name)...)
		}
	}
	return machines
}

// Package peers stands in for the controllers of cluster-api-provider-vsphere (CAPV), -kubevirt (CAPK) and -oci (CAPOCI),
// so that tests have live clusters to adopt.
//
// A stand-in builds and destroys whatever its original would, so a wrong adoption costs a machine here too. Comments
// name the place in the original's source that has each rule. The stand-ins have no webhooks and read no cache.
package peers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

// The pauses between two rounds: the short one follows a round that changed something or had to wait.
const (
	busyInterval = 200 * time.Millisecond
	idleInterval = time.Second
)

// Options say where a stand-in works. It needs only its own platform's simulator.
type Options struct {
	Management *capi.Management
	// Namespace is the only one whose objects are reconciled.
	Namespace string
	VCenter   *vcenter.VCenter
	KubeVirt  *kubevirt.Cluster
	OCI       *oci.Cloud
}

// Provider is a running stand-in.
type Provider struct {
	options     Options
	backend     string
	client      client.Client
	reconcilers []reconciler
	stop        func()

	// mu is held for a whole round.
	mu       sync.Mutex
	changes  []string
	problems error
}

// reconciler looks after the objects of one kind.
type reconciler struct {
	kind      schema.GroupVersionKind
	reconcile func(*scope) error
}

// errWaiting ends a reconcile that has to wait for something else. It is not reported as a problem.
var errWaiting = errors.New("waiting")

// Start installs the CRDs of the provider for a backend, which is "vsphere", "kubevirt" or "oci", and runs its
// controllers until Stop.
func Start(backend string, options Options) (*Provider, error) {
	if err := Install(options.Management, backend); err != nil {
		return nil, err
	}
	return run(backend, options, definitions[backend].reconcilers), nil
}

func run(backend string, options Options, reconcilers []reconciler) *Provider {
	p := &Provider{
		options: options, backend: backend, reconcilers: reconcilers,
		client: client.NewNamespacedClient(options.Management.Client, options.Namespace),
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			interval := idleInterval
			if busy := p.round(ctx); busy {
				interval = busyInterval
			}
			select {
			case <-ctx.Done():
			case <-time.After(interval):
			}
		}
	})
	p.stop = func() {
		cancel()
		running.Wait()
	}
	return p
}

// Stop ends the controllers, and leaves the CRDs and all objects. It can be repeated.
func (p *Provider) Stop() { p.stop() }

// Sync reconciles every object once, now. With it a test need not wait to see what the provider makes of a state.
func (p *Provider) Sync(ctx context.Context) { p.round(ctx) }

// Changes returns all that the provider has built, started or destroyed, in order, such as "created VM prod-abcde".
func (p *Provider) Changes() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.changes)
}

// Problems returns the errors of the latest round, which a real provider would log.
func (p *Provider) Problems() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.problems
}

func (p *Provider) round(ctx context.Context) (busy bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.problems = nil
	for _, r := range p.reconcilers {
		objects, err := p.list(ctx, r.kind)
		p.problems = errors.Join(p.problems, err)
		for _, object := range objects {
			s := &scope{Provider: p, ctx: ctx, object: object.DeepCopy()}
			err := r.reconcile(s)
			if errors.Is(err, errWaiting) {
				busy = true
				err = nil
			}
			// All three providers save their object after a failed reconcile too.
			changed, saveErr := s.save(&object)
			busy = busy || changed
			if err := errors.Join(err, saveErr); err != nil {
				p.problems = errors.Join(p.problems, fmt.Errorf("%s %s: %w", r.kind.Kind, object.GetName(), err))
			}
		}
	}
	return busy
}

func (p *Provider) list(ctx context.Context, kind schema.GroupVersionKind, options ...client.ListOption) ([]unstructured.Unstructured, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := p.client.List(ctx, &list, options...)
	return list.Items, err
}

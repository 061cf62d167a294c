package oci

import (
	"context"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/coalesce"
)

// site implements backend.Backend. It delegates each call to the compartment that is the call's scope.
type site struct {
	*client
	settings
	compartments sync.Map
}

// compartment is one scope, with what this worker has cached about it. OCI, and not this cache, is the source of truth.
type compartment struct {
	*site
	id       string
	listings *coalesce.Shared[map[string][]*instance]
	surveys  *coalesce.Shared[struct{}]
	captures *coalesce.Shared[[]core.ConsoleHistory]
	names    names
	failures failureCache
	// wake cuts the watch's wait short.
	wake chan struct{}

	memoryMu sync.Mutex
	// machines is keyed by machine name, and known by instance OCID.
	machines map[string]*machineMemory
	known    map[string]*instanceMemory
	// listedAt is when the latest list of all instances began.
	listedAt time.Time
}

func open(config settings, env backend.Env) backend.Backend {
	return &site{client: newClient(config, env), settings: config}
}

func (s *site) compartment(id string) *compartment {
	c, ok := s.compartments.Load(id)
	if !ok {
		c, _ = s.compartments.LoadOrStore(id, &compartment{
			site: s, id: id, listings: coalesce.NewShared[map[string][]*instance](), surveys: coalesce.NewShared[struct{}](),
			captures: coalesce.NewShared[[]core.ConsoleHistory](),
			wake:     make(chan struct{}, 1), machines: map[string]*machineMemory{}, known: map[string]*instanceMemory{},
		})
	}
	return c.(*compartment)
}

// Locate needs only the region, because a handle also has the compartment, whose OCID is unique everywhere.
func (s *site) Locate(context.Context) (backend.PlatformID, error) {
	return backend.PlatformID{Identity: s.region}, nil
}

func (s *site) Find(ctx context.Context, key backend.Key, lookupHint string) (backend.FindResult, error) {
	return s.compartment(key.Scope).find(ctx, key.Name, lookupHint)
}

func (s *site) LooksFree(key backend.Key) bool { return s.compartment(key.Scope).looksFree(key.Name) }

func (s *site) Create(ctx context.Context, req backend.CreateRequest) (backend.Machine, error) {
	return s.compartment(req.Scope).create(ctx, req)
}

func (s *site) Adopt(ctx context.Context, req backend.AdoptRequest) (backend.Adoption, error) {
	return s.compartment(req.Scope).adopt(ctx, req)
}

func (s *site) Sweep(ctx context.Context, key backend.Key, owner backend.Owner, lookupHint string) (string, error) {
	return s.compartment(key.Scope).sweep(ctx, key, owner, lookupHint)
}

func (s *site) Watch(ctx context.Context, scope string, sink backend.Sink) error {
	return s.compartment(scope).watch(ctx, sink)
}

func (s *site) Close(context.Context) { s.transport.CloseIdleConnections() }

// listInstances returns the compartment's machines by name, oldest first, from a list that began after the call. It
// lists every instance, because a display name can be changed and the list cannot be filtered by tag. Concurrent
// callers share one list.
func (c *compartment) listInstances(ctx context.Context) (map[string][]*instance, error) {
	return c.listings.FreshAfterWait(ctx, func(begin func()) (map[string][]*instance, error) { return c.readInstances(ctx, begin) })
}

// readInstances calls begin before each request.
func (c *compartment) readInstances(ctx context.Context, begin func()) (map[string][]*instance, error) {
	began := c.Clock.Now()
	all, err := list[core.Instance](ctx, c.client, announced(begin, c.compute.ListInstances), core.ListInstancesRequest{CompartmentId: &c.id})
	if err != nil {
		return nil, err
	}
	byName := map[string][]*instance{}
	seen := map[string]bool{}
	for _, raw := range all {
		// Pages shift while instances are launched, so one can come twice.
		if i := readInstance(raw, c.id); i != nil && !seen[i.id] {
			byName[i.marks.Name] = append(byName[i.marks.Name], i)
			seen[i.id] = true
		}
	}
	for _, instances := range byName {
		sortByAge(instances)
		// Oldest first: a concurrent Find that saw only a copy would take it for the machine.
		for _, i := range instances {
			c.remember(i, began)
		}
	}
	c.noteListed(began)
	return byName, nil
}

// getInstance returns nil if OCI answers NotAuthorizedOrNotFound, or if the instance is a machine of another
// compartment. One that has nothing of Lathe's is taken to have been released.
func (c *compartment) getInstance(ctx context.Context, id string) (*instance, error) {
	began := c.Clock.Now()
	response, err := call(ctx, c.client, c.compute.GetInstance, core.GetInstanceRequest{InstanceId: &id})
	if isUnseen(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if hasNothingOfLathe(response.Instance) {
		return &instance{id: id, state: response.LifecycleState, lostMarks: true, damaged: true, released: true}, nil
	}
	return c.learn(response.Instance, response.Etag, began), nil
}

package vsphere

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/coalesce"
)

// site implements backend.Backend. It logs in to vCenter, finds the configured datacenter, and delegates to it.
type site struct {
	settings
	backend.Env
	transport *http.Transport

	account *account
	session atomic.Pointer[session]
	// Calls that need a login at the same time share one attempt, and its error.
	connects       *coalesce.Shared[*session]
	restConnects   *coalesce.Shared[*restLogin]
	passwordChecks *coalesce.Shared[struct{}]
	// ownLogin is the last login that this site made with its own password. It needs no lock, because
	// connects runs one attempt at a time.
	ownLogin *soapLogin
	// The login backoffs apply to this site's password, so they are not in the account, which sites share.
	refusal, restRefusal refusal
}

// datacenter is a site's main datacenter, with everything cached about it and about the site's other datacenters. It
// outlives a session, but is replaced when a login reaches a different vCenter or datacenter, where the cached object
// IDs mean nothing.
type datacenter struct {
	site     *site
	identity string
	content  types.ServiceContent
	ref      moref
	// all has the main datacenter, and then the site's others.
	all []siteDatacenter

	tasks     *taskLog
	scans     *coalesce.Shared[scan]
	vmLists   *coalesce.Shared[[]vmSummary]
	inventory atomic.Pointer[inventory]
	// surveys and resurveys coalesce concurrent inventory reads. They are separate because a survey may return the
	// cached inventory, and a resurvey must read a fresh one.
	surveys, resurveys *coalesce.Shared[*inventory]
	lastSeen           lastSeen
	watch              atomic.Pointer[watch]
	moduleUpdates      moduleUpdates

	candidateLists *coalesce.Shared[[]vmSummary]
	// These say when Delete cuts the power of a VM that it cannot write to, and when it unregisters an orphaned VM.
	shutdownDeadlines, orphanDeadlines deadlines
}

func open(config settings, env backend.Env) backend.Backend {
	return &site{
		settings:       config,
		Env:            env,
		transport:      newTransport(config),
		account:        newAccount(),
		connects:       coalesce.NewShared[*session](),
		restConnects:   coalesce.NewShared[*restLogin](),
		passwordChecks: coalesce.NewShared[struct{}](),
	}
}

func (s *site) Locate(ctx context.Context) (backend.PlatformID, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return backend.PlatformID{}, err
	}
	return backend.PlatformID{Identity: current.datacenter.identity}, nil
}

func (s *site) Find(ctx context.Context, key backend.Key, lookupHint string) (backend.FindResult, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return backend.FindResult{}, err
	}
	return current.datacenter.find(ctx, key.Name, lookupHint)
}

func (s *site) FindRace(ctx context.Context, key backend.Key) (backend.FindResult, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return backend.FindResult{}, err
	}
	return current.datacenter.findRace(ctx, key.Name)
}

func (s *site) LostRaceAt(ctx context.Context, encodedHint string) (time.Time, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return time.Time{}, err
	}
	return current.datacenter.lostRaceAt(ctx, encodedHint)
}

func (s *site) Create(ctx context.Context, req backend.CreateRequest) (backend.Machine, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return backend.Machine{}, err
	}
	return current.datacenter.create(ctx, req)
}

func (s *site) Adopt(ctx context.Context, req backend.AdoptRequest) (backend.Adoption, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return backend.Adoption{}, err
	}
	return current.datacenter.adopt(ctx, req)
}

// Sweep has nothing to do: all that Lathe makes is part of the VM, and vCenter takes a VM out of its rules.
func (*site) Sweep(context.Context, backend.Key, backend.Owner, string) (string, error) {
	return "", nil
}

func (s *site) Watch(ctx context.Context, _ string, sink backend.Sink) error {
	current, err := s.connect(ctx)
	if err != nil {
		return err
	}
	return current.datacenter.runWatch(ctx, sink)
}

func (s *site) Machines(ctx context.Context, _ string, owner backend.Owner) ([]string, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	return current.datacenter.machinesOf(ctx, owner)
}

func (s *site) FindCluster(ctx context.Context, key backend.Key) (backend.FoundCluster, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	known, err := current.datacenter.currentInventory(ctx, true)
	return foundCluster{current.datacenter, known, key.Name}, err
}

func (s *site) Validate(ctx context.Context, v *backend.Validation) error {
	current, err := s.connect(ctx)
	if err != nil {
		return err
	}
	return current.datacenter.validate(ctx, v)
}

func (s *site) Inventory(ctx context.Context, req backend.InventoryRequest) (backend.Inventory, error) {
	current, err := s.connect(ctx)
	if err != nil {
		return backend.Inventory{}, err
	}
	return current.datacenter.list(ctx, req)
}

func (s *site) Close(ctx context.Context) {
	s.leaveAccount(ctx)
	s.transport.CloseIdleConnections()
}

// RoundTrip sends a request to vCenter's main API in the current session.
func (d *datacenter) RoundTrip(ctx context.Context, request, response soap.HasFault) error {
	return d.send(ctx, func(s *session) soap.RoundTripper { return s.vim }, request, response)
}

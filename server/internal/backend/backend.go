// Package backend is the contract between the worker and a platform. Validation, ownership, per-machine
// serialisation, limits, the watch cache and error details are all above it, written once.
//
// A backend keeps no state that it cannot rebuild from its platform, and may be killed between any two
// calls. Its errors are *fault.Error wherever it knows the cause, and never hold a secret.
package backend

import (
	"context"
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Backend is one connection to one site. It is safe for concurrent use.
type Backend interface {
	// Locate identifies the platform that the site points to. It is called before every other call, so once connected
	// it must answer from memory.
	Locate(ctx context.Context) (PlatformID, error)

	// Find asks the platform, never a cache, for every machine that Lathe made, is making or has adopted under key. It
	// changes nothing. lookupHint is Machine.LookupHint from an earlier report, or empty; it comes from the caller, so
	// it says where to look and proves nothing. If there is no machine, only one that has lost its marks or become
	// a template, Find fails with MARKS_REMOVED or MARKED_AS_TEMPLATE.
	Find(ctx context.Context, key Key, lookupHint string) (FindResult, error)

	// Create starts building a machine that Find did not find, and returns once the platform has accepted the work. The
	// platform call that creates the machine also writes its Marks. If another worker creates it at the same time, only
	// one machine results, and Create may report the one that the other worker made. A backend that cannot
	// promise that is a RaceFinder.
	Create(ctx context.Context, req CreateRequest) (Machine, error)

	// Adopt marks a running machine that someone else made, or that was released, and changes nothing else. The machine
	// is then in PhaseConfirmed, keeps its bootstrap data, and is found by Find without a hint, by Watch and by Machines.
	//
	// Adopt is called again for a machine that it has marked, and then writes only what a killed call has left out. It
	// passes any marks that the machine has to req.CheckMarks. The write of the marks fails if the machine has changed since
	// it was read, so that of two racing calls one wins. Adopt fails with MACHINE_NOT_FOUND if the scope has no machine
	// with the provider ID, with NAME_TAKEN if Find would not lead to it under the name, and with ADOPT_REFUSED if Lathe
	// could not manage or delete it properly.
	Adopt(ctx context.Context, req AdoptRequest) (Adoption, error)

	// Sweep removes the resources that an owner's machine has left behind. It is called once Find has found no
	// machine of that owner. It returns a description of what is still there, or "" if nothing is.
	Sweep(ctx context.Context, key Key, owner Owner, lookupHint string) (string, error)

	// Watch reports a scope's machines to sink until ctx ends or the watch fails: first a snapshot, then
	// changes. It is called again after a failure. It changes nothing, and its cost at rest does not grow
	// with the number of machines.
	Watch(ctx context.Context, scope string, sink Sink) error

	// Machines asks the platform, never a cache, for the names of an owner's machines. It changes nothing.
	Machines(ctx context.Context, scope string, owner Owner) ([]string, error)

	// FindCluster asks the platform, never a cache, for all that Lathe made for a cluster. It changes nothing.
	FindCluster(ctx context.Context, key Key) (FoundCluster, error)

	// Validate adds every finding, and each group's capacity. It changes nothing. An error means that the
	// platform could not be asked.
	Validate(ctx context.Context, v *Validation) error

	// Inventory asks the platform for everything of one kind that the tenant's specs may name, in any order. It changes
	// nothing. The worker sorts and pages the result.
	Inventory(ctx context.Context, req InventoryRequest) (Inventory, error)

	// Close logs out, unless another backend shares the sessions. No other call runs during or after it.
	Close(ctx context.Context)
}

// SessionInheritor is a backend that can reuse the login sessions of the backend that it replaces when its site's
// config is edited.
type SessionInheritor interface {
	// InheritSessions is called before every other method, and before the replaced backend is closed. It makes no
	// network call. The replaced backend may be of any kind.
	InheritSessions(replaced Backend)
}

// NameGuard is a backend whose Create makes no second machine of a name, even if no Find came before it.
type NameGuard interface {
	// LooksFree reports, without a platform call, whether Create may go first. If the name has a machine after all, Create
	// reports that one or fails, and the worker then calls Find.
	LooksFree(key Key) bool
}

// RaceFinder is a backend whose platform may accept two lathe-servers' builds of one name. Find reports each build, and
// the worker removes all but the oldest.
type RaceFinder interface {
	// FindRace is Find for just after Create. It need only find the builds that have begun since the Find before Create,
	// and it confirms no absence.
	FindRace(ctx context.Context, key Key) (FindResult, error)
	// LostRaceAt is asked once Find has shown a machine from another build than the one in a lookup hint. It returns when
	// the hint's build failed because another was first, or the present if it is still running. Otherwise it returns zero.
	LostRaceAt(ctx context.Context, lookupHint string) (time.Time, error)
}

// FindResult is what a platform has under one name. Return the zero value only if the platform has just confirmed that
// the machine is absent, and the place that would hold it was readable.
type FindResult struct {
	// Machines are the machine and then its duplicates. The machine is the oldest, unless Lathe has already set up a
	// younger one.
	Machines []Found
	// Copies carry the marks of a machine of the name, although Lathe cannot show that it built them.
	Copies []Machine
	// Unconfirmed says why absence is not confirmed although no machine was found: a build is running whose
	// name is not known yet. Create may follow all the same, so only a backend with unique names sets it.
	Unconfirmed string
}

// Found is a machine that Find has just read. The caller has checked that it may change it, and uses it
// for one call of Advance, Delete, Release, Power or Console.
type Found interface {
	// Report describes the machine as Find saw it.
	Report() Machine

	// Advance takes every step that is possible now towards a built machine and, once it has data, a
	// started one, then reports. It may wait for a short task, never for a clone or a boot. It makes no
	// platform call when no step is due. A step that the platform accepted and then failed is part of
	// the report, not an error. It is not called for a machine whose status is final.
	Advance(ctx context.Context, goal Goal) (Machine, error)

	// Delete takes every step that is possible now towards removing the machine and all that was made
	// for it. It returns what is left, or nil if it believes that nothing is.
	Delete(ctx context.Context) (*Machine, error)

	// Release removes all that Lathe has stored on the machine and its resources, and changes nothing else. Sweep leaves
	// them alone afterwards. The marks that Find goes by are removed last, so that a killed call can be repeated. It is
	// called only for a machine that has been started, has no step left, and is not being deleted.
	Release(ctx context.Context) error

	// Power takes every step that is possible now towards a request, and reports. It may wait for a short task, never
	// for a guest. It is called only for a machine that has been started, and whose status is not final.
	//
	// If the request is not the one in Report().Power, Power first stores it on the machine in place of that one, and
	// drops the earlier one's steps. That write must fail with BACKEND_BUSY if the stored request has changed since
	// Find. What the platform cannot do is refused with POWER_REFUSED before anything is stored.
	//
	// The backend keeps what it needs about its own steps beside the request, so that the request acts once although
	// calls are repeated, run on several lathe-servers at once, or are killed. When the last step is done, it stores the
	// Outcome. A request that already has an Outcome is only stored.
	Power(ctx context.Context, request PowerRequest) (Machine, error)

	// Console returns the end of the machine's boot log, or a screenshot if the platform has no log. It leaves nothing
	// on the platform, and fails with CONSOLE_UNAVAILABLE if the machine has no console now. It is called in any status,
	// without the machine's lock.
	//
	// A backend may return more than limit bytes of the log, which the worker cuts, but bounds what it holds in memory.
	Console(ctx context.Context, limit int) (Console, error)
}

// Sink receives a watch's reports. Its methods never block for long. The machines of a name may be followed by their
// copies. A name that has only copies is left out.
type Sink interface {
	// Snapshot replaces all that is known, and marks the watch healthy. Machines are by name, oldest first.
	Snapshot(machines map[string][]Machine)
	// Update replaces what is known under one name, oldest first. None means that it has gone.
	Update(name string, machines []Machine)
}

// Owner says on whose behalf a call is made. ID and Tenant are the ref's owner and tenant.
type Owner struct{ ID, Tenant string }

// Owns reports whether marks name this owner and tenant.
func (o Owner) Owns(marks Marks) bool { return marks.Owner == o.ID && marks.Tenant == o.Tenant }

// Key is a machine's or cluster's identity on one platform.
type Key struct {
	Scope string
	Name  string
}

// CreateRequest asks for one machine.
type CreateRequest struct {
	Scope string
	Marks Marks
	// Spec has passed the proto's rules and has this backend's block. The backend refuses, by its path
	// from the request such as "spec.vsphere.disk_gib", whatever it cannot honour.
	Spec *lathev1.MachineSpec
	// Bounds are those of the tenant in Marks.
	Bounds Bounds
	// Cluster may be nil.
	Cluster *lathev1.ClusterInfo
	// Data is nil for a held machine: one that is built, and stays off until it is given bootstrap data.
	Data *Data
	// NotAfter is the deadline of the platform call that starts the build. See Build.
	NotAfter time.Time
	// Reserve counts the machine's size against its tenant's quotas. Backends call it through Admit. It is nil if no
	// quota bounds CPUs or memory, so a backend need then make no platform call to learn the size.
	Reserve func(Size) error
}

// Data is bootstrap data. It must reach the guest byte for byte, and never appear in a log or an error.
type Data struct {
	Content []byte
	Format  Format
	// Check is stored with the data. It is zero if none was asked for.
	Check Check
}

// Format is a kind of bootstrap data.
type Format string

// The formats, as the API spells them.
const (
	CloudConfig Format = "CloudConfig"
	Ignition    Format = "Ignition"
	Opaque      Format = "Opaque"
)

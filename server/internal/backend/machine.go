package backend

import (
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Marks are the metadata that identifies a machine as Lathe's. They are written on the machine by the call that creates
// or adopts it, and never change. They are stored data: every later release must read them.
type Marks struct {
	Name     string    `json:"name"`
	Owner    string    `json:"owner,omitempty"`
	Tenant   string    `json:"tenant,omitempty"`
	Role     Role      `json:"role"`
	SpecHash string    `json:"specHash"`
	Created  time.Time `json:"created"`
}

// MarksRemoved is the error for something that Lathe made or adopted, and that is still there without its marks.
func MarksRemoved(what string) error {
	return fault.New(fault.MarksRemoved,
		"%s was released or has lost Lathe's marks, so Lathe leaves it alone; adopt it again, put them back, or remove it yourself", what)
}

// Role is what a machine is for.
type Role string

// The roles, as the API spells them.
const (
	ControlPlane Role = "ControlPlane"
	Worker       Role = "Worker"
)

// Address is one way to reach a machine.
type Address struct {
	Type  lathev1.AddressType
	Value string
}

// Size is what a machine counts for in a quota. What is not known is zero.
type Size struct {
	// CPUs is how many the guest sees.
	CPUs      int32 `json:"cpus,omitempty"`
	MemoryMiB int32 `json:"memoryMiB,omitempty"`
}

// Machine is what a platform shows of one machine. It has only facts: the worker derives the API's state from
// them, the same way for every backend. It is never changed once returned, and holds no bootstrap data.
// Its messages change only when their cause does, so they have no times or percentages.
type Machine struct {
	Marks
	// Unmarked means that only the name is known: the platform shows a build in progress, but not its Marks.
	Unmarked bool
	// IsCopy means that this is someone's clone or restore of a machine. Only its Marks and ID are set.
	IsCopy bool
	// UID tells the machine from every other that has had its name. It is empty while there is only a build in
	// progress. Handles hold it, so it is stored data.
	UID string

	Progress
	// Step is zero when Advance has nothing left to do.
	Step Step

	Status Status
	// Reason and Message explain Status. The comments on the Status constants say which need them. For the other
	// statuses the worker has a default message, which a Message replaces.
	Reason  Reason
	Message string

	// MarksOutdated means that Advance should be called, to renew what tells the machine from a copy. Bootstrap does
	// not wait for that.
	MarksOutdated bool
	// DataKeptBecause says why a backend that erases bootstrap data has left all of this machine's in place.
	DataKeptBecause string
	// MustLeaveHost means that the machine's host is being drained, and the platform will not move it.
	MustLeaveHost bool
	// EphemeralRootDisk says why the root disk would not survive being switched off, such as "its root disk is a
	// containerDisk". It is empty if the disk would survive.
	EphemeralRootDisk string
	// Power is the last power request, as Found.Power stored it. It is zero if there has been none.
	Power PowerRequest

	// Cluster is the name of the cluster that the machine was created for, or "" if none is on record.
	Cluster string
	Size    Size

	ProviderID    string
	Addresses     []Address
	FailureDomain string

	// ID, Host and Task help a person to find the machine on its platform.
	ID   string
	Host string
	Task string

	// LookupHint goes into the handle, and comes back to Find. At most 1,000 bytes. Callers store it, so it
	// changes seldom and every later release must read it.
	LookupHint string
}

// Status is what the platform says of a machine now.
type Status int

const (
	// StatusPending is a machine that the platform is building or starting, or cannot yet. It needs a reason.
	StatusPending Status = iota
	// StatusOff is a machine that is switched off, whether or not it has ever been on.
	StatusOff
	// StatusPaused is a machine that is suspended.
	StatusPaused
	// StatusOn is a machine that is switched on, with or without an address.
	StatusOn
	// StatusUnknown is a machine that exists, and whose state cannot be determined. It needs a reason.
	StatusUnknown
	// StatusFailed is a machine that will not recover. It needs a reason.
	StatusFailed
	// StatusFailedAndGone is a machine that has failed and no longer exists. It is reported only to explain the
	// failure: Create may try again, and Delete has nothing to wait for. It needs a reason.
	StatusFailedAndGone
	// StatusDeleting is a machine whose deletion has begun. It needs a reason.
	StatusDeleting
	// StatusPendingAndGone is a machine that ended while it was being built, and for which the platform has yet to say
	// why. It will become StatusFailedAndGone, and like that it does not hold its name. It needs a reason.
	StatusPendingAndGone
)

// Gone reports whether the machine no longer exists, and is reported only to explain its end.
func (s Status) Gone() bool { return s == StatusFailedAndGone || s == StatusPendingAndGone }

// Failed reports whether the machine will not recover, whether or not it is still there.
func (s Status) Failed() bool { return s == StatusFailed || s == StatusFailedAndGone }

// Final reports whether the machine has failed or is being deleted, so that only Delete acts on it.
func (s Status) Final() bool { return s.Failed() || s == StatusDeleting }

// Copy describes someone's clone or restore of a machine.
func Copy(marks Marks, id string) Machine { return Machine{Marks: marks, ID: id, IsCopy: true} }

// SetStatus sets a status together with its explanation.
func (m *Machine) SetStatus(status Status, reason Reason, message string) {
	m.Status = status
	m.Reason = reason
	m.Message = message
}

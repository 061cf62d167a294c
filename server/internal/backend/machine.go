package backend

import (
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Marks are written on a machine by the call that creates it, and never change. They are stored data:
// every later release must read them.
type Marks struct {
	Name     string    `json:"name"`
	Owner    string    `json:"owner,omitempty"`
	Tenant   string    `json:"tenant,omitempty"`
	Role     Role      `json:"role"`
	SpecHash string    `json:"specHash"`
	Created  time.Time `json:"created"`
}

// Role is what a machine is for.
type Role string

// The roles, as the API spells them.
const (
	ControlPlane Role = "ControlPlane"
	Worker       Role = "Worker"
)

// Progress has the steps that are never undone.
type Progress struct {
	// Built means that the machine exists and needs only its data to start.
	Built bool
	// HasData means that data was delivered. It stays true after the data is erased.
	HasData bool
	// Started means that the machine has been switched on with its data. Lathe starts it only once.
	Started bool
	// Confirmed means that Goal.Confirm was carried out.
	Confirmed bool
}

// Check is the state of a machine's bootstrap check, which a backend only stores. It is stored data.
type Check struct {
	Seconds int64 `json:"seconds"`
	// By is the deadline in Unix seconds, set once the machine is on.
	By int64 `json:"by,omitempty"`
	// Failure says why the check had not passed by then, in at most 150 bytes of ASCII.
	Failure string `json:"failure,omitempty"`
}

// Step is the next thing that Advance has to do. Waiting for data or for the guest's address is no step.
type Step struct {
	Reason  Reason
	Message string
	// Due means that Advance can act now. Otherwise the platform is at work, and Watch reports when it is done.
	Due bool
	// Retry means that the last attempt failed, so the next should wait a while.
	Retry bool
	// Poll means that Watch will not report when the platform is done, so Advance must be asked again.
	Poll bool
}

// Address is one way to reach a machine.
type Address struct {
	Type  lathev1.AddressType
	Value string
}

// Machine is a report on one machine. It is never changed once returned, and holds no bootstrap data.
// Its messages change only when their cause does, so they have no times or percentages.
type Machine struct {
	Marks
	Progress

	// Unmarked means that the machine is being built and only its name is known so far.
	Unmarked bool
	// Void means that the machine has failed and is no longer there. The report only tells why: Create may try
	// again, and Delete has nothing to wait for.
	Void bool

	State   State
	Reason  Reason
	Message string
	// Step is zero when Advance has nothing left to do.
	Step  Step
	Check Check
	// DataKeptBecause says why a backend that erases bootstrap data has left all of this machine's in place.
	DataKeptBecause string
	// MustLeaveHost means that the machine's host is being drained, and the platform will not move it.
	MustLeaveHost bool

	ProviderID    string
	Addresses     []Address
	FailureDomain string

	// ID, Host and Task lead a person to the machine on its platform.
	ID   string
	Host string
	Task string

	// Trail goes into the handle, and comes back to Find. At most 1,000 bytes. Callers store it, so it
	// changes seldom and every later release must read it.
	Trail string
}

// State is where a machine is in its life.
type State = lathev1.MachineState

// The machine states, under shorter names.
const (
	Provisioning = lathev1.MachineState_MACHINE_STATE_PROVISIONING
	Held         = lathev1.MachineState_MACHINE_STATE_HELD
	Running      = lathev1.MachineState_MACHINE_STATE_RUNNING
	Stopped      = lathev1.MachineState_MACHINE_STATE_STOPPED
	Failed       = lathev1.MachineState_MACHINE_STATE_FAILED
	Deleting     = lathev1.MachineState_MACHINE_STATE_DELETING
)

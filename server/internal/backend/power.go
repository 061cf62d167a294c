package backend

import "time"

// PowerRequest is a request to start, stop or reboot a machine. It is stored data, of at most 400 bytes of ASCII as JSON.
type PowerRequest struct {
	ID     string      `json:"id"`
	Action PowerAction `json:"action"`
	// LeaveHost is set only for a reboot, on a backend with the capability.
	LeaveHost bool `json:"leaveHost,omitempty"`
	// Force means that the guest is not asked first.
	Force bool `json:"force,omitempty"`
	// Deadline is when a guest that has not obeyed is forced, in Unix seconds. Without a grace period, it is when the
	// request was made.
	Deadline int64 `json:"deadline"`
	// Outcome is empty while steps remain.
	Outcome PowerOutcome `json:"outcome,omitempty"`
	// Earlier has short digests of the ids of earlier requests. Backends only store it.
	Earlier string `json:"earlier,omitempty"`
}

// InProgress reports whether there is a request, and steps remain.
func (r PowerRequest) InProgress() bool { return r.ID != "" && r.Outcome == "" }

// ShouldForce reports whether the guest is not to be waited for any longer.
func (r PowerRequest) ShouldForce(now time.Time) bool { return r.Force || now.Unix() >= r.Deadline }

// PowerAction is what a PowerRequest asks for.
type PowerAction string

// The actions. A reboot of a machine that is off starts it.
const (
	Start  PowerAction = "Start"
	Stop   PowerAction = "Stop"
	Reboot PowerAction = "Reboot"
)

// PowerOutcome says how a PowerRequest ended. lathe.v1.PowerState explains each.
type PowerOutcome string

// The outcomes. Backends set all but PowerExpired.
const (
	PowerDone        PowerOutcome = "Done"
	PowerForced      PowerOutcome = "Forced"
	PowerUnconfirmed PowerOutcome = "Unconfirmed"
	PowerExpired     PowerOutcome = "Expired"
)

package backend

import (
	"context"
	"time"
)

// PowerSwitch is a Found machine that can be started, stopped and rebooted.
type PowerSwitch interface {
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
}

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

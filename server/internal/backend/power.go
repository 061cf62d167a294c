package backend

import (
	"slices"
	"strings"
	"time"
)

// maxEarlierRequests is how many ids a machine remembers besides the last.
const maxEarlierRequests = 15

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

// History returns the Earlier of the request that follows this one.
func (r PowerRequest) History() string {
	if r.ID == "" {
		return ""
	}
	digests := append([]string{requestDigest(r.ID)}, strings.Fields(r.Earlier)...)
	return strings.Join(digests[:min(len(digests), maxEarlierRequests)], " ")
}

// Remembers reports whether an id is that of a request before this one.
func (r PowerRequest) Remembers(id string) bool {
	return slices.Contains(strings.Fields(r.Earlier), requestDigest(id))
}

// IsAheadOf reports whether r was stored on a machine after other. Either may be zero.
func (r PowerRequest) IsAheadOf(other PowerRequest) bool {
	if r.ID == other.ID {
		return other.InProgress() && !r.InProgress()
	}
	return other.ID == "" || r.Remembers(other.ID)
}

// requestDigest shortens an id for Earlier. Its result is stored data.
func requestDigest(id string) string { return Digest("power", id)[:12] }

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

package machines

import (
	"testing"

	"github.com/stretchr/testify/assert"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// Callers compare the stages of workers of different releases, so the numbers here never change.
func TestStateSeverityAndStageFollowFromABackendsFacts(t *testing.T) {
	const (
		progress = lathev1.ReasonSeverity_REASON_SEVERITY_PROGRESS
		trouble  = lathev1.ReasonSeverity_REASON_SEVERITY_TROUBLE
		unknown  = lathev1.ReasonSeverity_REASON_SEVERITY_UNKNOWN
		external = lathev1.ReasonSeverity_REASON_SEVERITY_EXTERNAL
	)
	type outcome struct {
		state    backend.State
		reason   string
		severity lathev1.ReasonSeverity
		stage    int32
	}
	for name, c := range map[string]struct {
		phase                     backend.Phase
		status                    backend.Status
		reason                    backend.Reason
		step                      backend.Reason
		hasAddress, mustLeaveHost bool
		want                      outcome
	}{
		"being cloned": {
			phase: backend.PhaseBuilding, status: backend.StatusPending, reason: backend.ReasonCloning,
			want: outcome{state: backend.Provisioning, reason: "CLONING", severity: progress, stage: 0},
		},
		"not configured yet": {
			phase: backend.PhaseBuildingWithData, status: backend.StatusOff, step: backend.ReasonConfiguring,
			want: outcome{state: backend.Provisioning, reason: "CONFIGURING", severity: progress, stage: 10},
		},
		"held": {
			phase: backend.PhaseBuilt, status: backend.StatusOff,
			want: outcome{state: backend.Held, reason: "WAITING_FOR_DATA", severity: progress, stage: 10},
		},
		"held, and switched on by someone": {
			phase: backend.PhaseBuilt, status: backend.StatusOn,
			want: outcome{state: backend.Held, reason: "WAITING_FOR_DATA", severity: progress, stage: 10},
		},
		"built, but for its disks": {
			phase: backend.PhaseBuilt, status: backend.StatusPending, reason: backend.ReasonDiskFailed,
			want: outcome{state: backend.Provisioning, reason: "DISK_FAILED", severity: trouble, stage: 10},
		},
		"failing to start": {
			phase: backend.PhaseStarting, status: backend.StatusOff, step: backend.ReasonStartFailed,
			want: outcome{state: backend.Provisioning, reason: "START_FAILED", severity: trouble, stage: 20},
		},
		"out of reach before its start": {
			phase: backend.PhaseStarting, status: backend.StatusUnknown, reason: backend.ReasonHostUnreachable,
			want: outcome{state: backend.Provisioning, reason: "HOST_UNREACHABLE", severity: unknown, stage: 20},
		},
		"on, without an address": {
			phase: backend.PhaseStarted, status: backend.StatusOn,
			want: outcome{state: backend.Provisioning, reason: "WAITING_FOR_ADDRESS", severity: progress, stage: 30},
		},
		"on": {
			phase: backend.PhaseStarted, status: backend.StatusOn, hasAddress: true,
			want: outcome{state: backend.Running, reason: "RUNNING", severity: progress, stage: 30},
		},
		"on a host that is drained": {
			phase: backend.PhaseConfirmed, status: backend.StatusOn, hasAddress: true, mustLeaveHost: true,
			want: outcome{state: backend.Running, reason: "EVACUATING", severity: external, stage: 40},
		},
		"switched off": {
			phase: backend.PhaseConfirmed, status: backend.StatusOff,
			want: outcome{state: backend.Stopped, reason: "POWERED_OFF", severity: trouble, stage: 40},
		},
		"paused": {
			phase: backend.PhaseConfirmed, status: backend.StatusPaused,
			want: outcome{state: backend.Stopped, reason: "PAUSED", severity: trouble, stage: 40},
		},
		"out of reach": {
			phase: backend.PhaseConfirmed, status: backend.StatusUnknown, reason: backend.ReasonHostUnreachable,
			want: outcome{state: backend.Stopped, reason: "HOST_UNREACHABLE", severity: unknown, stage: 40},
		},
		"ended": {
			phase: backend.PhaseStarted, status: backend.StatusFailed, reason: backend.ReasonEnded,
			want: outcome{state: backend.Failed, reason: "ENDED", severity: trouble, stage: 100},
		},
		"terminated": {
			phase: backend.PhaseConfirmed, status: backend.StatusFailedAndGone, reason: backend.ReasonTerminated,
			want: outcome{state: backend.Failed, reason: "TERMINATED", severity: external, stage: 100},
		},
		"being deleted": {
			phase: backend.PhaseConfirmed, status: backend.StatusDeleting, reason: backend.ReasonShuttingDown,
			want: outcome{state: backend.Deleting, reason: "SHUTTING_DOWN", severity: progress, stage: 200},
		},
	} {
		t.Run(name, func(t *testing.T) {
			facts := backend.Machine{Progress: backend.Progress{Phase: c.phase}, Status: c.status, Reason: c.reason, MustLeaveHost: c.mustLeaveHost}
			if !c.step.IsZero() {
				facts.Step = backend.Step{State: backend.StepDue, Reason: c.step}
			}
			if c.hasAddress {
				facts.Addresses = []backend.Address{{Value: "192.0.2.1"}}
			}
			m := view{}.machine(&watchcache.Report{Machine: facts})
			assert.Equal(t, c.want, outcome{state: m.GetState(), reason: m.GetReason(), severity: m.GetSeverity(), stage: m.GetStage()})
		})
	}
}

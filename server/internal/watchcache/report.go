package watchcache

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Report is what was seen under one name at one time. It is never changed once made.
type Report struct {
	backend.Machine
	// Duplicates has the platform's ids of younger machines that Lathe built under the same name.
	Duplicates []string
	// Copies has the platform's ids of someone's clones and restores, in order.
	Copies   []string
	Observed time.Time
	// absent marks a tombstone, which keeps a late report from bringing a machine back.
	absent bool
}

// NewReport reports on the first of machines. The others are its duplicates, oldest first, and its copies.
func NewReport(machines []backend.Machine, observed time.Time) *Report {
	report := &Report{Machine: machines[0], Observed: observed}
	for _, other := range machines[1:] {
		switch {
		case !other.IsCopy:
			report.Duplicates = append(report.Duplicates, cmp.Or(other.ID, other.Task))
			if !report.Status.Final() {
				report.Step = cmp.Or(report.Step, other.RemovalStep())
			}
		// A copy of an earlier machine of the name may be another tenant's business.
		case other.Tenant == report.Tenant:
			report.Copies = append(report.Copies, other.ID)
		}
	}
	slices.Sort(report.Copies)
	report.Copies = slices.Compact(report.Copies)
	return report
}

func (r *Report) tombstone(observed time.Time) *Report {
	return &Report{Machine: backend.Machine{Marks: r.Marks}, Observed: observed, absent: true}
}

// Callers compare stages from workers of different releases, so these numbers must never change.
const (
	stageFailed   = 100
	stageDeleting = 200
	stageAbsent   = 300
)

var stageOfPhase = map[backend.Phase]int32{
	backend.PhaseBuilding:         0,
	backend.PhaseBuildingWithData: 10,
	backend.PhaseBuilt:            10,
	backend.PhaseStarting:         20,
	backend.PhaseStarted:          30,
	backend.PhaseConfirmed:        40,
}

// Stage returns a number for how far the machine is in its lifecycle. It counts only steps that Lathe never undoes, so
// it can order reports.
func (r *Report) Stage() int32 {
	switch {
	case r.absent:
		return stageAbsent
	case r.Status == backend.StatusDeleting:
		return stageDeleting
	case r.Status.Failed():
		return stageFailed
	default:
		return stageOfPhase[r.Phase]
	}
}

// newerThan orders two reports. A watch's report can arrive after a change that it does not show yet, so what Lathe has
// stored on the machine counts before the time.
func (r *Report) newerThan(other *Report) bool {
	switch {
	case r.isAheadOf(other), r.succeeds(other):
		return true
	case other.isAheadOf(r), other.succeeds(r):
		return false
	}
	return !r.Observed.Before(other.Observed)
}

// succeeds reports whether r shows a machine that got the name after other's had given it up: other says that its machine
// has gone, or shows the same VM from before it was released and adopted again. The later creation time alone would not
// do, because of two builds that race the older is the machine.
func (r *Report) succeeds(other *Report) bool {
	isSameVM := r.UID != "" && r.UID == other.UID
	return r.Created.After(other.Created) && (other.absent || isSameVM)
}

// isAheadOf reports whether r shows the same machine as other, at a higher stage or with a later step of its power
// requests.
func (r *Report) isAheadOf(other *Report) bool {
	switch {
	case !r.Created.Equal(other.Created):
		return false
	case r.Stage() != other.Stage():
		return r.Stage() > other.Stage()
	}
	return r.Power.IsAheadOf(other.Power)
}

// hasLaterPowerStep reports whether only its power requests show that r is ahead of other.
func (r *Report) hasLaterPowerStep(other *Report) bool {
	return r.Stage() == other.Stage() && r.isAheadOf(other)
}

// datedAfter returns r with a time after that of last, if only its power request shows that r is the newer. Callers order
// reports of one stage by their time, and would ignore r. last may be nil.
func (r *Report) datedAfter(last *Report) *Report {
	if last == nil || !r.hasLaterPowerStep(last) || r.Observed.After(last.Observed) {
		return r
	}
	dated := *r
	dated.Observed = last.Observed.Add(time.Nanosecond)
	return &dated
}

// isRevertOf reports whether r shows the same VM as earlier, with some of Lathe's steps undone.
func (r *Report) isRevertOf(earlier *Report) bool {
	return earlier != nil && (earlier.isAheadOf(r) || earlier.succeeds(r))
}

// Same reports whether a and b, which may be nil, differ only in when they were seen.
func Same(a, b *Report) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	return reflect.DeepEqual(a.Machine, b.Machine) && slices.Equal(a.Duplicates, b.Duplicates) && slices.Equal(a.Copies, b.Copies)
}

package oci

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const beingTerminated = "the instance is being terminated"

// instance is a compute instance that Lathe launched or adopted, without the metadata that holds its bootstrap data. It
// is immutable.
type instance struct {
	id, compartment, domain, faultDomain string
	state                                core.InstanceLifecycleStateEnum
	// tags and etag are needed to update the instance's tags. etag is nil for an instance that came from a list.
	tags map[string]string
	etag *string
	// definedTags are without those that Oracle sets.
	definedTags map[string]map[string]any
	size        backend.Size
	preemptible bool
	// launched differs from the time in the marks if the instance was adopted.
	launched time.Time

	marks    backend.Marks
	token    int
	plan     plan
	progress progress
	check    backend.Check
	power    powerRecord
	damaged  bool
	// lostMarks means that the instance has Lathe's metadata without Lathe's tags. Its name is then its display name,
	// and it counts as damaged too.
	lostMarks bool
	// released means that the instance has nothing of Lathe's at all. Only id and state are then set, besides lostMarks
	// and damaged.
	released bool
}

func hasNothingOfLathe(raw core.Instance) bool {
	return raw.FreeformTags[machineTag] == "" && raw.Metadata[planKey] == ""
}

// readInstance decodes an instance. It returns nil unless the instance is a Lathe machine that belongs to the
// compartment scope.
func readInstance(raw core.Instance, scope string) *instance {
	name := raw.FreeformTags[machineTag]
	hasPlan := raw.Metadata[planKey] != ""
	lostMarks := hasPlan && (name == "" || raw.FreeformTags[marksTag] == "")
	if lostMarks {
		name = cmp.Or(name, value(raw.DisplayName))
	}
	i := &instance{
		id: value(raw.Id), compartment: value(raw.CompartmentId), domain: value(raw.AvailabilityDomain), faultDomain: value(raw.FaultDomain),
		state: raw.LifecycleState, tags: raw.FreeformTags, lostMarks: lostMarks,
		definedTags: maps.Clone(raw.DefinedTags), size: sizeOf(raw), preemptible: raw.PreemptibleInstanceConfig != nil,
	}
	delete(i.definedTags, "Oracle-Tags")
	// A damaged record counts as none, so that it cannot keep a machine from being read or deleted.
	if !decode(raw.Metadata[powerKey], &i.power) {
		i.power = powerRecord{}
	}
	var marked bool
	i.marks, i.token, marked = decodeMarks(name, raw.FreeformTags[marksTag])
	i.marks.Name = name
	i.launched = value(raw.TimeCreated).UTC()
	i.marks.Created = i.launched
	isPlanIntact := decode(raw.Metadata[planKey], &i.plan)
	isProgressIntact := decode(raw.FreeformTags[progressTag], &i.progress)
	isCheckIntact := decode(raw.FreeformTags[checkTag], &i.check)
	i.damaged = lostMarks || !marked || !hasPlan || !isPlanIntact || !isProgressIntact || !isCheckIntact
	if i.adopted() {
		i.marks.Created = time.UnixMilli(i.plan.Adoption.At).UTC()
	}
	// An instance that was moved to another compartment still belongs to the one in which it was launched.
	if name == "" || cmp.Or(i.plan.Compartment, i.compartment) != scope {
		return nil
	}
	return i
}

func (i *instance) adopted() bool { return i.plan.Adoption != nil }

func (i *instance) terminated() bool { return i.state == core.InstanceLifecycleStateTerminated }

func (i *instance) ending() bool {
	return i.terminated() || i.state == core.InstanceLifecycleStateTerminating
}

// endedWithoutDelete reports whether the instance is terminating or terminated, although Lathe did not delete it.
func (i *instance) endedWithoutDelete() bool { return i.ending() && !i.progress.Deleted }

func (i *instance) up() bool {
	return i.state == core.InstanceLifecycleStateRunning || i.state == core.InstanceLifecycleStateMoving
}

func (i *instance) steady() bool {
	return i.state == core.InstanceLifecycleStateRunning || i.state == core.InstanceLifecycleStateStopped || i.terminated()
}

func (i *instance) hasSteps() bool {
	return !i.progress.Finished && (len(i.plan.Vnics)+len(i.plan.Tuning) > 0 || i.plan.Member != member{})
}

func (i *instance) lookupHint() lookupHint {
	return lookupHint{Instance: i.id, Member: i.plan.Member, MemberIP: i.progress.MemberIP}
}

func sortByAge(instances []*instance) {
	slices.SortFunc(instances, func(a, b *instance) int {
		return cmp.Or(a.marks.Created.Compare(b.marks.Created), strings.Compare(a.id, b.id))
	})
}

// bootstrapProgress is how far the instance has come. OCI takes the data and starts the instance in its launch.
func (i *instance) bootstrapProgress() backend.Progress {
	phase := backend.PhaseStarted
	switch {
	case i.progress.Confirmed:
		phase = backend.PhaseConfirmed
	case i.state == core.InstanceLifecycleStateProvisioning:
		phase = backend.PhaseStarting
	}
	return backend.Progress{Phase: phase, Check: i.check}
}

func (i *instance) providerID() string {
	if i.plan.BareProviderID {
		return i.id
	}
	return "oci://" + i.id
}

// showsItHasRun reports whether the instance's state, tags or metadata prove that its launch has worked.
func (i *instance) showsItHasRun() bool {
	isStopped := i.state == core.InstanceLifecycleStateStopped
	return i.up() || isStopped || i.progress.Confirmed || i.progress.Finished || i.progress.MemberIP != "" || i.power.ID != ""
}

// endedInLaunch reports whether a terminated instance's launch has failed, or has ended without a sign that it worked
// while OCI has yet to say why.
func (i *instance) endedInLaunch(memory instanceMemory) bool {
	hasRun := memory.hasRun || i.showsItHasRun()
	isUnexplained := i.endedWithoutDelete() && !hasRun && memory.launch.state == launchPending
	return memory.launch.state == launchFailed || isUnexplained
}

func (i *instance) report(memory instanceMemory) backend.Machine {
	launch := memory.launch
	hasRun := memory.hasRun || i.showsItHasRun() || launch.state == launchSucceeded
	m := backend.Machine{
		Marks:         i.marks,
		Progress:      i.bootstrapProgress(),
		Power:         i.power.PowerRequest,
		Cluster:       i.plan.Cluster,
		Size:          i.size,
		FailureDomain: i.plan.FailureDomain,
		ID:            i.id,
		UID:           i.id,
		Host:          strings.TrimSuffix(i.domain+"/"+i.faultDomain, "/"),
		LookupHint:    backend.Encode(i.lookupHint()),
	}
	// Until the launch is known to have worked, another instance may take this one's place.
	mayBeLaunching := !hasRun && (i.state == core.InstanceLifecycleStateStarting || i.endedWithoutDelete())
	if m.Started() && !mayBeLaunching && launch.state != launchFailed {
		m.ProviderID = i.providerID()
	}
	failed, unexplained := backend.StatusFailed, backend.StatusPending
	if i.terminated() {
		failed, unexplained = backend.StatusFailedAndGone, backend.StatusPendingAndGone
	}
	switch {
	case i.progress.Deleted:
		m.SetStatus(backend.StatusDeleting, backend.ReasonShuttingDown, beingTerminated)
	case i.endedWithoutDelete() && launch.state == launchFailed:
		m.SetStatus(failed, backend.ReasonLaunchFailed, fault.Clip("the launch failed: "+launch.problems))
		m.Task = launch.workRequest
	case i.endedWithoutDelete() && !hasRun && launch.state == launchPending:
		m.SetStatus(unexplained, backend.ReasonLaunching, "the instance has ended during its launch, and OCI has yet to say why")
	case i.endedWithoutDelete() && !hasRun:
		m.SetStatus(failed, backend.ReasonTerminated, "the instance was terminated, and no work request that the site can read says that its launch worked")
	case i.endedWithoutDelete():
		m.SetStatus(failed, backend.ReasonTerminated, "the instance was terminated, and not by Lathe")
	case i.state == core.InstanceLifecycleStateProvisioning:
		m.SetStatus(backend.StatusPending, backend.ReasonLaunching, "OCI is launching the instance")
	case i.state == core.InstanceLifecycleStateStarting:
		m.SetStatus(backend.StatusPending, backend.ReasonStarting, "the instance is starting")
	case i.state == core.InstanceLifecycleStateStopping, i.state == core.InstanceLifecycleStateStopped:
		m.Status = backend.StatusOff
		m.Message = fmt.Sprintf("the instance is %s", i.state)
	case i.state == core.InstanceLifecycleStateCreatingImage:
		m.Status = backend.StatusPaused
		m.Message = "the instance is off while an image is made of it"
	case i.up():
		m.Status = backend.StatusOn
		if memory.addresses.primary != "" {
			m.Addresses = memory.addresses.report(cmp.Or(value(i.plan.Adoption).Hostname, i.marks.Name))
		}
	default:
		message := fmt.Sprintf("the instance is %s, a state that this worker does not know", i.state)
		m.SetStatus(backend.StatusUnknown, backend.ReasonUnknownState, message)
	}
	if i.hasSteps() && !m.Status.Final() {
		// The steps wait until the instance is on and has an address.
		m.Step = backend.Step{State: backend.StepWaiting}
		if len(m.Addresses) > 0 {
			m.Step = backend.Step{State: backend.StepDue, Reason: backend.ReasonConfiguring, Message: "VNICs, volumes or a load balancer remain to be set up"}
		}
	}
	return m
}

package oci

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// instance is one of Lathe's, without the metadata that holds its bootstrap data. It is never changed once made.
type instance struct {
	id, compartment, domain, faultDomain string
	state                                core.InstanceLifecycleStateEnum
	// tags and etag are for changing it. A list gives no etag.
	tags map[string]string
	etag *string

	marks    backend.Marks
	token    int
	plan     plan
	progress progress
	check    backend.Check
	damaged  bool
}

// readInstance returns nil unless the instance is that of a machine in scope.
func readInstance(raw core.Instance, scope string) *instance {
	name := raw.FreeformTags[machineTag]
	i := &instance{
		id: value(raw.Id), compartment: value(raw.CompartmentId), domain: value(raw.AvailabilityDomain), faultDomain: value(raw.FaultDomain),
		state: raw.LifecycleState, tags: raw.FreeformTags,
	}
	var marked bool
	i.marks, i.token, marked = decodeMarks(name, raw.FreeformTags[marksTag])
	i.marks.Name, i.marks.Created = name, value(raw.TimeCreated).UTC()
	planned := raw.Metadata[planKey] != "" && decode(raw.Metadata[planKey], &i.plan)
	i.damaged = !marked || !planned || !decode(raw.FreeformTags[progressTag], &i.progress) || !decode(raw.FreeformTags[checkTag], &i.check)
	// An instance that was moved stays the machine of the compartment that it was made in.
	if name == "" || cmp.Or(i.plan.Compartment, i.compartment) != scope {
		return nil
	}
	return i
}

func (i *instance) terminated() bool { return i.state == core.InstanceLifecycleStateTerminated }

func (i *instance) ending() bool {
	return i.terminated() || i.state == core.InstanceLifecycleStateTerminating
}

// died is true of an instance that ended without Delete.
func (i *instance) died() bool { return i.ending() && !i.progress.Deleted }

func (i *instance) up() bool {
	return i.state == core.InstanceLifecycleStateRunning || i.state == core.InstanceLifecycleStateMoving
}

func (i *instance) steady() bool {
	return i.state == core.InstanceLifecycleStateRunning || i.state == core.InstanceLifecycleStateStopped || i.terminated()
}

func (i *instance) hasSteps() bool {
	return !i.progress.Finished && (len(i.plan.Vnics)+len(i.plan.Tuning) > 0 || i.plan.Member != member{})
}

func (i *instance) trail() trail {
	return trail{Instance: i.id, Member: i.plan.Member, MemberIP: i.progress.MemberIP}
}

func sortByAge(instances []*instance) {
	slices.SortFunc(instances, func(a, b *instance) int {
		return cmp.Or(a.marks.Created.Compare(b.marks.Created), strings.Compare(a.id, b.id))
	})
}

// death is how an instance came to end without Delete.
type death struct {
	// launch is the work request of a launch that failed, and words its errors.
	launch, words string
}

func (i *instance) report(addresses addressSet, cause death) backend.Machine {
	m := backend.Machine{
		Marks:    i.marks,
		Progress: backend.Progress{HasData: true, Started: true, Confirmed: i.progress.Confirmed},
		Check:    i.check, FailureDomain: i.plan.FailureDomain,
		ID: i.id, Host: strings.TrimSuffix(i.domain+"/"+i.faultDomain, "/"), Trail: backend.Encode(i.trail()),
	}
	// Until the launch is known to have worked, another instance may take this one's place.
	if m.Built = i.state != core.InstanceLifecycleStateProvisioning && cause.launch == ""; m.Built {
		if m.ProviderID = "oci://" + i.id; i.plan.BareProviderID {
			m.ProviderID = i.id
		}
	}
	is := func(state backend.State, reason backend.Reason, format string, args ...any) {
		m.State, m.Reason, m.Message = state, reason, fault.Clip(fmt.Sprintf(format, args...))
	}
	switch {
	case i.progress.Deleted:
		is(backend.Deleting, backend.ReasonShuttingDown, "the instance is being terminated")
	case i.died() && cause.launch != "":
		is(backend.Failed, backend.ReasonLaunchFailed, "the launch failed: %s", cause.words)
		m.Task, m.Void = cause.launch, i.terminated()
	case i.died():
		is(backend.Failed, backend.ReasonTerminated, "the instance was terminated, and not by Lathe")
		m.Void = i.terminated()
	case i.state == core.InstanceLifecycleStateProvisioning:
		is(backend.Provisioning, backend.ReasonLaunching, "OCI is launching the instance")
	case i.state == core.InstanceLifecycleStateStarting:
		is(backend.Provisioning, backend.ReasonStarting, "the instance is starting")
	case i.state == core.InstanceLifecycleStateStopping, i.state == core.InstanceLifecycleStateStopped:
		is(backend.Stopped, backend.ReasonPoweredOff, "the instance is %s", i.state)
	case i.state == core.InstanceLifecycleStateCreatingImage:
		is(backend.Stopped, backend.ReasonPaused, "the instance is off while an image is made of it")
	case !i.up():
		is(backend.Stopped, backend.ReasonUnknownState, "the instance is %s, a state that this worker does not know", i.state)
	case addresses.primary == "":
		is(backend.Provisioning, backend.ReasonWaitingForAddress, "the instance is on, and OCI has listed no address")
	default:
		is(backend.Running, backend.ReasonRunning, "the instance is on and has an address")
		m.Addresses = addresses.report(i.marks.Name)
	}
	if i.hasSteps() && m.State != backend.Deleting && m.State != backend.Failed {
		m.Step = backend.Step{Reason: m.Reason, Message: m.Message}
		if m.State == backend.Running {
			m.Step = backend.Step{Reason: backend.ReasonConfiguring, Message: "VNICs, volumes or a load balancer remain to be set up", Due: true}
		}
	}
	return m
}

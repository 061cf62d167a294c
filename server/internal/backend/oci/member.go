package oci

import (
	"cmp"
	"context"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const joinStep = "joining the load balancer"

// readSettled reads a load balancer. settled means that no change was in progress before the read, so a backend that is
// missing from state is really absent.
func readSettled(ctx context.Context, lb balancer) (state balancerState, settled bool, err error) {
	changing, err := lb.changing(ctx)
	if err == nil {
		state, err = lb.read(ctx)
	}
	return state, (state.active || state.broken) && !changing, err
}

func (c *compartment) memberName(marks backend.Marks) string {
	return memberName(backend.Key{Scope: c.id, Name: marks.Name}, backend.Owner{ID: marks.Owner, Tenant: marks.Tenant})
}

func (f *foundInstance) join(ctx context.Context) (backend.Step, error) {
	c := f.compartment
	m := f.plan.Member
	if m == (member{}) {
		return backend.Step{}, nil
	}
	memory := c.memoryOf(f.instance)
	ours := backendEntry{name: c.memberName(f.marks), ip: memory.addresses.primary, port: m.Port}
	err := f.store(ctx, func(done *progress, _ *backend.Check) { done.MemberIP = ours.ip })
	if err != nil || f.progress.Deleted {
		return waitingFor(backend.ReasonJoiningEndpoint, joinStep), err
	}
	lb := c.balancer(m.Balancer)
	state, settled, err := readSettled(ctx, lb)
	entries, hasSet := state.sets[m.Set]
	if n := slices.IndexFunc(entries, func(e backendEntry) bool { return e.name == ours.name && e.ip != ours.ip }); n >= 0 {
		isTaken, err := c.servesReleasedInstance(ctx, entries[n], m, f.marks.Name)
		if err != nil {
			return backend.Step{}, err
		}
		if isTaken {
			ours.name += "-" + stampOf(f.id)
		}
	}
	here := func(e backendEntry) bool { return e.ip == ours.ip && e.port == ours.port }
	// A terminated instance may have left a backend that has this machine's name, or the address that this machine now
	// has.
	stale := slices.IndexFunc(entries, func(e backendEntry) bool { return isOurs(&e.name) && (e.name == ours.name) != here(e) })
	switch {
	case stale < 0 && slices.ContainsFunc(entries, here):
		return backend.Step{}, nil
	case err != nil, !settled && !state.deleted:
		return joining(err, memory.joinFailure)
	case state.deleted || !hasSet:
		return failedAt(backend.ReasonJoinFailed, joinStep, "it, or its backend set "+m.Set+", has been deleted"), nil
	case state.broken:
		return waitingFor(backend.ReasonJoinFailed, "load balancer "+m.Balancer+" is FAILED, and takes no backend until it is repaired"), nil
	}
	// A backend set that preserves source addresses knows its backends by instance.
	if slices.Contains(state.preserving, m.Set) {
		ours.instance = f.id
	}
	var failure, work string
	if memory.balancerWork != "" {
		failure, err = lb.failure(ctx, memory.balancerWork, m.Compartment)
		if err != nil && !isUnseen(err) {
			return backend.Step{}, err
		}
	}
	// Each attempt has a new retry token, since an old one would replay its failure.
	if stale >= 0 {
		work, err = lb.remove(ctx, m.Set, entries[stale].name)
	} else {
		work, err = lb.add(ctx, m.Set, ours)
	}
	failure = cmp.Or(failure, memory.joinFailure)
	c.with(f.instance, func(memory *instanceMemory) {
		memory.balancerWork = work
		memory.joinFailure = failure
	})
	return joining(err, failure)
}

// joining returns the step for a join in progress. It keeps reporting an earlier attempt's failure until an attempt
// succeeds.
func joining(err error, failure string) (backend.Step, error) {
	if err == nil && failure != "" {
		return waitingFor(backend.ReasonJoinFailed, joinStep+" failed, and has been asked for again: "+failure), nil
	}
	return begun(err, backend.ReasonJoiningEndpoint, backend.ReasonJoinFailed, joinStep)
}

// leave starts removing a machine's backend from its load balancer. It names the load balancer, with whatever holds the
// removal up, or returns "" if the backend is gone. holdsIP means that the machine's instance still has the address.
func (c *compartment) leave(ctx context.Context, t lookupHint, marks backend.Marks, holdsIP bool) (left string, err error) {
	m := t.Member
	classic := !isNetworkBalancer(m.Balancer)
	if m == (member{}) || (t.MemberIP == "" && classic) {
		return "", nil
	}
	lb := c.balancer(m.Balancer)
	state, settled, err := readSettled(ctx, lb)
	if isUnseen(err) {
		if listed, listErr := kindOfBalancer(m.Balancer).listed(ctx, c.client, m.Compartment, m.Balancer); listErr == nil && listed.id == "" {
			return "", nil
		}
	}
	if err != nil || state.deleted {
		return "", err
	}
	left = "load balancer " + m.Balancer
	if !settled {
		return left, nil
	}
	entry, err := c.findMember(ctx, state.sets[m.Set], t, marks, holdsIP)
	if entry == nil {
		return "", err
	}
	if _, err := lb.remove(ctx, m.Set, entry.name); err != nil && !isBusy(err) {
		return "", err
	}
	if state.broken {
		return left + ", which is FAILED: repair or delete it", nil
	}
	return left, nil
}

// findMember returns a machine's backend, or nil. It has the name that Lathe gives, or else the machine's address and
// port: a classic load balancer has no other names, and an adopted backend keeps the one that it had.
func (c *compartment) findMember(ctx context.Context, entries []backendEntry, t lookupHint, marks backend.Marks, holdsIP bool) (*backendEntry, error) {
	name := c.memberName(marks)
	for _, entry := range entries {
		hasAddress := t.MemberIP != "" && entry.ip == t.MemberIP && entry.port == t.Member.Port
		var isAnothers bool
		var err error
		switch {
		case hasAddress && holdsIP:
		case entry.name == name:
			isAnothers, err = c.servesReleasedInstance(ctx, entry, t.Member, marks.Name)
		case hasAddress:
			// If the address has since been assigned to another machine, the backend is now that machine's.
			isAnothers, err = c.isAssigned(ctx, t.Member.Subnet, entry.ip)
		default:
			continue
		}
		if err != nil {
			return nil, err
		}
		if !isAnothers {
			return &entry, nil
		}
	}
	return nil, nil
}

func (c *compartment) isAssigned(ctx context.Context, subnet, ip string) (bool, error) {
	holders, err := list[core.PrivateIp](ctx, c.client, c.network.ListPrivateIps, core.ListPrivateIpsRequest{SubnetId: &subnet, IpAddress: &ip})
	return len(holders) > 0, err
}

// servesReleasedInstance is for a backend that Lathe named after a machine. It reports whether the backend is that of an
// earlier machine of the name, which was released and runs on. Such an instance still has the name as its display name.
func (c *compartment) servesReleasedInstance(ctx context.Context, entry backendEntry, m member, name string) (bool, error) {
	namesakes, err := list[core.Instance](ctx, c.client, c.compute.ListInstances, core.ListInstancesRequest{CompartmentId: &c.id, DisplayName: &name})
	hasReleased := slices.ContainsFunc(namesakes, func(raw core.Instance) bool {
		return raw.LifecycleState != core.InstanceLifecycleStateTerminated && raw.FreeformTags[machineTag] != name
	})
	if !hasReleased {
		return false, err
	}
	return c.isAssigned(ctx, m.Subnet, entry.ip)
}

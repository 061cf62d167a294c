package chaos

import (
	"cmp"
	"context"
	"sync"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// This file has the stories whose machines the last release makes, and today's programs delete.

func (s story) surviveRunning(awaitUpgrade func()) {
	m := s.machine(s.name, s.platform.spec)
	inOrder(m.bringUp, func() bool { return m.outlive(awaitUpgrade) }, m.delete)
}

// outlive requires that a running machine is unharmed by the upgrade, and that today's workers know it as the same.
func (m *machine) outlive(awaitUpgrade func()) bool {
	protected := m.protectGuest(m.vm, "the release's machine "+m.name)
	releaseHandle := m.handle
	awaitUpgrade()
	for _, worker := range m.direct {
		m.until("reading "+m.name, func(ctx context.Context) string {
			answer, err := worker.Machines.Get(ctx, &lathev1.GetMachineRequest{Ref: m.order.GetRef(), Handle: releaseHandle})
			report := answer.GetMachine()
			return cmp.Or(m.note(report, "", err), wait.Unless(m.outcomeOf(report) == running, report))
		})
	}
	m.expectAnswer(running, m.createCall(""), m.bootstrapCall(releaseHandle))
	m.count("machines that outlived the release")
	m.release(protected)
	return m.expect(1, "duplicate")
}

// surviveUnconfirmed leaves the bootstrap to today's workers: all of it where the platform can hold a machine, and
// elsewhere the confirmation.
func (s story) surviveUnconfirmed(awaitUpgrade func()) {
	m := s.machine(s.name, s.platform.spec)
	m.until("building "+m.name, func(ctx context.Context) string {
		answer, err := m.sendCreate(ctx, m.client)
		report := answer.GetMachine()
		isBuilt := report.GetState() == lathev1.MachineState_MACHINE_STATE_HELD || m.outcomeOf(report) == running
		return cmp.Or(m.note(report, answer.GetHandle(), err), wait.Unless(isBuilt, report))
	})
	if !m.findVM() {
		return
	}
	built := m.vm.id()
	awaitUpgrade()
	isUp := inOrder(m.confirm, m.findVM)
	if !isUp {
		return
	}
	if m.vm.id() != built {
		m.violate("wrong machine", "the release's %s was %s, and has been replaced by %s", m.name, built, m.vm.id())
	}
	m.count("machines that outlived the release")
	m.delete()
}

func (s story) surviveInCluster(awaitUpgrade func()) {
	c := s.newCluster()
	c.ensure()
	members := c.controlPlane()
	together(members, (*machine).bringUp)
	if s.ctx.Err() != nil {
		return
	}
	// The upgrade must not begin before both are protected.
	var protected sync.WaitGroup
	protected.Add(len(members))
	together(members, func(m *machine) bool {
		return m.outlive(func() {
			protected.Done()
			protected.Wait()
			awaitUpgrade()
		})
	})
	c.ensure()
	together(members, (*machine).delete)
	c.delete()
}

func (s story) surviveManaged(awaitUpgrade func()) {
	if !s.join() {
		return
	}
	found, ok := s.expectVMs(1, "duplicate")
	if !ok {
		return
	}
	protected := s.protectGuest(found[0], "the release's machine "+s.name)
	awaitUpgrade()
	s.count("machines that outlived the release")
	if s.release(protected) {
		s.leave()
	}
}

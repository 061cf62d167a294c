package machine

import (
	"context"
	"time"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// answerLife is how long an answer is believed while the stream does not show the machine.
const answerLife = 30 * time.Second

// answered is what Create, Get and Bootstrap give.
type answered interface {
	GetMachine() *lathev1.Machine
	GetHandle() string
}

// recorder returns what takes a call's outcome into memory.
func recorder[Answer answered](session *workers.Session, m *memory) func(Answer, error) {
	return func(answer Answer, err error) {
		absent := clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_MACHINE_NOT_FOUND
		if err == nil || absent {
			m.answer, m.handle, m.absent, m.asked = answer.GetMachine(), answer.GetHandle(), absent, session.Began
			session.Forgive()
		}
	}
}

// advance acts on the newest that is known of the machine, or finds out.
func (p *pass) advance(ctx context.Context) error {
	spec, m := &p.Object.Spec, p.memory
	if spec.ProviderID == "" && (spec.Binding == nil || spec.Binding.Handle == "") {
		return p.create(ctx)
	}
	if spec.Binding == nil {
		// Someone has brought a provider ID. Whatever has it is looked at, and nothing is created.
		if err := p.bind(ctx); err != nil {
			return err
		}
	}
	current := m.asked.After(p.view.RemovedAt) && time.Since(m.asked) < answerLife
	switch event := p.view.Event; {
	case current && m.absent && spec.ProviderID != "":
		p.failure = &infrav1.Failure{Reason: string(condition.Vanished), Message: "the site has confirmed that the machine is gone, and Lathe did not delete it", Replace: true}
	case p.isOurs(event.GetMachine()) && spec.Binding.Handle != "" && !p.answerIsNewer(event.GetMachine()):
		return p.follow(ctx, event.GetMachine(), event.GetHandle())
	case m.asked.After(p.view.RemovedAt) && p.isOurs(m.answer) && (current || p.isOurs(event.GetMachine())):
		if !p.isOurs(event.GetMachine()) {
			p.Wait(answerLife - time.Since(m.asked))
		}
		return p.follow(ctx, m.answer, spec.Binding.Handle)
	case current && m.absent:
		return p.create(ctx)
	case current && m.answer != nil:
		p.doubt(m.answer)
	default:
		p.get()
	}
	return nil
}

// answerIsNewer prefers an answer to an event of the same moment, since only an answer says why a check has not passed.
func (p *pass) answerIsNewer(event *lathev1.Machine) bool {
	return p.memory.asked.After(p.view.RemovedAt) && p.isOurs(p.memory.answer) && !clients.Newer(event, p.memory.answer)
}

// get settles what the stream cannot: only a worker that has just asked the platform can call a machine absent.
func (p *pass) get() {
	p.hinder(condition.FromError(p.session.Err))
	if binding := p.Object.Spec.Binding; p.ready() {
		request := &lathev1.GetMachineRequest{Ref: p.view.Ref(binding), InlineSite: p.view.Inline, Handle: binding.Handle}
		workers.Call(p.session, p.view.Client.Machines.Get, request, recorder[*lathev1.GetMachineResponse](p.session, p.memory))
	}
}

// doubt deals with a report that is not known to be about this machine.
func (p *pass) doubt(other *lathev1.Machine) {
	spec, id := p.Object.Spec, other.GetProviderId()
	p.Wait(answerLife - time.Since(p.memory.asked))
	switch {
	case other.GetRef().GetOwner() == "" && (id == "" || id == spec.ProviderID):
		// A worker that cannot read a machine's marks reports no owner.
		p.provisioned = condition.FromMachine(other).AsUnknown()
	case spec.Binding.Handle == "" || spec.ProviderID == "":
		p.provisioned = condition.NotOwned.Trouble("the site's machine of this name has another owner")
	default:
		p.failure = &infrav1.Failure{Reason: string(condition.Vanished), Message: "the machine is gone, and another has its name", Replace: true}
	}
}

// follow acts on a report.
func (p *pass) follow(ctx context.Context, report *lathev1.Machine, handle string) error {
	if spec := &p.Object.Spec; spec.ProviderID == "" && report.GetProviderId() != "" {
		spec.ProviderID, spec.Binding.Handle = report.GetProviderId(), handle
		if err := p.Save(ctx); err != nil {
			return err
		}
	}
	m := p.memory
	if step := report.GetReason() + " " + report.GetBootstrap().GetReason(); step != m.step {
		m.step, m.stepSince, m.repeats = step, time.Now(), 0
	}
	p.report, p.provisioned, p.bootstrapped = report, condition.FromMachine(report), condition.FromBootstrap(report.GetBootstrap())
	failed := report.GetState() == lathev1.MachineState_MACHINE_STATE_FAILED
	switch {
	case failed && p.Object.Spec.ProviderID == "":
		return p.createAgain(ctx)
	case failed || report.GetMustLeaveHost():
		// What has never run would fail again from the same spec, unless something else ended it.
		replace := p.hasRun() || report.GetMustLeaveHost() || false
		p.failure = &infrav1.Failure{Reason: p.provisioned.Reason, Message: p.provisioned.Message, Replace: replace}
		return nil
	case report.GetState() == lathev1.MachineState_MACHINE_STATE_DELETING:
		return nil
	}
	return p.bootstrap(ctx)
}

package chaos

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/controller-runtime/pkg/client"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// handOver releases the machine, has another owner adopt it through all workers at once, and has that owner delete it.
func (m *machine) handOver() {
	if !m.bringUp() {
		return
	}
	protected := m.protectGuest(m.vm, "the machine "+m.name+" that changed hands")
	m.until("releasing "+m.name, func(ctx context.Context) string {
		_, err := m.client.Machines.Release(ctx, &lathev1.ReleaseMachineRequest{Ref: m.order.GetRef(), Handle: m.handle})
		return m.failed(err)
	})

	formerOrder := proto.CloneOf(m.order)
	m.order.Ref.Owner = "adopter-of-" + m.name
	m.adopt(m.knownProviderID())

	former := &machine{story: m.story, client: m.client, order: formerOrder}
	former.expectAnswer(notOwned, former.deleteCall(""))
	if m.release(protected) && m.expect(1, "duplicate") {
		m.countHere(handOvers)
		m.delete()
	}
}

// adoptForeign adopts a machine that Lathe did not make, after a dry run, and deletes it.
func (m *machine) adoptForeign() {
	m.administer("making "+m.name, func(context.Context) error { return client.IgnoreAlreadyExists(m.platform.addForeign(m.name)) })
	if !m.findVM() {
		return
	}
	m.expectBoots(1)
	providerID := m.vm.(operableVM).providerID()

	untouched := m.protect(m.vm, "the machine "+m.name+" that was adopted in a dry run")
	m.until("the dry run for "+m.name, func(ctx context.Context) string {
		_, err := m.client.Machines.Adopt(ctx, &lathev1.AdoptMachineRequest{Ref: m.order.GetRef(), ProviderId: providerID, ValidateOnly: true})
		return m.failed(err)
	})
	if !m.release(untouched) {
		return
	}

	protected := m.protectGuest(m.vm, "the adopted machine "+m.name)
	m.adopt(providerID)
	// Bootstrap data must not reach a machine that someone else has set up.
	m.until("bootstrapping "+m.name, func(ctx context.Context) string {
		_, err := m.bootstrapCall(m.handle).send(ctx)
		return m.failed(err)
	})
	stranger := m.machine(m.name, m.platform.spec)
	stranger.order.Ref.Owner = "another"
	stranger.expectAnswer(notOwned, stranger.adoptCall(providerID), stranger.deleteCall(""))
	m.release(protected)
	m.expect(1, "duplicate")
	isGone := m.delete()
	if isGone {
		m.countHere(foreignAdoptions)
	}
}

// adopt calls all workers at once, until each has answered.
func (m *machine) adopt(providerID string) {
	var callers sync.WaitGroup
	for _, worker := range m.direct {
		callers.Go(func() {
			m.until("adopting "+m.name, func(ctx context.Context) string {
				answer, err := worker.Machines.Adopt(ctx, &lathev1.AdoptMachineRequest{Ref: m.order.GetRef(), ProviderId: providerID})
				if err != nil {
					m.countHere("failed calls of Adopt")
				}
				return m.note(answer.GetMachine(), answer.GetHandle(), err)
			})
		})
	}
	callers.Wait()
}

func (m *machine) adoptCall(providerID string) call {
	return call{"Adopt", func(ctx context.Context) (outcome, error) {
		answer, err := m.client.Machines.Adopt(ctx, &lathev1.AdoptMachineRequest{Ref: m.order.GetRef(), ProviderId: providerID})
		return m.outcomeOf(answer.GetMachine()), err
	}}
}

func (m *machine) knownProviderID() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.providerID
}

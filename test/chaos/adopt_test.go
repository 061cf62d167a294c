package chaos

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"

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
	var callers sync.WaitGroup
	for _, worker := range m.direct {
		callers.Go(func() {
			m.until("adopting "+m.name, func(ctx context.Context) string {
				answer, err := worker.Machines.Adopt(ctx, &lathev1.AdoptMachineRequest{Ref: m.order.GetRef(), ProviderId: m.knownProviderID()})
				return m.note(answer.GetMachine(), answer.GetHandle(), err)
			})
		})
	}
	callers.Wait()

	former := &machine{story: m.story, client: m.client, order: formerOrder}
	former.expectAnswer(notOwned, former.deleteCall(""))
	if m.release(protected) && m.expect(1, "duplicate") {
		m.count("adoptions")
		m.delete()
	}
}

func (m *machine) knownProviderID() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.providerID
}

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// operate reboots a machine, stops it and starts it, and then repeats all three requests.
func (m *machine) operate() {
	if !m.bringUp() {
		return
	}
	reboot := m.powerRequest(lathev1.PowerAction_POWER_ACTION_REBOOT)
	stop := m.powerRequest(lathev1.PowerAction_POWER_ACTION_STOP)
	start := m.powerRequest(lathev1.PowerAction_POWER_ACTION_START)

	rebooted := m.power(reboot)
	boots := 2
	if rebooted == lathev1.PowerState_POWER_STATE_UNCONFIRMED {
		// The reboot may have been lost with its worker, and the answer says so.
		m.count("unconfirmed reboots")
		boots = min(boots, m.platform.boots(m.name))
	}
	m.expectBoots(boots)
	m.power(stop)
	m.power(start)
	m.expectBoots(boots + 1)

	protected := m.protectGuest(m.vm, "the machine "+m.name+" whose requests were repeated")
	m.power(reboot)
	m.power(stop)
	m.power(start)
	m.readConsole()
	m.readInventory()
	m.expectBoots(boots + 1)
	if m.release(protected) {
		m.delete()
	}
}

func (m *machine) powerRequest(action lathev1.PowerAction) *lathev1.PowerMachineRequest {
	return &lathev1.PowerMachineRequest{Ref: m.order.GetRef(), Handle: m.handle, Action: action, RequestId: action.String()}
}

// power sends a request to all workers at once, until each says that it has ended, and returns how.
func (m *machine) power(request *lathev1.PowerMachineRequest) lathev1.PowerState {
	states := make([]lathev1.PowerState, len(m.direct))
	var callers sync.WaitGroup
	for i, worker := range m.direct {
		callers.Go(func() { states[i] = m.powerThrough(worker, request) })
	}
	callers.Wait()
	for _, state := range states {
		if state != states[0] && m.ctx.Err() == nil {
			m.violate("wrong answer", "%s of %s ended as %v", request.GetRequestId(), m.name, states)
		}
	}
	m.countHere(powerRequests)
	return states[0]
}

func (m *machine) powerThrough(worker *clients.Client, request *lathev1.PowerMachineRequest) (state lathev1.PowerState) {
	m.until(request.GetRequestId()+" of "+m.name, func(ctx context.Context) string {
		answer, err := worker.Machines.Power(ctx, request)
		if err != nil {
			m.countHere("failed calls of Power")
		}
		state = answer.GetPower().GetState()
		return cmp.Or(m.failed(err), wait.Unless(state != lathev1.PowerState_POWER_STATE_IN_PROGRESS, answer))
	})
	return state
}

// expectBoots waits until the machine runs after so many boots. One more is a violation.
func (m *machine) expectBoots(want int) {
	m.until(fmt.Sprintf("boot %d of %s", want, m.name), func(ctx context.Context) string {
		boots := m.platform.boots(m.name)
		if boots > want {
			m.violate("extra boot", "%s has booted %d times, not %d", m.name, boots, want)
		}
		now, err := m.vm.describe(ctx)
		return wait.Unless(err == nil && now.Running && boots == want, fmt.Sprint(boots, " boots; ", err))
	})
}

// expectRestart switches a managed machine off, and requires that the controller starts it once and reports it ready.
func (m *machine) expectRestart() bool {
	if !m.findVM() {
		return false
	}
	m.patch(&infrav1.LatheMachine{ObjectMeta: m.meta(m.name)}, `{"spec": {"restartPolicy": "UnlessStopped"}}`)
	m.expectBoots(1)
	m.administer("switching off "+m.name, m.vm.(operableVM).switchOff)
	m.expectBoots(2)
	protected := m.protectGuest(m.vm, "the machine "+m.name+" that the controller has started")
	m.until("LatheMachine "+m.name+" to be ready again", func(ctx context.Context) string {
		object := &infrav1.LatheMachine{ObjectMeta: m.meta(m.name)}
		err := m.management.Client.Get(ctx, client.ObjectKeyFromObject(object), object)
		return cmp.Or(wait.Unless(err == nil, err), whyNotReady(object, object.Status.Conditions))
	})
	m.expectBoots(2)
	if !m.release(protected) {
		return false
	}
	m.countHere(controllerStarts)
	return true
}

func (m *machine) readConsole() {
	m.until("the console of "+m.name, func(ctx context.Context) string {
		answer, err := m.client.Machines.Console(ctx, &lathev1.ConsoleMachineRequest{Ref: m.order.GetRef(), Handle: m.handle})
		return cmp.Or(m.failed(err), wait.Unless(answer.GetLog() != "" || answer.GetScreenshot() != nil, "it is empty"))
	})
}

// readInventory requires that no fault makes a site seem to have no images.
func (m *machine) readInventory() {
	m.until("the inventory of "+m.platform.name, func(ctx context.Context) string {
		answer, err := m.client.Sites.Inventory(ctx, &lathev1.InventoryRequest{
			Ref: &lathev1.Selector{Site: m.platform.name}, Kind: lathev1.InventoryKind_INVENTORY_KIND_IMAGE,
		})
		if err == nil && len(answer.GetItems()) == 0 && len(answer.GetGaps()) == 0 {
			m.violate("wrong answer", "%s lists no images", m.platform.name)
		}
		return cmp.Or(m.failed(err), wait.Unless(len(answer.GetItems()) > 0, answer))
	})
}

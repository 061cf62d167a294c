package chaos

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

func (s story) tell() {
	m := s.machine(s.name, s.platform.spec)
	switch s.plot {
	case plain, held, raced:
		m.live()
	case scattered:
		s.raceInFolders()
	case abandoned:
		m.abandon()
	case reborn:
		m.reuseName()
	case envied:
		m.envy()
	case managed:
		s.manage()
	case switchedOff:
		isRestarted := inOrder(s.join, m.expectRestart)
		if isRestarted {
			s.leave()
		}
	case operated:
		m.operate()
	case handedOver:
		m.handOver()
	case adopted:
		m.adoptForeign()
	case planned, replanned:
		s.newPlan().live()
	case importedCold, importedWarm:
		s.importVM()
	case cloned:
		m.copyBeside()
	case restored:
		m.replaceByRestore()
	case unstamped:
		m.copyUnstamped()
	case twinned:
		m.twinUnstamped()
	case moved:
		m.renameAndMove()
	case remarked:
		m.giveToAnotherOwner()
	case unmarked:
		m.removeMarks()
	case templated:
		m.markAsTemplate()
	case cleared:
		m.clearProgress()
	case clustered:
		s.newCluster().live()
	case clusterReborn:
		s.newCluster().reuseName()
	case clusterUnmarked:
		s.newCluster().removeMarks()
	case clusterCloned:
		s.newCluster().copyNetwork()
	}
}

// countHere counts something for the story's platform.
func (s story) countHere(what string) { s.count(what + " on " + s.platform.name) }

// owner is in no other mark, so the administrator can rewrite it by itself.
func (s story) owner() string { return "owner-of-" + s.name }

// machine is what a careful caller remembers of one.
type machine struct {
	story
	order *lathev1.CreateMachineRequest
	// client is the run's, unless the plot keeps to one worker.
	client *clients.Client

	// vm is set once the machine has come up.
	vm vm

	mu sync.Mutex
	// handles has each that the caller was given, oldest first, and handle is the latest.
	handles            []string
	handle, providerID string
	createdAt          *timestamppb.Timestamp
	// notAfter is that of the last Create, and unanswered that of the last one that may yet take effect.
	notAfter, unanswered *timestamppb.Timestamp
	// expiredCreates counts those whose not_after passed before they could build. Each gives the next a second more.
	expiredCreates atomic.Int64
}

func (s story) machine(name, spec string) *machine {
	m := &machine{story: s, client: s.client, order: rig.Order(s.platform.name, name, spec)}
	m.name, m.order.Ref.Owner = name, s.owner()
	return m
}

func (m *machine) live() bool { return m.bringUp() && m.delete() }

func (m *machine) note(report *lathev1.Machine, handle string, err error) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if id := report.GetProviderId(); id != "" && m.providerID != "" && id != m.providerID {
		m.violate("duplicate", "%s was %s, and is %s", m.name, m.providerID, id)
	}
	m.providerID = cmp.Or(m.providerID, report.GetProviderId())
	m.createdAt = cmp.Or(report.GetCreatedAt(), m.createdAt)
	m.keepHandle(handle)
	return m.failed(err)
}

func (m *machine) keepHandle(handle string) {
	m.handle = cmp.Or(handle, m.handle)
	if handle != "" && !slices.Contains(m.handles, handle) {
		m.handles = append(m.handles, handle)
	}
}

func (m *machine) create(ctx context.Context, client *clients.Client) string {
	answer, err := m.sendCreate(ctx, client)
	return m.note(answer.GetMachine(), answer.GetHandle(), err)
}

func (m *machine) sendCreate(ctx context.Context, client *clients.Client) (*lathev1.CreateMachineResponse, error) {
	request := proto.CloneOf(m.order)
	request.NotAfter = timestamppb.New(time.Now().Add(time.Duration(3+m.expiredCreates.Load()) * time.Second))
	if m.plot == held && m.platform.holds {
		request.Bootstrap = nil
	}
	answer, err := client.Machines.Create(ctx, request)
	if clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_CREATE_EXPIRED {
		m.expiredCreates.Add(1)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notAfter = request.GetNotAfter()
	if err != nil && refusalOf(err) == undecided {
		m.unanswered = timestamppb.New(time.Now().Add(max(0, time.Until(request.GetNotAfter().AsTime()))))
	}
	return answer, err
}

func (m *machine) bringUp() bool {
	through := []*clients.Client{m.client}
	if m.plot == raced {
		through = m.direct
	}
	var callers sync.WaitGroup
	for _, client := range through {
		callers.Go(func() {
			m.until("creating "+m.name, func(ctx context.Context) string { return m.create(ctx, client) })
		})
	}
	callers.Wait()
	return m.confirm() && m.findVM()
}

// confirm repeats Bootstrap until the machine is confirmed, after which Lathe has no reason to change it.
func (m *machine) confirm() bool {
	joined := false
	return m.until("bootstrapping "+m.name, func(ctx context.Context) string {
		answer, err := m.client.Machines.Bootstrap(ctx, &lathev1.BootstrapMachineRequest{
			Ref: m.order.GetRef(), Handle: m.handle, Bootstrap: m.order.GetBootstrap(), NodeJoined: joined,
		})
		report := answer.GetMachine()
		if m.mustCreateAgain(report, err) {
			m.count("Creates repeated after a failed build")
			return cmp.Or(m.create(ctx, m.client), "its build has failed")
		}
		joined = joined || report.GetState() == lathev1.MachineState_MACHINE_STATE_RUNNING
		done := report.GetBootstrap().GetConfirmed() && report.GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED
		return cmp.Or(m.note(report, answer.GetHandle(), err), wait.Unless(done, report))
	})
}

func (m *machine) findVM() bool {
	found, ok := m.expectVMs(1, "duplicate")
	if ok {
		m.vm = found[0]
	}
	return ok
}

// expectVMs asks the platform itself for the machines of the story's name, leaving out the administrator's copies.
func (s story) expectVMs(want int, violation string) (found []vm, ok bool) {
	ok = s.administer("counting "+s.name, func(ctx context.Context) (err error) {
		found, err = s.platform.find(ctx, s.name)
		found = slices.DeleteFunc(found, s.isForeign)
		if err == nil && len(found) != want {
			s.violate(violation, "%s has %d machines called %s", s.platform.name, len(found), s.name)
		}
		return err
	})
	return found, ok
}

func (s story) expect(want int, violation string) bool {
	_, ok := s.expectVMs(want, violation)
	return ok
}

func (m *machine) delete() bool {
	m.until("deleting "+m.name, func(ctx context.Context) string {
		answer, err := m.client.Machines.Delete(ctx, &lathev1.DeleteMachineRequest{Ref: m.order.GetRef(), Handle: m.handle, NotAfter: m.unanswered})
		m.keepHandle(answer.GetHandle())
		return cmp.Or(m.failed(err), wait.Unless(answer.GetGone(), answer))
	})
	// The machine may no longer have its name.
	if m.vm != nil {
		if now, _ := m.describe(m.vm); now.exists() {
			m.violate("leak", "%s is gone, but not %v", m.name, slices.Sorted(maps.Keys(now.Parts)))
		}
	}
	if !m.expect(0, "leak") {
		return false
	}
	m.count("lifecycles")
	return true
}

func (m *machine) abandon() {
	ctx, cancel := context.WithTimeout(m.ctx, lateBy*3/4)
	defer cancel()
	m.create(ctx, m.client)
	// Whatever was on its way has arrived by then, and must not have made a machine after gone.
	if m.delete() {
		time.Sleep(2 * lateBy)
		m.expect(0, "leak")
	}
}

func (m *machine) envy() {
	if !m.bringUp() {
		return
	}
	protected := m.protect(m.vm, "another owner's "+m.name)
	stranger := m.machine(m.name, m.platform.spec)
	stranger.order.Ref.Owner = "another"
	stranger.expectAnswer(notOwned, stranger.deleteCall(""))
	stranger.order.Ref.Name = foreignName
	stranger.expectAnswer(gone, stranger.deleteCall(""))
	if m.release(protected) {
		m.delete()
	}
}

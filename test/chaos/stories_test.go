package chaos

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// plot is what a caller does with a name, and is part of that name.
type plot string

const (
	plain plot = "plain"
	// held has the machine built first, and bootstrapped later.
	held plot = "held"
	// raced sends its Create to three workers at once.
	raced plot = "raced"
	// abandoned gives up on a Create that is on its way, and deletes.
	abandoned plot = "abandoned"
	// reborn makes the machine again as soon as it is gone.
	reborn plot = "reborn"
	// envied has another owner try to delete the machine, and the foreign one.
	envied plot = "envied"
	// clustered makes a cluster with two control-plane machines.
	clustered plot = "clustered"
	// managed goes through Cluster API and the controller.
	managed plot = "managed"
)

var plots = []plot{raced, abandoned, envied, managed, clustered, held, reborn, plain, plain, raced, held, plain}

type story struct {
	*run
	platform *platform
	plot     plot
	name     string
}

func (s story) lives() int {
	if s.plot == reborn || s.plot == clustered {
		return 2
	}
	return 1
}

// plan has every plot on every platform in turn, shuffled.
func (r *run) plan(random *rand.Rand, lives int) (stories []story) {
	// KubeVirt has fewer, since its API server would otherwise take most of the time.
	turns := append(slices.Clone(r.platforms), r.platforms[1:]...)
	for i := 0; lives > 0; i++ {
		s := story{run: r, platform: turns[i%len(turns)], plot: plots[i/len(turns)%len(plots)]}
		if s.lives() > lives {
			s.plot = plain
		}
		s.name = fmt.Sprintf("%s-%s-%d", r.name, s.plot, i)
		stories, lives = append(stories, s), lives-s.lives()
	}
	random.Shuffle(len(stories), func(i, j int) { stories[i], stories[j] = stories[j], stories[i] })
	return stories
}

func (s story) tell() {
	m := s.machine(s.name, s.platform.spec)
	switch s.plot {
	case managed:
		s.manage()
	case clustered:
		s.buildCluster()
	case abandoned:
		ctx, cancel := context.WithTimeout(s.ctx, lateBy*3/4)
		defer cancel()
		m.create(ctx, s.client)
		// Whatever was on its way has arrived by then, and must not have made a machine after gone.
		if m.delete() {
			time.Sleep(2 * lateBy)
			m.expect(0, "leak")
		}
	case reborn:
		_ = m.bringUp() && m.delete() && s.machine(s.name, s.platform.spec).live()
	case envied:
		_ = m.bringUp() && m.envy(s.name) && m.envy(foreignName) && m.expect(1, "wrongly deleted") && m.delete()
	default:
		m.live()
	}
}

// machine is what a careful caller remembers of one.
type machine struct {
	story
	order *lathev1.CreateMachineRequest

	mu                 sync.Mutex
	handle, providerID string
	// unanswered is the not_after of the last Create that may yet take effect.
	unanswered *timestamppb.Timestamp
}

func (s story) machine(name, spec string) *machine {
	m := &machine{story: s, order: rig.Order(s.platform.name, name, spec)}
	m.name, m.order.Ref.Owner = name, s.name
	return m
}

func (m *machine) live() bool { return m.bringUp() && m.delete() }

// wrongAnswers are those that no fault excuses.
var wrongAnswers = []lathev1.ErrorReason{
	lathev1.ErrorReason_ERROR_REASON_MACHINE_NOT_FOUND, lathev1.ErrorReason_ERROR_REASON_NAME_TAKEN, lathev1.ErrorReason_ERROR_REASON_NOT_OWNED,
	lathev1.ErrorReason_ERROR_REASON_SPEC_MISMATCH, lathev1.ErrorReason_ERROR_REASON_INVALID_SPEC, lathev1.ErrorReason_ERROR_REASON_SITE_CHANGED,
	lathev1.ErrorReason_ERROR_REASON_INTERNAL,
}

func (s story) failed(err error) string {
	if slices.Contains(wrongAnswers, clients.Reason(err)) {
		s.violate("wrong answer", "%s on %s: %v", s.name, s.platform.name, err)
	}
	return wait.Unless(err == nil, err)
}

func (m *machine) note(report *lathev1.Machine, handle string, err error) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if id := report.GetProviderId(); id != "" && m.providerID != "" && id != m.providerID {
		m.violate("duplicate", "%s was %s, and is %s", m.name, m.providerID, id)
	}
	m.handle, m.providerID = cmp.Or(handle, m.handle), cmp.Or(m.providerID, report.GetProviderId())
	return m.failed(err)
}

func (m *machine) create(ctx context.Context, client *clients.Client) string {
	request := proto.CloneOf(m.order)
	if request.NotAfter = timestamppb.New(time.Now().Add(3 * time.Second)); m.plot == held && m.platform.holds {
		request.Bootstrap = nil
	}
	answer, err := client.Machines.Create(ctx, request)
	if err != nil {
		m.mu.Lock()
		m.unanswered = timestamppb.New(time.Now().Add(max(0, time.Until(request.GetNotAfter().AsTime()))))
		m.mu.Unlock()
	}
	return m.note(answer.GetMachine(), answer.GetHandle(), err)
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
	joined := false
	return m.until("bootstrapping "+m.name, func(ctx context.Context) string {
		answer, err := m.client.Machines.Bootstrap(ctx, &lathev1.BootstrapMachineRequest{
			Ref: m.order.GetRef(), Handle: m.handle, Bootstrap: m.order.GetBootstrap(), NodeJoined: joined,
		})
		report := answer.GetMachine()
		joined = joined || report.GetState() == lathev1.MachineState_MACHINE_STATE_RUNNING
		done := report.GetBootstrap().GetConfirmed() && report.GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED
		return cmp.Or(m.note(report, answer.GetHandle(), err), wait.Unless(done, report))
	}) && m.expect(1, "duplicate")
}

// expect asks the platform itself.
func (s story) expect(want int, violation string) bool {
	return s.until("counting "+s.name, func(context.Context) string {
		count, err := s.platform.instances(s.name)
		if err == nil && count != want {
			s.violate(violation, "%s has %d machines called %s", s.platform.name, count, s.name)
		}
		return wait.Unless(err == nil, err)
	})
}

func (m *machine) delete() bool {
	gone := m.until("deleting "+m.name, func(ctx context.Context) string {
		answer, err := m.client.Machines.Delete(ctx, &lathev1.DeleteMachineRequest{Ref: m.order.GetRef(), Handle: m.handle, NotAfter: m.unanswered})
		m.handle = cmp.Or(answer.GetHandle(), m.handle)
		return cmp.Or(m.failed(err), wait.Unless(answer.GetGone(), answer))
	}) && m.expect(0, "leak")
	if gone {
		m.count("lifecycles")
	}
	return gone
}

// envy deletes as another owner, until it is refused or told that the machine is gone.
func (m *machine) envy(name string) bool {
	return m.until("another owner's Delete of "+name, func(ctx context.Context) string {
		answer, err := m.client.Machines.Delete(ctx, &lathev1.DeleteMachineRequest{Ref: &lathev1.Ref{Site: m.platform.name, Name: name, Owner: "another"}})
		return wait.Unless(answer.GetGone() || clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_NOT_OWNED, err)
	})
}

func (s story) buildCluster() {
	ref, spec := &lathev1.Ref{Site: s.platform.name, Name: s.name, Owner: s.name}, rig.Decode(s.platform.clusterSpec, &lathev1.ClusterSpec{})
	var (
		handle   string
		notAfter *timestamppb.Timestamp
	)
	s.until("making cluster "+s.name, func(ctx context.Context) string {
		notAfter = timestamppb.New(time.Now().Add(3 * time.Second))
		answer, err := s.client.Clusters.Ensure(ctx, &lathev1.EnsureClusterRequest{Ref: ref, Handle: handle, Spec: spec, NotAfter: notAfter})
		handle = cmp.Or(answer.GetHandle(), handle)
		return cmp.Or(s.failed(err), wait.Unless(answer.GetCluster().GetState() == lathev1.ClusterState_CLUSTER_STATE_READY, answer))
	})
	var members sync.WaitGroup
	for _, suffix := range []string{"-a", "-b"} {
		m := s.machine(s.name+suffix, s.platform.memberSpec)
		m.order.Spec.Role, m.order.Cluster = "ControlPlane", &lathev1.ClusterInfo{Name: s.name, Spec: spec}
		members.Go(func() { m.live() })
	}
	members.Wait()
	if s.ctx.Err() == nil && s.platform.members != nil && len(s.platform.members(s.name)) > 0 {
		s.violate("leak", "the load balancer of %s still has %v", s.name, s.platform.members(s.name))
	}
	s.until("deleting cluster "+s.name, func(ctx context.Context) string {
		answer, err := s.client.Clusters.Delete(ctx, &lathev1.DeleteClusterRequest{Ref: ref, Handle: handle, NotAfter: notAfter})
		return cmp.Or(s.failed(err), wait.Unless(answer.GetGone(), answer))
	})
}

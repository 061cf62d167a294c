package workers

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

// Session is one object's dealings with workers: a place on a stream, and at most one call at a time. Only that
// object's reconciles use it, and nothing in it has to survive a restart.
type Session struct {
	// Err is the last call's, and Began and Ended are its times.
	Err          error
	Began, Ended time.Time
	// Unanswered is true if a call that builds may have had, or may yet have, an effect that nobody heard of.
	Unanswered bool

	hub  *Hub
	wake func(Urgency)
	// outcome is nil unless a call is under way.
	outcome  chan func()
	failures int
	retryAt  time.Time
	inputs   string

	stream     *stream
	name       string
	recoveries int
	// removedAt is guarded by the stream.
	removedAt time.Time
}

// Urgency is a priority in a controller's queue.
type Urgency int

// A turn is what users wait for: a machine has come up, or gone down, or gone. It goes before a burst's other work.
// A machine that has been built comes next, so that its id is saved by the time that it runs.
const (
	Usual Urgency = 0
	Built Urgency = 50
	Turn  Urgency = 100
)

// NewSession returns a session that calls wake when there is news.
func (h *Hub) NewSession(wake func(Urgency)) *Session { return &Session{hub: h, wake: wake} }

// Call starts an RPC. A later Collect runs then.
func Call[Request proto.Message, Answer any](
	s *Session, rpc func(context.Context, Request, ...grpc.CallOption) (Answer, error), request Request, then func(Answer, error),
) {
	Go(s, s.hub.timing.CallTimeout, func(ctx context.Context) (Answer, error) {
		answer, err := rpc(ctx, request)
		calls.WithLabelValues(strings.TrimSuffix(string(proto.MessageName(request).Name()), "Request"), cmp.Or(condition.FromError(err).Reason, "OK")).Inc()
		return answer, err
	}, then)
}

// Go is Call for any slow work.
func Go[Answer any](s *Session, timeout time.Duration, work func(context.Context) (Answer, error), then func(Answer, error)) {
	outcome := make(chan func(), 1)
	s.outcome, s.Began = outcome, time.Now()
	go func() {
		ctx, cancel := context.WithTimeout(s.hub.ctx, timeout)
		defer cancel()
		answer, err := work(ctx)
		if err != nil && s.hub.ctx.Err() != nil {
			// The controller is stopping, which says nothing of the worker. The next controller makes the call again.
			return
		}
		outcome <- func() {
			s.end(err)
			then(answer, err)
		}
		s.wake(Usual)
	}()
}

// Collect takes in the outcome of the call, if it has ended.
func (s *Session) Collect() {
	select {
	case apply := <-s.outcome:
		s.outcome = nil
		apply()
	default:
	}
}

func (s *Session) end(err error) {
	s.Ended = time.Now()
	if err == nil {
		s.Forgive()
		return
	}
	s.Err = err
	s.retryAt = s.Ended.Add(max(clients.RetryDelay(err), Backoff(time.Second/2, s.failures, time.Minute)))
	s.failures++
}

// Backoff doubles a wait for each repeat up to a limit, and spreads it so that a fleet does not call in step.
func Backoff(first time.Duration, repeats int, limit time.Duration) time.Duration {
	wait := min(first<<min(repeats, 16), limit)
	return wait + rand.N(wait/5+1)
}

// Busy is true while a call is under way.
func (s *Session) Busy() bool { return s.outcome != nil }

// RetryIn is how long the last error asks the next call to wait.
func (s *Session) RetryIn() time.Duration { return max(0, time.Until(s.retryAt)) }

// Forgive forgets the last error.
func (s *Session) Forgive() { s.Err, s.failures, s.retryAt = nil, 0, time.Time{} }

// Track forgives an error once what the calls are made of has changed, and reports whether it has.
func (s *Session) Track(inputs string) (changed bool) {
	if changed = inputs != s.inputs; changed {
		s.inputs = inputs
		s.Forgive()
	}
	return changed
}

// Reserve gives a call that builds its not_after. The caller saves the binding before it calls, so that whoever
// deletes later knows how long to wait.
func (s *Session) Reserve(binding *infrav1.Binding) *timestamppb.Timestamp {
	if window := s.hub.timing.CallTimeout; time.Until(binding.NotAfter.Time) < window/2 {
		binding.NotAfter = metav1.NewTime(time.Now().Add(window + time.Second).Truncate(time.Second))
	}
	return timestamppb.New(binding.NotAfter.Time)
}

// Outstanding is a Delete's not_after.
func (s *Session) Outstanding(binding *infrav1.Binding) *timestamppb.Timestamp {
	if !s.Unanswered || binding.NotAfter.IsZero() {
		return nil
	}
	return timestamppb.New(binding.NotAfter.Time)
}

// SiteFor picks between the site that an object now names, if any, and the one in its binding. A handle keeps calls
// off another platform. Without one, the object stays where something may have been built.
func (s *Session) SiteFor(named *infrav1.Site, binding *infrav1.Binding) *infrav1.Site {
	if binding != nil && (named == nil || binding.Handle == "" && (s.Unanswered || s.Busy())) {
		return &binding.Site
	}
	return named
}

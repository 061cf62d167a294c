package machines

import (
	"context"
	"sync"
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/share"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// A follow-up is a goroutine that takes a machine's remaining steps after the call has been answered, such as starting
// the VM when its clone ends. Correctness never depends on it: if it is lost, the next Create, Bootstrap or Power takes
// the same steps.
const (
	followUpLife = 2 * time.Hour
	stepTimeout  = 2 * time.Minute
	// maxLag is how long reports may go on without showing what a call has stored.
	maxLag = 2 * time.Minute
	// followUpMemory bounds the memory of all follow-ups together, which is 240 MiB with the limit's reserve. Each
	// counts as followUpSize plus its undelivered bootstrap data.
	followUpMemory = 160 << 20
	followUpSize   = 16 << 10
)

// job is what a follow-up needs from its call.
type job struct {
	data *backend.Data
	// specHash is empty if the call had no spec.
	specHash string
	// asked is when the call started the follow-up. A machine created later is a different one with the same name,
	// and the follow-up leaves it alone.
	asked time.Time
	// withdraw has the marks of a build that lost a race, and whose Create was refused. The job then only removes that
	// build.
	withdraw *backend.Marks
	// powerID is the id of a power request. The job then only finishes that request.
	powerID string
}

// done is true when there is nothing left that the job could do.
func (j job) done(r *watchcache.Report) bool {
	if j.withdraw != nil {
		return len(r.Duplicates) == 0 && !isToWithdraw(r.Machine, *j.withdraw)
	}
	if r.Status.Final() || r.Created.After(j.asked) {
		return true
	}
	if j.powerID != "" {
		return j.powerHasEnded(r)
	}
	return !r.Unmarked && !hasStep(r.Machine) && (r.HasData() || j.data == nil)
}

// powerHasEnded is done for a power request. A report that does not know the request may be from before it was stored,
// since a watch or a list can lag. Only later does that mean that someone has reverted the machine.
func (j job) powerHasEnded(r *watchcache.Report) bool {
	if r.Power.ID == j.powerID {
		return !r.Power.InProgress()
	}
	return r.Power.Remembers(j.powerID) || r.Observed.Sub(j.asked) > maxLag
}

// due is true when a step can be taken now.
func (j job) due(r *watchcache.Report) bool {
	if j.powerID != "" {
		// Only the backend can tell, so each change is worth a try.
		return true
	}
	canDeliver := j.data != nil && stateOf(r.Machine).state == backend.Held
	return canDeliver || r.Step.State == backend.StepDue
}

// period is the longest that the follow-up waits for the watch. A power request has deadlines, which no watch reports.
func (j job) period() time.Duration {
	if j.powerID != "" {
		return pollDelay
	}
	return retryDelay
}

// queue is where the job's steps wait their turn.
func (j job) queue(c *call) site.QueueName {
	if j.powerID != "" {
		return site.Powers
	}
	return c.bootstrapQueue()
}

// followUps has the running follow-ups.
type followUps struct {
	// Cancelling waiting stops the follow-ups between steps. Cancelling stepping also aborts the steps in flight.
	waiting, stepping       context.Context
	endWaiting, endStepping context.CancelFunc
	memory                  *share.Limit
	running                 sync.WaitGroup

	mu     sync.Mutex
	active map[followUpKey]struct{}
}

// followUpKey identifies a follow-up. A machine can have one with bootstrap data beside one without, so that data
// which arrives while the machine is being built is not dropped as a repeat.
type followUpKey struct {
	machine  identity
	created  int64
	withData bool
	// withdraw and powerID are the job's.
	withdraw *backend.Marks
	powerID  string
}

func newFollowUps() *followUps {
	f := &followUps{memory: share.NewLimit(followUpMemory, "the limit on follow-ups"), active: map[followUpKey]struct{}{}}
	f.waiting, f.endWaiting = context.WithCancel(context.Background())
	f.stepping, f.endStepping = context.WithCancel(context.Background())
	return f
}

// start runs work in a goroutine, unless a follow-up with the same key is running, the lathe-server is stopping, or
// size would exceed the holder's share of followUpMemory.
func (f *followUps) start(key followUpKey, holder share.Holder, size int64, work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, running := f.active[key]
	if running || f.waiting.Err() != nil {
		return
	}
	release, err := f.memory.Take(holder, size)
	if err != nil {
		return
	}
	f.active[key] = struct{}{}
	f.running.Go(func() {
		work()
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.active, key)
		release()
	})
}

func (f *followUps) stop(ctx context.Context) {
	f.mu.Lock()
	f.endWaiting()
	f.mu.Unlock()
	defer f.endStepping()
	unregister := context.AfterFunc(ctx, f.endStepping)
	defer unregister()
	f.running.Wait()
}

// followUp starts a follow-up if report leaves the job unfinished.
func (c *call) followUp(report *watchcache.Report, j job) {
	j.asked = c.now()
	if report.Created.After(j.asked) {
		// Another lathe-server's clock is ahead.
		j.asked = report.Created
	}
	if report.HasData() {
		j.data = nil
	}
	if j.done(report) {
		return
	}
	size := int64(followUpSize)
	if j.data != nil {
		size += int64(len(j.data.Content))
	}
	s := c.service
	// The follow-up uses the shares of the client that asked for it.
	ctx := access.With(context.Background(), c.Caller)
	// The handle pins the follow-up to this platform, even if the site's configuration changes.
	req := &lathev1.GetMachineRequest{Ref: c.ref, InlineSite: c.inline, Handle: c.view().handle(report)}
	key := followUpKey{
		machine: identity{platformID: c.platformID, key: c.key()}, created: createdMillis(report),
		withData: j.data != nil, withdraw: j.withdraw, powerID: j.powerID,
	}
	s.followUps.start(key, c.Holder, size, func() {
		err := s.follow(ctx, req, j)
		if err != nil && !fault.Is(err, fault.MachineNotFound) && !fault.Is(err, fault.MachineDeleting) {
			s.log.Warn("left a machine for the next call to finish",
				"site", req.GetRef().GetSite(), "machine", req.GetRef().GetName(), "error", err)
		}
	})
}

func (s *Service) follow(ctx context.Context, req request, j job) (err error) {
	defer fault.Recover(s.log, &err)
	for {
		c, err := s.begin(ctx, req)
		if err != nil {
			return err
		}
		if done, err := c.followUntilReload(j); done || err != nil {
			return err
		}
	}
}

// followUntilReload takes a step whenever the watch cache shows that one is due, and also on a timer, in case the watch
// is broken or a step failed. It returns done == false when the configuration is reloaded. It releases c's lease.
func (c *call) followUntilReload(j job) (done bool, err error) {
	defer c.Release()
	reader := c.Cache.Follow(c.ref.GetName())
	defer reader.Close()
	timer := c.service.clock.NewTimer(j.period())
	defer timer.Stop()
	// While resting, only the timer starts a step. A failed step changes the report, which would otherwise trigger
	// an immediate retry.
	resting := false
	for {
		select {
		case <-c.service.followUps.waiting.Done():
			return true, c.service.followUps.waiting.Err()
		case <-c.Reloaded:
			return false, nil
		case <-timer.Chan():
		case <-reader.Changed():
			report, _ := c.Cache.Get(c.ref.GetName())
			if report != nil && j.done(report) {
				return true, nil
			}
			if report == nil || resting || !j.due(report) {
				continue
			}
		}

		report, err := c.step(j)
		if err == nil && j.done(report) {
			return true, nil
		}
		if err != nil && !worthRepeating(err) {
			return true, err
		}
		if c.now().Sub(j.asked) > followUpLife {
			return true, fault.New(fault.TimedOut, "it is still unfinished after %s", followUpLife)
		}
		resting = err != nil || report.Step.State == backend.StepFailed || report.Step.State == backend.StepPolling || j.due(report)
		timer.Reset(j.restTime(report, err))
	}
}

func (c *call) step(j job) (report *watchcache.Report, err error) {
	ctx, cancel := context.WithTimeout(c.service.followUps.stepping, stepTimeout)
	defer cancel()
	err = c.change(ctx, j.queue(c), func(ctx context.Context) error {
		report, err = c.work(ctx, j)
		return err
	})
	return report, err
}

// work reads the machine, and does what is left of a job.
func (c *call) work(ctx context.Context, j job) (*watchcache.Report, error) {
	if j.withdraw != nil {
		return c.withdraw(ctx, *j.withdraw)
	}
	seen, err := c.findExisting(ctx)
	if err != nil {
		return nil, err
	}
	err = c.checkIsRequested(seen.report.Machine, j.specHash)
	isRaceOpen := seen.report.IsDisposable() && len(seen.found) > 1
	if err != nil && isRaceOpen {
		// A refused build has overtaken this job's. Its lathe-server is about to withdraw it.
		return nil, fault.New(fault.BackendBusy, "another build of the name is ahead").After(pollDelay)
	}
	if err != nil {
		return nil, err
	}
	if j.done(seen.report) {
		return seen.report, nil
	}
	switch j.powerID {
	case "":
		return c.advance(ctx, seen, backend.Goal{Data: j.data})
	case seen.report.Power.ID:
		return c.continuePower(ctx, seen)
	default:
		// The platform does not show the request yet.
		return seen.report, nil
	}
}

func worthRepeating(err error) bool {
	cause := fault.From(err)
	return cause.RetryAfter > 0 || cause.Reason == fault.TimedOut || cause.Reason == fault.BackendError
}

func (j job) restTime(report *watchcache.Report, err error) time.Duration {
	switch {
	case err != nil && fault.From(err).RetryAfter > 0:
		return fault.From(err).RetryAfter
	case err != nil:
		return retryDelay
	case report.Step.State == backend.StepPolling:
		return pollDelay
	}
	return j.period()
}

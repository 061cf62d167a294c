package machines

import (
	"context"
	"fmt"

	"google.golang.org/grpc"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/share"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// maxStreams is the limit on open Watch streams at one lathe-server.
const maxStreams = 1000

func newStreamLimit() *share.Limit {
	return share.NewLimit(maxStreams, fmt.Sprintf("this worker's limit of %d Watch streams", maxStreams))
}

// Watch streams changes from the site's watch cache until the caller disconnects, or the site is reconfigured or
// reaches a different platform.
func (s *Service) Watch(req *lathev1.WatchMachinesRequest, out grpc.ServerStreamingServer[lathev1.WatchMachinesResponse]) error {
	ctx := out.Context()
	selector := req.GetRef()
	release, err := s.streams.Take(share.Holder{Client: access.From(ctx).Name(), Tenant: selector.GetTenant()}, 1)
	if err != nil {
		return fault.New(fault.TooManyStreams, "%v", err)
	}
	defer release()
	lease, err := s.acquire(ctx, req)
	if err != nil {
		return err
	}
	defer lease.Release()
	w := &stream{
		out: out, selector: selector, cache: lease.Cache, reader: lease.Cache.Follow(selector.GetName()),
		view: view{site: selector.GetSite(), backend: lease.Driver.Name, scope: lease.Scope},
		sent: map[string]*watchcache.Report{},
	}
	defer w.reader.Close()

	reloaded := lease.Reloaded
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-w.reader.Changed():
			if err := w.catchUp(); err != nil {
				return err
			}
		case <-reloaded:
			again, err := s.acquire(ctx, req)
			if err != nil {
				return err
			}
			again.Release()
			if again.Cache != lease.Cache {
				return fault.New(fault.StreamReset, "the site was reconfigured")
			}
			reloaded = again.Reloaded
		}
	}
}

// stream is the state of one Watch call, including what has been sent to it.
type stream struct {
	out      grpc.ServerStreamingServer[lathev1.WatchMachinesResponse]
	selector *lathev1.Selector
	cache    *watchcache.Cache
	reader   *watchcache.Reader
	view     view

	health watchcache.Health
	synced bool
	sent   map[string]*watchcache.Report
}

func (w *stream) catchUp() error {
	health := w.cache.Health()
	if w.synced && health.PlatformID != w.view.platformID {
		return fault.New(fault.StreamReset, "the site now leads to another platform")
	}
	w.view.platformID = health.PlatformID

	// After an outage, send Healthy only after the changed machines, so that the caller never takes stale reports as
	// current.
	recovering := w.synced && health.State == watchcache.Healthy
	if !recovering {
		if err := w.sendHealth(health); err != nil {
			return err
		}
	}
	if !w.synced && health.State != watchcache.Healthy {
		return nil
	}
	for _, name := range w.reader.Take() {
		if err := w.sendMachine(name); err != nil {
			return err
		}
	}
	if recovering {
		return w.sendHealth(health)
	}
	if w.synced {
		return nil
	}
	w.synced = true
	return w.out.Send(&lathev1.WatchMachinesResponse{
		Event: &lathev1.WatchMachinesResponse_Synced_{Synced: &lathev1.WatchMachinesResponse_Synced{}},
	})
}

func (w *stream) sendHealth(health watchcache.Health) error {
	if health == w.health {
		return nil
	}
	w.health = health
	return w.out.Send(&lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Health{Health: health.Proto()}})
}

// sendMachine sends one machine's report if it has changed. It reads the watch cache at the time of sending, so that
// a slow reader gets the latest report.
func (w *stream) sendMachine(name string) error {
	report, health := w.cache.Get(name)
	if health.PlatformID != w.view.platformID {
		return fault.New(fault.StreamReset, "the site now leads to another platform")
	}
	if report != nil && !selects(w.selector, report) {
		report = nil
	}
	last := w.sent[name]
	switch {
	case watchcache.Same(last, report):
		return nil
	case report == nil:
		delete(w.sent, name)
		return w.out.Send(&lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Removed{Removed: w.view.ref(last)}})
	default:
		w.sent[name] = report
		return w.out.Send(&lathev1.WatchMachinesResponse{
			Event:  &lathev1.WatchMachinesResponse_Machine{Machine: w.view.machine(report)},
			Handle: w.view.handle(report),
		})
	}
}

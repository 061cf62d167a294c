package clients

import (
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Watch yields the events of MachineService's Watch, and opens a new stream whenever one breaks.
//
// A break shows as a health event in state CONNECTING, with the cause as its message. The new stream
// brings a whole new snapshot, then a removed event for each machine that went in the meantime, then
// another synced.
//
// An error is the last thing yielded. It comes when ctx ends, the client is closed, or a worker refuses the
// request in a way that waiting does not help.
func (c *Client) Watch(ctx context.Context, request *lathev1.WatchMachinesRequest) iter.Seq2[*lathev1.WatchMachinesResponse, error] {
	return func(yield func(*lathev1.WatchMachinesResponse, error) bool) {
		w := watcher{machines: c.Machines, request: request, yield: yield, known: map[string]*lathev1.Ref{}}
		if err := w.run(ctx); err != nil {
			yield(nil, err)
		}
	}
}

type watcher struct {
	machines lathev1.MachineServiceClient
	request  *lathev1.WatchMachinesRequest
	yield    func(*lathev1.WatchMachinesResponse, error) bool
	// known has the machines that the reader believes exist.
	known map[string]*lathev1.Ref
	// failures counts the streams that broke since the last whole snapshot.
	failures int
}

// run returns nil if the reader stops.
func (w *watcher) run(ctx context.Context) error {
	var lostAt time.Time
	for {
		err := w.stream(ctx)
		if err == nil {
			return nil
		}
		w.failures++
		if w.failures == 1 {
			lostAt = time.Now()
		}
		wait, transient := retryWait(err, w.failures)
		// A stream that a proxy resets ends as Internal, without a reason.
		reset := status.Code(err) == codes.Internal && Reason(err) == lathev1.ErrorReason_ERROR_REASON_UNSPECIFIED
		if !transient && !reset {
			return err
		}
		health := &lathev1.SiteHealth{
			State:   lathev1.HealthState_HEALTH_STATE_CONNECTING,
			Message: status.Convert(err).Message(),
			Since:   timestamppb.New(lostAt),
		}
		if !w.yield(&lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Health{Health: health}}, nil) {
			return nil
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// stream follows one stream to its end. It returns nil if the reader stops.
func (w *watcher) stream(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := w.machines.Watch(ctx, w.request)
	unseen := maps.Clone(w.known)
	for err == nil {
		var event *lathev1.WatchMachinesResponse
		if event, err = stream.Recv(); err == nil && !w.deliver(event, unseen) {
			return nil
		}
	}
	if errors.Is(err, io.EOF) {
		return status.Error(codes.Unavailable, "the worker ended the stream")
	}
	return err
}

// deliver passes an event on, and reports whether the reader wants more. The known machines that this
// stream has not mentioned yet are in unseen.
func (w *watcher) deliver(event *lathev1.WatchMachinesResponse, unseen map[string]*lathev1.Ref) bool {
	switch {
	case event.GetMachine() != nil:
		ref := event.GetMachine().GetRef()
		w.known[ref.GetName()] = proto.CloneOf(ref)
		delete(unseen, ref.GetName())
	case event.GetRemoved() != nil:
		delete(w.known, event.GetRemoved().GetName())
		delete(unseen, event.GetRemoved().GetName())
	case event.GetSynced() != nil:
		w.failures = 0
		for _, name := range slices.Sorted(maps.Keys(unseen)) {
			missed := &lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Removed{Removed: unseen[name]}}
			if !w.deliver(missed, unseen) {
				return false
			}
		}
	}
	return w.yield(event, nil)
}

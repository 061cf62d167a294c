package clients_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// fakeStream has events in the form "+a -a synced", and the error that ends them.
type fakeStream struct {
	events string
	end    error
}

func (w *fakeWorker) Watch(_ *lathev1.WatchMachinesRequest, stream grpc.ServerStreamingServer[lathev1.WatchMachinesResponse]) error {
	next := w.streams[w.calls.Add(1)-1]
	for word := range strings.FieldsSeq(next.events) {
		event, ref := &lathev1.WatchMachinesResponse{}, &lathev1.Ref{Name: word[1:]}
		switch word[0] {
		case '+':
			event.Event = &lathev1.WatchMachinesResponse_Machine{Machine: &lathev1.Machine{Ref: ref}}
		case '-':
			event.Event = &lathev1.WatchMachinesResponse_Removed{Removed: ref}
		default:
			event.Event = &lathev1.WatchMachinesResponse_Synced_{Synced: &lathev1.WatchMachinesResponse_Synced{}}
		}
		if err := stream.Send(event); err != nil {
			return err
		}
	}
	return next.end
}

func TestWatchReportsMissedRemovalsOnlyAfterAWholeSnapshot(t *testing.T) {
	t.Parallel()
	address, _ := serve(t, &fakeWorker{streams: []fakeStream{
		{"+a +b +c synced -c", refusal(t, codes.Unavailable, "STREAM_RESET", time.Millisecond)},
		{"+d", nil},
		{"+b synced", status.Error(codes.Unavailable, "")},
		{"+b synced", refusal(t, codes.FailedPrecondition, "SITE_UNKNOWN", 0)},
	}})
	var seen []string
	for event, err := range connect(t, address).Watch(t.Context(), &lathev1.WatchMachinesRequest{}) {
		switch {
		case err != nil:
			seen = append(seen, clients.Reason(err).String())
		case event.GetMachine() != nil:
			seen = append(seen, "+"+event.GetMachine().GetRef().GetName())
		case event.GetRemoved() != nil:
			seen = append(seen, "-"+event.GetRemoved().GetName())
		case event.GetSynced() != nil:
			seen = append(seen, "synced")
		case event.GetHealth().GetState() == lathev1.HealthState_HEALTH_STATE_CONNECTING:
			seen = append(seen, "|")
		}
	}
	assert.Equal(t, "+a +b +c synced -c | +d | +b -a -d synced | +b synced ERROR_REASON_SITE_UNKNOWN", strings.Join(seen, " "))
}

func TestWatchEndsWithItsContextWhileWaitingToReconnect(t *testing.T) {
	t.Parallel()
	address, _ := serve(t, &fakeWorker{streams: []fakeStream{{"", refusal(t, codes.ResourceExhausted, "TOO_MANY_STREAMS", time.Hour)}}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, last = range connect(t, address).Watch(ctx, &lathev1.WatchMachinesRequest{}) {
		cancel()
	}
	assert.Equal(t, codes.Canceled, status.Code(last))
}

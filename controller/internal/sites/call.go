package sites

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

var (
	openStreams = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "lathe_controller_streams", Help: "Watch streams that the controller keeps open.",
	})
	calls = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "lathe_controller_calls_total", Help: "Calls to workers, by request and by the reason of their error, or OK.",
	}, []string{"request", "reason"})
)

// Queue names a Limiter's queue for this site. Each kind of call has its own, so that no kind waits behind another.
func (s Snapshot) Queue(kind string) string {
	return s.Site + "/" + target.Fingerprint(s.Inline) + "/" + kind
}

// Call makes one RPC within the call timeout, and counts it. The caller has a place in the site's queue.
func Call[Request proto.Message, Response any](
	ctx context.Context, source *Source, rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, source.hub.timing.CallTimeout)
	defer cancel()
	response, err := rpc(ctx, request)
	name := strings.TrimSuffix(string(proto.MessageName(request).Name()), "Request")
	reason := cmp.Or(condition.FromError(err).Reason, "OK")
	calls.WithLabelValues(name, reason).Inc()
	return response, err
}

// NotAfter returns the not_after for a call that builds and starts now. It is in whole seconds, as a binding stores it.
func (s *Source) NotAfter(now time.Time) metav1.Time {
	return metav1.NewTime(now.Add(s.hub.timing.CallTimeout + time.Second).Truncate(time.Second))
}

// NotAfterOf returns a binding's not_after for a request. It is nil if every call that builds was answered.
func NotAfterOf(binding *infrav1.Binding) *timestamppb.Timestamp {
	if binding.NotAfter.IsZero() {
		return nil
	}
	return timestamppb.New(binding.NotAfter.Time)
}

// Package rpc builds the worker's gRPC server, with its limits and interceptors.
package rpc

import (
	"context"
	"log/slog"
	"time"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	validation "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/protovalidate"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc/filters"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	maxRequestBytes = 2 << 20
	// maxCallTime bounds every unary call, also one from grpcurl, which sets no deadline.
	maxCallTime = 2 * time.Minute
	// maxConnectionAge makes clients reconnect and resolve the workers' addresses again, so that new workers get
	// traffic.
	maxConnectionAge = 5 * time.Minute
)

// NewServer returns a server with no services. Its streams end when stopping does, so that a graceful
// stop has only unary calls to wait for. Without a guard it serves plaintext, and refuses nobody.
func NewServer(stopping context.Context, log *slog.Logger, registry prometheus.Registerer, guard *Guard) *grpc.Server {
	metrics := grpcprom.NewServerMetrics(grpcprom.WithServerHandlingTimeHistogram())
	registry.MustRegister(metrics)
	onPanic := recovery.WithRecoveryHandler(func(value any) error { return fault.Panic(log, value) })

	return grpc.NewServer(
		grpc.Creds(guard.credentials()),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxConcurrentStreams(maxCallsPerConnection),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.StatsHandler(connectionReads{}),
		grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: maxConnectionAge, Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second, PermitWithoutStream: true}),
		grpc.StatsHandler(otelgrpc.NewServerHandler(otelgrpc.WithFilter(filters.Not(filters.HealthCheck())))),
		grpc.ChainUnaryInterceptor(
			metrics.UnaryServerInterceptor(),
			logging.UnaryServerInterceptor(callLogger(log), logOptions()...),
			audit(log),
			unaryErrors,
			recovery.UnaryServerInterceptor(onPanic),
			guard.unary,
			validation.UnaryServerInterceptor(strictValidator{}),
			limitCallTime,
		),
		grpc.ChainStreamInterceptor(
			metrics.StreamServerInterceptor(),
			logging.StreamServerInterceptor(callLogger(log), logOptions()...),
			streamErrors,
			recovery.StreamServerInterceptor(onPanic),
			guard.stream,
			validation.StreamServerInterceptor(strictValidator{}),
			endStreamsWhen(stopping),
		),
	)
}

func limitCallTime(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, maxCallTime)
	defer cancel()
	return handler(ctx, req)
}

func endStreamsWhen(stopping context.Context) grpc.StreamServerInterceptor {
	return func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx, cancel := context.WithCancelCause(stream.Context())
		defer cancel(nil)
		defer context.AfterFunc(stopping, func() { cancel(fault.New(fault.StreamReset, "the worker is stopping")) })()
		return handler(service, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx})
	}
}

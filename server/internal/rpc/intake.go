package rpc

import (
	"context"
	"slices"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
)

// These limit the memory that one connection's requests use before a site's queue can refuse them. Without them, gRPC
// would read every request of a flood at once.
const (
	maxCallsPerConnection = 2048
	readsPerConnection    = 8
	// A call whose request has not been read yet buffers at most streamWindow bytes.
	streamWindow     = 64 << 10
	connectionWindow = 4 << 20
)

type readsKey struct{}

// connectionReads is a stats.Handler that gives each connection its own semaphore for reading requests, so that a slow
// client does not hold up the others.
type connectionReads struct{}

func (connectionReads) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return context.WithValue(ctx, readsKey{}, semaphore.NewWeighted(readsPerConnection))
}

func (connectionReads) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }
func (connectionReads) HandleRPC(context.Context, stats.RPCStats)                       {}
func (connectionReads) HandleConn(context.Context, stats.ConnStats)                     {}

// Paced registers services so that each connection reads at most readsPerConnection unary requests at a time. Server
// must come from NewServer.
type Paced struct{ Server *grpc.Server }

// RegisterService implements grpc.ServiceRegistrar.
func (p Paced) RegisterService(service *grpc.ServiceDesc, implementation any) {
	paced := *service
	paced.Methods = slices.Clone(service.Methods)
	for i, method := range service.Methods {
		paced.Methods[i].Handler = func(server any, ctx context.Context, read func(any) error, next grpc.UnaryServerInterceptor) (any, error) {
			return method.Handler(server, ctx, func(request any) error {
				reads := ctx.Value(readsKey{}).(*semaphore.Weighted)
				if err := reads.Acquire(ctx, 1); err != nil {
					return status.FromContextError(err).Err()
				}
				defer reads.Release(1)
				return read(request)
			}, next)
		}
	}
	p.Server.RegisterService(&paced, implementation)
}

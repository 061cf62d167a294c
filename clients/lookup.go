package clients

import (
	"context"
	"time"

	"google.golang.org/grpc/resolver"
)

// lookupInterval is how often gRPC is asked to look a name up again. It does so at most every 30 s.
const lookupInterval = 5 * time.Second

// repeatedLookups finds workers that have been added. gRPC's own resolver looks only when a connection ends.
type repeatedLookups struct{ resolver.Builder }

func (b repeatedLookups) Build(target resolver.Target, conn resolver.ClientConn, options resolver.BuildOptions) (resolver.Resolver, error) {
	inner, err := b.Builder.Build(target, conn, options)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for sleep(ctx, lookupInterval) == nil {
			inner.ResolveNow(resolver.ResolveNowOptions{})
		}
	}()
	return lookups{inner, stop}, nil
}

type lookups struct {
	resolver.Resolver
	stop context.CancelFunc
}

func (l lookups) Close() {
	l.stop()
	l.Resolver.Close()
}

package rpc

import (
	"context"
	"time"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Guard requires a client certificate from every caller, and authorizes each call by the certificate's common name.
type Guard struct {
	Files *pki.Files
	// Fixed has the access rules from flags. Clients returns those from the config, and a channel that is closed when
	// they change.
	Fixed   []*configpb.Client
	Clients func() ([]*configpb.Client, <-chan struct{})
}

func (g *Guard) credentials() credentials.TransportCredentials {
	if g == nil {
		return insecure.NewCredentials()
	}
	return g.Files.Credentials()
}

type caller struct {
	name, address string
	expires       time.Time
}

func callerOf(ctx context.Context) (who caller) {
	from, ok := peer.FromContext(ctx)
	if !ok {
		return who
	}
	who.address = from.Addr.String()
	if secure, ok := from.AuthInfo.(credentials.TLSInfo); ok && len(secure.State.VerifiedChains) > 0 {
		leaf := secure.State.VerifiedChains[0][0]
		who.name = leaf.Subject.CommonName
		who.expires = leaf.NotAfter
	}
	return who
}

func (g *Guard) check(name string, call access.Call) (_ *access.Caller, changed <-chan struct{}, _ error) {
	rules, changed := g.Clients()
	who := access.NewCaller(name, g.Fixed, rules)
	return who, changed, who.Check(call)
}

func (g *Guard) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if call, guarded := access.CallOf(info.FullMethod, request); guarded && g != nil {
		who, _, err := g.check(callerOf(ctx).name, call)
		if err != nil {
			return nil, err
		}
		ctx = access.With(ctx, who)
	}
	return handler(ctx, request)
}

func (g *Guard) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if g == nil {
		return handler(service, stream)
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	name := callerOf(ctx).name
	ctx = access.WithCurrent(ctx, func() *access.Caller {
		rules, _ := g.Clients()
		return access.NewCaller(name, g.Fixed, rules)
	})
	return handler(service, &guardedStream{&middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx}, g, info.FullMethod, cancel})
}

type guardedStream struct {
	grpc.ServerStream
	guard  *Guard
	method string
	cancel context.CancelCauseFunc
}

func (s *guardedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	call, guarded := access.CallOf(s.method, request)
	if !guarded {
		return nil
	}
	who := callerOf(s.Context())
	_, changed, err := s.guard.check(who.name, call)
	if err == nil {
		go s.keepChecking(who, call, changed)
	}
	return err
}

// keepChecking ends a stream when its caller loses access, or when the caller's certificate expires. For expiry it
// waits at least until the connection is past maxConnectionAge, so that the client has to reconnect and present its
// certificate again.
func (s *guardedStream) keepChecking(who caller, call access.Call, changed <-chan struct{}) {
	expired := time.NewTimer(max(time.Until(who.expires), maxConnectionAge*6/5))
	defer expired.Stop()
	var err error
	for err == nil {
		select {
		case <-s.Context().Done():
			return
		case <-expired.C:
			err = fault.New(fault.StreamReset, "the certificate with which this stream was opened has expired")
		case <-changed:
			_, changed, err = s.guard.check(who.name, call)
		}
	}
	s.cancel(err)
}

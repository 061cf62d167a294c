// Package clients is the Go client of Lathe's workers. It adds deadlines, retries, load balancing and
// typed errors to the generated API.
package clients

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const defaultTimeout = time.Minute

// Client talks to one pool of workers. It is safe for concurrent use.
type Client struct {
	// Machines makes and removes machines. Its Watch is one plain stream; [Client.Watch] reconnects.
	Machines lathev1.MachineServiceClient
	// Clusters makes and removes what a cluster's machines share.
	Clusters lathev1.ClusterServiceClient
	// Sites tells where machines can be made, and validates specs.
	Sites lathev1.SiteServiceClient

	conn *grpc.ClientConn
}

// Option changes how New sets a client up.
type Option func(*settings)

type settings struct {
	tls     *tls.Config
	tlsDir  string
	retries retryPolicy
	dial    []grpc.DialOption
}

// WithTLS secures the connection. Without it, or with nil, only workers on loopback can be reached.
func WithTLS(config *tls.Config) Option {
	return func(s *settings) { s.tls = config }
}

// WithTLSDir secures the connection with a directory's tls.crt, tls.key and ca.crt. They are read again for each
// connection, and damaged ones leave the last good set in use. It outranks WithTLS, unless dir is empty.
func WithTLSDir(dir string) Option {
	return func(s *settings) { s.tlsDir = dir }
}

// WithTimeout sets how long a call may take, retries included, if its context has no deadline. The default
// is one minute. Streams have no default deadline.
func WithTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.retries.timeout = timeout }
}

// WithMaxAttempts limits how often one call is sent; 1 turns retries off. With the default of 0, the
// deadline is the only limit. It does not apply to [Client.Watch].
func WithMaxAttempts(attempts int) Option {
	return func(s *settings) { s.retries.maxAttempts = attempts }
}

// WithDialOptions adds gRPC options, such as a stats handler, after the client's own.
func WithDialOptions(options ...grpc.DialOption) Option {
	return func(s *settings) { s.dial = append(s.dial, options...) }
}

// New returns a client for target: a host:port, or several with commas between them. The default port is
// 7443. Calls go in turn to each address of a single DNS name, or to each member of a list. New does not
// connect; the first call does.
func New(target string, options ...Option) (*Client, error) {
	s := settings{retries: retryPolicy{timeout: defaultTimeout}}
	for _, option := range options {
		option(&s)
	}
	if s.retries.timeout <= 0 || s.retries.maxAttempts < 0 {
		return nil, errors.New("the timeout must be above zero, and the number of attempts not below it")
	}
	secure, err := s.credentials()
	if err != nil {
		return nil, err
	}
	name, dial, err := route(target, secure)
	if err != nil {
		return nil, err
	}
	dial = append(dial,
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`),
		// A worker drops a client that pings more often than every 10s.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
		// By default gRPC may take two minutes to notice that a worker is back.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: firstBackoff, Multiplier: 1.6, Jitter: 0.2, MaxDelay: maxBackoff},
			MinConnectTimeout: 10 * time.Second,
		}),
		grpc.WithChainUnaryInterceptor(s.retries.intercept),
	)
	conn, err := grpc.NewClient(name, append(dial, s.dial...)...)
	if err != nil {
		return nil, fmt.Errorf("target %q: %w", target, err)
	}
	return &Client{
		Machines: lathev1.NewMachineServiceClient(conn),
		Clusters: lathev1.NewClusterServiceClient(conn),
		Sites:    lathev1.NewSiteServiceClient(conn),
		conn:     conn,
	}, nil
}

// Close ends the client's connections, calls and watches.
func (c *Client) Close() error { return c.conn.Close() }

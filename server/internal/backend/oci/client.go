package oci

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"
	"github.com/oracle/oci-go-sdk/v65/loadbalancer"
	"github.com/oracle/oci-go-sdk/v65/networkloadbalancer"
	"github.com/oracle/oci-go-sdk/v65/workrequests"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	pageLimit = 1000
	maxPages  = 1000
)

// client holds the SDK's service clients. They are built here, and not by the SDK's constructors, so that none has the
// SDK's default retries, circuit breaker or host.
type client struct {
	backend.Env
	transport *http.Transport

	compute  core.ComputeClient
	network  core.VirtualNetworkClient
	storage  core.BlockstorageClient
	work     workrequests.WorkRequestClient
	identity identity.IdentityClient
	classic  loadbalancer.LoadBalancerClient
	nlb      networkloadbalancer.NetworkLoadBalancerClient

	pauses pauses
}

// silentSDK replaces the SDK's logger, which would print bootstrap data if OCI_GO_SDK_DEBUG were set.
type silentSDK struct{}

func (silentSDK) LogLevel() int                 { return 0 }
func (silentSDK) Log(int, string, ...any) error { return nil }

func init() { common.SetSDKLogger(silentSDK{}) }

func newClient(config settings, env backend.Env) *client {
	c := &client{Env: env, transport: backend.NewTransport(&tls.Config{MinVersion: tls.VersionTLS12, RootCAs: config.roots}, time.Minute)}
	signer := &lazySigner{source: config.keys}
	base := func(service, version string) common.BaseClient {
		return common.BaseClient{
			HTTPClient: dispatcher{c.transport}, Signer: signer, Host: config.endpoints[service], BasePath: version,
			UserAgent:     "Oracle-GoSDK/" + common.Version() + " lathe",
			Configuration: common.CustomClientConfiguration{RetryPolicy: new(common.NoRetryPolicy())},
		}
	}
	c.compute.BaseClient = base("core", "20160918")
	c.network.BaseClient = base("core", "20160918")
	c.storage.BaseClient = base("core", "20160918")
	c.work.BaseClient = base("core", "20160918")
	c.identity.BaseClient = base("identity", "20160918")
	c.classic.BaseClient = base("load_balancer", "20170115")
	c.nlb.BaseClient = base("network_load_balancer", "20200501")
	return c
}

// realContext is the context key for the caller's context. The SDK has a data race when a context is cancelled during a
// call, so it is given one that is never cancelled. The dispatcher and the signer get the caller's context from this
// value.
type realContext struct{}

func contextOf(request *http.Request) context.Context {
	return request.Context().Value(realContext{}).(context.Context)
}

// dispatcher sends the SDK's requests with the caller's context, and follows no redirect.
type dispatcher struct{ transport http.RoundTripper }

func (d dispatcher) Do(request *http.Request) (*http.Response, error) {
	return d.transport.RoundTrip(request.WithContext(contextOf(request)))
}

// lazySigner gets its keys on first use, and again after a failure.
type lazySigner struct {
	source keySource

	mu      sync.Mutex
	attempt *keyAttempt
}

type keyAttempt struct {
	done chan struct{}
	keys common.KeyProvider
	err  error
}

func (s *lazySigner) Sign(request *http.Request) error {
	s.mu.Lock()
	attempt := s.attempt
	if attempt == nil {
		attempt = &keyAttempt{done: make(chan struct{})}
		s.attempt = attempt
		go s.fetch(attempt)
	}
	s.mu.Unlock()
	select {
	case <-attempt.done:
	case <-contextOf(request).Done():
		return fmt.Errorf("waiting for the worker's own identity: %w", contextOf(request).Err())
	}
	err := attempt.err
	if err == nil {
		err = signWith(attempt.keys, request)
	}
	if err != nil {
		return fault.New(fault.SiteLoginRefused, "the request cannot be signed: %v", err)
	}
	return nil
}

func (s *lazySigner) fetch(attempt *keyAttempt) {
	defer close(attempt.done)
	attempt.keys, attempt.err = s.source()
	if attempt.err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.attempt = nil
	}
}

// call sends one request through the interceptor, unless its operation is paused after a 429. The operation's name in
// metrics and traces comes from the request's type.
func call[Request, Response any](ctx context.Context, c *client, send func(context.Context, Request) (Response, error), request Request) (Response, error) {
	var response Response
	operation := strings.TrimSuffix(reflect.TypeFor[Request]().Name(), "Request")
	if left := c.pauses.left(operation, c.Clock.Now()); left > 0 {
		return response, fault.New(fault.BackendThrottled, "OCI has asked for fewer %s requests", operation).After(left)
	}
	err := c.Interceptor.Do(ctx, operation, func(ctx context.Context) (err error) {
		response, err = send(context.WithValue(context.WithoutCancel(ctx), realContext{}, ctx), request)
		return classify(ctx, operation, err)
	})
	if hasStatus(err, http.StatusTooManyRequests) {
		left := c.pauses.noteThrottled(operation, c.Clock.Now())
		return response, fault.From(err).After(left)
	}
	if err == nil {
		c.pauses.noteSuccess(operation)
	}
	return response, err
}

// announced returns a send that calls begin before each request, once the rate limit has let that through.
func announced[Request, Response any](begin func(), send func(context.Context, Request) (Response, error)) func(context.Context, Request) (Response, error) {
	return func(ctx context.Context, request Request) (Response, error) {
		begin()
		return send(ctx, request)
	}
}

// list reads every page.
func list[Item, Request, Response any](ctx context.Context, c *client, send func(context.Context, Request) (Response, error), request Request) ([]Item, error) {
	return listUntil(ctx, c, send, request, func([]Item) bool { return false })
}

// listUntil reads pages until the items so far are enough. It goes on after an empty page, which may not be the last. It
// uses reflection, because the SDK's list types share field names but no interface.
func listUntil[Item, Request, Response any](
	ctx context.Context, c *client, send func(context.Context, Request) (Response, error), request Request, isEnough func([]Item) bool,
) ([]Item, error) {
	var all []Item
	fields := reflect.ValueOf(&request).Elem()
	if limit := fields.FieldByName("Limit"); limit.Type() == reflect.TypeFor[*int]() {
		limit.Set(reflect.ValueOf(new(pageLimit)))
	}
	for range maxPages {
		response, err := call(ctx, c, send, request)
		if err != nil {
			return nil, err
		}
		page := reflect.ValueOf(response)
		all = append(all, page.FieldByName("Items").Interface().([]Item)...)
		next := page.FieldByName("OpcNextPage")
		if next.IsNil() || next.Elem().String() == "" || isEnough(all) {
			return all, nil
		}
		fields.FieldByName("Page").Set(next)
	}
	return nil, fault.New(fault.BackendError, "a list has more than %d pages", maxPages)
}

// value returns what an optional field holds, or its zero value.
func value[T any](field *T) (held T) {
	if field != nil {
		held = *field
	}
	return held
}

// optional returns a pointer to held, or nil for the zero value. That omits the field from a request, where OCI would
// otherwise validate the zero.
func optional[T comparable](held T) *T {
	var zero T
	if held == zero {
		return nil
	}
	return &held
}

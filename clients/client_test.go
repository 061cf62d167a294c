package clients_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// fakeWorker fails its first Gets with the given errors, and answers each Watch with the next of its streams.
type fakeWorker struct {
	lathev1.UnimplementedMachineServiceServer
	failures []error
	streams  []fakeStream

	calls    atomic.Int32
	timeLeft atomic.Int64
}

func (w *fakeWorker) Get(ctx context.Context, _ *lathev1.GetMachineRequest) (*lathev1.GetMachineResponse, error) {
	deadline, _ := ctx.Deadline()
	w.timeLeft.Store(int64(time.Until(deadline)))
	if call := int(w.calls.Add(1)); call <= len(w.failures) {
		return nil, w.failures[call-1]
	}
	return &lathev1.GetMachineResponse{}, nil
}

func serve(t *testing.T, worker *fakeWorker, options ...grpc.ServerOption) (address string, stop func()) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(options...)
	lathev1.RegisterMachineServiceServer(server, worker)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String(), server.Stop
}

func connect(t *testing.T, target string, options ...clients.Option) *clients.Client {
	t.Helper()
	client, err := clients.New(target, options...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func get(ctx context.Context, client *clients.Client) error {
	_, err := client.Machines.Get(ctx, &lathev1.GetMachineRequest{})
	return err
}

func refusal(t *testing.T, code codes.Code, reason string, delay time.Duration, more ...protoadapt.MessageV1) error {
	t.Helper()
	more = append(more, &errdetails.ErrorInfo{Domain: "lathe.cluster.x-k8s.io", Reason: reason})
	if delay > 0 {
		more = append(more, &errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	}
	detailed, err := status.New(code, reason).WithDetails(more...)
	require.NoError(t, err)
	return detailed.Err()
}

func TestRetries(t *testing.T) {
	t.Parallel()
	busy := refusal(t, codes.Aborted, "BACKEND_BUSY", 150*time.Millisecond)
	quota := refusal(t, codes.ResourceExhausted, "QUOTA_EXCEEDED", time.Hour)
	for name, c := range map[string]struct {
		failures  []error
		attempts  int
		wantCode  codes.Code
		wantCalls int32
		leastWait time.Duration
	}{
		"waits as asked":      {failures: []error{busy, busy}, wantCalls: 3, leastWait: 300 * time.Millisecond},
		"bare unavailable":    {failures: []error{status.Error(codes.Unavailable, "")}, wantCalls: 2},
		"wait does not fit":   {failures: []error{quota}, wantCode: codes.ResourceExhausted, wantCalls: 1},
		"waiting cannot help": {failures: []error{refusal(t, codes.Unknown, "BACKEND_ERROR", 0)}, wantCode: codes.Unknown, wantCalls: 1},
		"attempts run out":    {failures: []error{busy, busy}, attempts: 2, wantCode: codes.Aborted, wantCalls: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			worker := &fakeWorker{failures: c.failures}
			address, _ := serve(t, worker)
			start := time.Now()
			err := get(t.Context(), connect(t, address, clients.WithMaxAttempts(c.attempts)))
			assert.Equal(t, c.wantCode, status.Code(err))
			assert.Equal(t, c.wantCalls, worker.calls.Load())
			assert.GreaterOrEqual(t, time.Since(start), c.leastWait)
		})
	}
}

func TestDefaultDeadlineYieldsToTheCallers(t *testing.T) {
	t.Parallel()
	worker := &fakeWorker{}
	address, _ := serve(t, worker)
	client := connect(t, address)
	require.NoError(t, get(t.Context(), client))
	assert.InDelta(t, time.Minute, worker.timeLeft.Load(), float64(30*time.Second))

	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	require.NoError(t, get(ctx, client))
	assert.InDelta(t, time.Hour, worker.timeLeft.Load(), float64(30*time.Second))
}

func TestListOverTLSIsBalancedAndOutlivesAWorker(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil)
	defer issuer.Close()
	secure := grpc.Creds(credentials.NewServerTLSFromCert(&issuer.TLS.Certificates[0]))
	roots := x509.NewCertPool()
	roots.AddCert(issuer.Certificate())

	first, second := &fakeWorker{}, &fakeWorker{}
	a, stopFirst := serve(t, first, secure)
	b, _ := serve(t, second, secure)
	client := connect(t, a+", "+b, clients.WithTLS(&tls.Config{RootCAs: roots}))
	require.Eventually(t, func() bool {
		return get(t.Context(), client) == nil && first.calls.Load() > 2 && second.calls.Load() > 2
	}, time.Minute, time.Millisecond)
	stopFirst()
	for range 4 {
		require.NoError(t, get(t.Context(), client))
	}

	stranger := connect(t, b, clients.WithTLS(&tls.Config{}), clients.WithMaxAttempts(1))
	assert.ErrorContains(t, get(t.Context(), stranger), "certificate")
}

// New connects to nothing, so these targets are only parsed.
func TestTargets(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"localhost", "127.0.0.1:1", "[::1]:1", "::1", "[::1]"} {
		connect(t, target)
	}
	for target, want := range map[string]string{
		"worker.invalid:7443":        "needs TLS",
		"127.0.0.1:1,worker.invalid": "needs TLS",
		"":                           "not an address",
		"127.0.0.1:1,":               "not an address",
		"http://localhost:7443":      "not an address",
		"localhost:70000":            "not an address",
	} {
		_, err := clients.New(target)
		assert.ErrorContains(t, err, want, target)
	}
}

func TestErrorDetailsSurviveWrapping(t *testing.T) {
	t.Parallel()
	bad := &errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: "a", Description: "b"}}}
	err := fmt.Errorf("creating: %w", refusal(t, codes.InvalidArgument, "INVALID_SPEC", time.Second, bad))
	assert.Equal(t, lathev1.ErrorReason_ERROR_REASON_INVALID_SPEC, clients.Reason(err))
	assert.Equal(t, time.Second, clients.RetryDelay(err))
	assert.Equal(t, []clients.BadField{{Path: "a", Problem: "b"}}, clients.BadFields(err))

	foreign := refusal(t, codes.NotFound, "", 0, &errdetails.ErrorInfo{Domain: "other", Reason: "MACHINE_NOT_FOUND"})
	for _, other := range []error{nil, context.Canceled, foreign, refusal(t, codes.Unknown, "FROM_THE_FUTURE", 0)} {
		assert.Zero(t, clients.Reason(other))
		assert.Zero(t, clients.RetryDelay(other))
		assert.Empty(t, clients.BadFields(other))
	}
}

func TestNewer(t *testing.T) {
	t.Parallel()
	report := func(created int64, stage int32, observed int64) *lathev1.Machine {
		return &lathev1.Machine{
			CreatedAt: &timestamppb.Timestamp{Seconds: created}, Stage: stage, ObservedAt: &timestamppb.Timestamp{Seconds: observed},
		}
	}
	oldestFirst := []*lathev1.Machine{nil, report(1, 1, 8), report(1, 1, 9), report(1, 2, 5), report(2, 0, 3)}
	for i, a := range oldestFirst {
		for j, b := range oldestFirst {
			assert.Equal(t, i > j, clients.Newer(a, b), "%d against %d", i, j)
		}
	}
}

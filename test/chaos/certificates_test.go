package chaos

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// rotateCertificates renews all certificates and then replaces the CA, with `lathe certs` as docs/certificates.md says.
// It is one fault, so no program restarts meanwhile, and none can get its new files by starting again.
func (r *run) rotateCertificates() {
	r.reissue()
	retired := r.openFiles(r.ClientTLS).Certificate()
	// The three steps trust a new CA, have it sign, and drop the old one.
	for range 3 {
		r.certs("rotate")
		r.reissue()
	}
	for _, worker := range r.workers {
		r.expectRefusal(worker, retired)
	}
}

func (r *run) certs(args ...string) {
	output, code := process.Run(r, nil, filepath.Join(r.Bin, "lathe"), slices.Concat([]string{"certs", "--ca-dir", r.CADir}, args)...)
	require.Zero(r, code, output)
}

func (r *run) openFiles(dir string) *pki.Files {
	files, err := pki.Open(dir, slog.New(slog.DiscardHandler))
	require.NoError(r, err)
	return files
}

// reissue delivers new files to the workers and to their clients. Either may be first, and new connections must work
// in between.
func (r *run) reissue() {
	deliveries := [][]string{
		{"issue", rig.ServerName, "--hosts", "127.0.0.1", "--out", r.ServerTLS},
		{"issue", rig.ClientName, "--out", r.ClientTLS},
	}
	if r.seed%2 == 0 {
		slices.Reverse(deliveries)
	}
	for _, delivery := range deliveries {
		r.certs(delivery...)
		for _, worker := range r.workers {
			r.expectCurrentCertificate(worker)
		}
		r.reconnectController()
		r.count("certificates delivered")
	}
}

func (r *run) expectCurrentCertificate(worker *rig.Program) {
	want := r.openFiles(r.ServerTLS).Certificate().Leaf
	r.until("a connection to "+worker.Address+" with the new files", func(ctx context.Context) string {
		served, err := handshake(ctx, worker, r.openFiles(r.ClientTLS).Config())
		if err == nil && !served.Equal(want) {
			r.violate("old certificate", "%s serves %v, not %v", worker.Address, served.SerialNumber, want.SerialNumber)
		}
		return wait.Unless(err == nil, err)
	})
}

func (r *run) expectRefusal(worker *rig.Program, retired *tls.Certificate) {
	config := r.openFiles(r.ClientTLS).Config()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return retired, nil }
	r.until(worker.Address+" to refuse the old CA", func(ctx context.Context) string {
		_, err := handshake(ctx, worker, config)
		if err == nil {
			r.violate("old certificate", "%s still trusts the old CA", worker.Address)
		}
		return wait.Unless(strings.Contains(fmt.Sprint(err), "remote error: tls: unknown certificate authority"), err)
	})
}

// handshake returns the certificate that a worker serves on a new connection, if it accepts the client's.
func handshake(ctx context.Context, worker *rig.Program, config *tls.Config) (*x509.Certificate, error) {
	config.NextProtos = []string{"h2"}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", worker.Address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	deadline, _ := ctx.Deadline()
	if err := conn.SetDeadline(deadline); err != nil {
		return nil, err
	}
	// In TLS 1.3 a client learns the server's verdict only when it reads. A gRPC server that accepts it sends its settings.
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return nil, err
	}
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0], nil
}

// reconnectController cuts the controller's connections, which would otherwise outlast the rotation, and waits until it
// watches each site again. Once the old CA is dropped, it can do that only with its new certificate.
func (r *run) reconnectController() {
	before := r.watchesStarted()
	for _, relay := range r.relays {
		relay.Cut()
	}
	r.until("the controller to connect with the new files", func(context.Context) string {
		return wait.Unless(r.watchesStarted() >= before+len(r.platforms), r.controller.Tail(1))
	})
}

// watchesStarted adds up the Watch calls that the workers have received. Only the controller makes those.
func (r *run) watchesStarted() (sum int) {
	for _, worker := range r.workers {
		sum += int(worker.Metric(`grpc_server_started_total\{grpc_method="Watch"`))
	}
	return sum
}

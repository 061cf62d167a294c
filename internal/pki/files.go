package pki

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/grpc/credentials"
)

const maxFileSize = 1 << 20

// Files is a directory's certificate, key and CAs. They are read for each handshake, so a change drops no connection
// and needs no watch. The pair and the CAs each stay as they were while their files are damaged.
type Files struct {
	dir string
	log *slog.Logger

	mu        sync.Mutex
	pair      *Pair
	roots     *x509.CertPool
	complaint string
}

// Open needs good files to start with.
func Open(dir string, log *slog.Logger) (*Files, error) {
	f := &Files{dir: dir, log: log}
	return f, f.read()
}

// ReadFile reads at most 1 MiB.
func ReadFile(dir, name string) ([]byte, error) {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB", file.Name())
	}
	return text, err
}

// WriteFile replaces a file in one step, since a program may be reading it.
func WriteFile(dir, name string, text []byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "."+name)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(dir, name))
}

func (f *Files) read() error {
	cert, certErr := ReadFile(f.dir, CertFile)
	key, keyErr := ReadFile(f.dir, KeyFile)
	pairErr := errors.Join(certErr, keyErr)
	if pairErr == nil {
		if pair, err := ReadPair(cert, key); err == nil {
			f.pair = pair
		} else {
			pairErr = fmt.Errorf("%s: %w", filepath.Join(f.dir, CertFile), err)
		}
	}
	text, err := ReadFile(f.dir, CAFile)
	if bundle, whole := ReadBundle(text); whole {
		f.roots = x509.NewCertPool()
		for _, ca := range bundle {
			f.roots.AddCert(ca)
		}
	} else if err == nil {
		err = fmt.Errorf("%s is empty or damaged", filepath.Join(f.dir, CAFile))
	}
	return errors.Join(pairErr, err)
}

// Config suits either end of one connection.
func (f *Files) Config() *tls.Config {
	f.mu.Lock()
	defer f.mu.Unlock()
	complaint := ""
	if err := f.read(); err != nil {
		if complaint = err.Error(); complaint != f.complaint {
			f.log.Error("certificate files refused, so the last good ones stay", "error", err)
		}
	}
	f.complaint = complaint
	pair := &f.pair.Certificate
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*pair}, RootCAs: f.roots,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: f.roots, SessionTicketsDisabled: true,
		// Left to itself, a client shows nothing to a server that does not list its CA, and the error would say "no certificate".
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil },
	}
}

// Certificate is the current one.
func (f *Files) Certificate() *tls.Certificate { return &f.Config().Certificates[0] }

// Credentials are gRPC's, for a client or a server.
func (f *Files) Credentials() credentials.TransportCredentials {
	return reloading{credentials.NewTLS(f.Config()), f}
}

type reloading struct {
	credentials.TransportCredentials
	files *Files
}

func (r reloading) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(r.files.Config()).ClientHandshake(ctx, authority, conn)
}

func (r reloading) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(r.files.Config()).ServerHandshake(conn)
}

func (r reloading) Clone() credentials.TransportCredentials { return r }

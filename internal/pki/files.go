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

// Files serves the certificate, key and CA bundle in a directory. It reads them again for each handshake, so a renewal
// needs no watch and drops no connection. While the key pair or the bundle is damaged, the last good one stays in use.
type Files struct {
	dir string
	log *slog.Logger

	mu    sync.Mutex
	pair  *Pair
	roots *x509.CertPool
	// lastError is the last error that was logged, so that each handshake does not log it again.
	lastError string
}

// Open reads the files in dir, and fails if any is missing or damaged.
func Open(dir string, log *slog.Logger) (*Files, error) {
	f := &Files{dir: dir, log: log}
	return f, f.read()
}

// ReadFile returns the content of a file in dir. It refuses a file of more than 1 MiB.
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

// WriteFile replaces a file in dir atomically, since a program may be reading it. It creates dir if need be.
func WriteFile(dir, name string, text []byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "."+name)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	defer func() { _ = file.Close() }() // For the early returns. A second Close is harmless.
	if _, err := file.Write(text); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(dir, name))
}

// read reloads the key pair and the CA bundle. Damage to one does not keep the other from being reloaded.
func (f *Files) read() error {
	pairErr := f.readPair()
	rootsErr := f.readRoots()
	return errors.Join(pairErr, rootsErr)
}

func (f *Files) readPair() error {
	cert, certErr := ReadFile(f.dir, CertFile)
	key, keyErr := ReadFile(f.dir, KeyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	pair, err := ReadPair(cert, key)
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(f.dir, CertFile), err)
	}
	f.pair = pair
	return nil
}

func (f *Files) readRoots() error {
	text, err := ReadFile(f.dir, CAFile)
	if err != nil {
		return err
	}
	bundle, whole := ReadBundle(text)
	if !whole {
		return fmt.Errorf("%s is empty or damaged", filepath.Join(f.dir, CAFile))
	}
	f.roots = x509.NewCertPool()
	for _, ca := range bundle {
		f.roots.AddCert(ca)
	}
	return nil
}

// Config reloads the files, and returns a mutual TLS config for one connection, as its client or its server.
func (f *Files) Config() *tls.Config {
	f.mu.Lock()
	defer f.mu.Unlock()
	lastError := ""
	if err := f.read(); err != nil {
		lastError = err.Error()
		if lastError != f.lastError {
			f.log.Error("certificate files refused, so the last good ones stay", "error", err)
		}
	}
	f.lastError = lastError
	pair := &f.pair.Certificate
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{*pair},
		RootCAs:                f.roots,
		ClientAuth:             tls.RequireAndVerifyClientCert,
		ClientCAs:              f.roots,
		SessionTicketsDisabled: true,
		// By default a client sends no certificate to a server that does not list its CA. The server would then report a
		// missing certificate, where the fault is an untrusted one.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil },
	}
}

// Certificate reloads the files, and returns the current certificate.
func (f *Files) Certificate() *tls.Certificate { return &f.Config().Certificates[0] }

// Credentials returns gRPC credentials, for a client or a server, that reload the files for each handshake.
func (f *Files) Credentials() credentials.TransportCredentials {
	return reloadingCredentials{TransportCredentials: credentials.NewTLS(f.Config()), files: f}
}

type reloadingCredentials struct {
	credentials.TransportCredentials
	files *Files
}

func (r reloadingCredentials) ClientHandshake(
	ctx context.Context,
	authority string,
	conn net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(r.files.Config()).ClientHandshake(ctx, authority, conn)
}

func (r reloadingCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(r.files.Config()).ServerHandshake(conn)
}

func (r reloadingCredentials) Clone() credentials.TransportCredentials { return r }

package loopback

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
)

// Fence has environment variables that keep a Go program's HTTP requests on loopback, even if it dials a made-up
// address. They name a proxy that is not there, which Go uses for every host but loopback.
var Fence = []string{"HTTP_PROXY=http://127.0.0.1:1", "HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=", "no_proxy="}

var givenOut sync.Map

// FreeAddress returns an unused loopback address, for a program that cannot pick its own port. The port is below those
// that the kernel hands out, so nothing takes it by chance before the program starts, or while it restarts.
func FreeAddress() (address string, err error) {
	for range 100 {
		address = fmt.Sprint("127.0.0.1:", 12000+rand.N(20000))
		if _, taken := givenOut.LoadOrStore(address, true); taken {
			continue
		}
		var listener net.Listener
		listener, err = net.Listen("tcp", address)
		if err == nil {
			return address, listener.Close()
		}
	}
	return "", errors.Join(errors.New("found no free port"), err)
}

// WriteCertificate writes a tls.crt, tls.key and ca.crt for loopback, and returns what a client must trust.
func WriteCertificate(dir string) (ca []byte, err error) {
	pair, err := selfSigned()
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	ca = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})
	return ca, errors.Join(os.WriteFile(filepath.Join(dir, "tls.crt"), ca, 0o600), os.WriteFile(filepath.Join(dir, "ca.crt"), ca, 0o600),
		os.WriteFile(filepath.Join(dir, "tls.key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

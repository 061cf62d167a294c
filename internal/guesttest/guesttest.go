// Package guesttest runs the real programs of a guest, cloud-init and sshd, for tests.
package guesttest

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
)

// Need skips a test unless a command succeeds, and says so in the file that `make test` prints. In CI it fails
// the test instead.
func Need(t *testing.T, what string, command ...string) {
	t.Helper()
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput() //nolint:gosec // The tests' own commands.
	if err == nil {
		return
	}
	require.Empty(t, os.Getenv("CI"), "this test needs %s: %v\n%s", what, err, output)
	if path := os.Getenv("LATHE_SKIPPED"); path != "" {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600) //nolint:gosec // The Makefile names it.
		require.NoError(t, err)
		_, err = fmt.Fprintf(file, "left out: %s, which needs %s\n", t.Name(), what)
		require.NoError(t, err)
		require.NoError(t, file.Close())
	}
	t.Skipf("needs %s", what)
}

// NewKey returns a key, and its text for a request.
func NewKey(t *testing.T) (ssh.Signer, string) {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	return signer, string(pem.EncodeToMemory(block))
}

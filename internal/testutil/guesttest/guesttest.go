// Package guesttest runs the real programs of a guest, cloud-init and sshd, for tests.
package guesttest

import (
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
)

// Need skips a test unless a command succeeds, as LeaveOut says.
func Need(t *testing.T, what string, command ...string) {
	t.Helper()
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput() //nolint:gosec // The tests' own commands.
	if err == nil {
		return
	}
	require.NoError(t, LeaveOut(t.Name(), what), "%v\n%s", err, output)
	t.Skipf("needs %s", what)
}

// LeaveOut notes tests that cannot run here in the file that `make test` prints. In CI that is an error.
func LeaveOut(tests, what string) error {
	if os.Getenv("CI") != "" {
		return fmt.Errorf("%s needs %s", tests, what)
	}
	file, err := os.OpenFile(cmp.Or(os.Getenv("LATHE_SKIPPED"), "/dev/stderr"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "left out: %s, which needs %s\n", tests, what)
	return errors.Join(err, file.Close())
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

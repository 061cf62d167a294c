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

	"github.com/cluster-api-lathe/lathe/internal/testutil/leftout"
)

// Need skips a test unless a command succeeds, and `make test` then lists it. In CI the test fails instead.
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
	return leftout.Note(tests, what)
}

// skipIfShort keeps cloud-init and sshd out of `make test-fast`, which passes -short.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		require.NoError(t, leftout.Note(t.Name(), "a run without -short"))
		t.SkipNow()
	}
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

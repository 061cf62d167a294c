package guesttest

import (
	"bytes"
	_ "embed" // The script.
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Debian installs cloud-init for its own Python, which need not be the first on PATH.
const python = "/usr/bin/python3"

//go:embed read.py
var readScript string

// Reading is what cloud-init makes of user data.
type Reading struct {
	// Config is the merged cloud-config, as JSON.
	Config string
	// Users are the accounts that it would make on an image whose default one is "debian".
	Users              []string
	Scripts, Boothooks map[string]string
}

// Read gives user data to the real cloud-init, on an instance called node-1. Nothing in it is run.
func Read(t *testing.T, data []byte) Reading {
	t.Helper()
	skipIfShort(t)
	Need(t, "Debian's cloud-init package", python, "-c", "import cloudinit")
	var problems bytes.Buffer
	command := exec.Command(python, "-c", readScript, t.TempDir()) //nolint:gosec // The package's own script.
	command.Stdin, command.Stderr = bytes.NewReader(data), &problems
	output, err := command.Output()
	require.NoError(t, err, problems.String())
	var reading Reading
	require.NoError(t, json.Unmarshal(output, &reading))
	return reading
}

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

//go:embed network.py
var networkScript string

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
	return runScript[Reading](t, readScript, data, t.TempDir())
}

// Network is what cloud-init renders from network data.
type Network struct {
	// Networkd has systemd-networkd's files, by name.
	Networkd map[string]string
	Netplan  string
}

// RenderNetwork gives the real cloud-init the network data of a source, NoCloud or ConfigDrive. Nothing is applied.
func RenderNetwork(t *testing.T, source string, data []byte) Network {
	t.Helper()
	return runScript[Network](t, networkScript, data, source, t.TempDir())
}

// runScript runs a script that imports cloud-init, and decodes the JSON that it prints.
func runScript[Result any](t *testing.T, script string, input []byte, args ...string) (result Result) {
	t.Helper()
	skipIfShort(t)
	Need(t, "Debian's cloud-init package", python, "-c", "import cloudinit")
	var problems bytes.Buffer
	command := exec.Command(python, append([]string{"-c", script}, args...)...) //nolint:gosec // The package's own script.
	command.Stdin, command.Stderr = bytes.NewReader(input), &problems
	output, err := command.Output()
	require.NoError(t, err, problems.String())
	require.NoError(t, json.Unmarshal(output, &result))
	return result
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

const root = "../.."

// bin has the programs, built once for all tests.
var bin string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) (err error) {
	if bin, err = os.MkdirTemp("", "lathe-e2e-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(bin) }()
	if err := process.Build(bin, root+"/cmd/..."); err != nil {
		return err
	}
	m.Run()
	return nil
}

// worker is a lathe-server process and a client that repeats no call.
type worker struct {
	*process.Process
	*clients.Client
	address string
}

func startWorker(t *testing.T, env []string, args ...string) worker {
	t.Helper()
	p := process.Start(t, env, filepath.Join(bin, "lathe-server"), append(args, "--listen", "127.0.0.1:0")...)
	address := p.Await(`msg=serving address=(\S+)`)
	client, err := clients.New(address, clients.WithMaxAttempts(1))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return worker{p, client, address}
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path+".new", []byte(content), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
	return path
}

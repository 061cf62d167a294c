//go:build guests

package guests

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/sandbox"
)

// patience bounds each wait. Only a failing test uses it up, so it allows for a health check's five minutes on two busy cores.
const patience = 12 * time.Minute

// lab is one scenario's sandbox.
type lab struct {
	testing.TB
	*sandbox.Sandbox
	began time.Time
	// management is the sandbox's own management cluster.
	management *api
	// clusters are those that the scenario has made.
	clusters []*cluster
}

func newLab(t testing.TB) *lab {
	l := &lab{TB: t, began: time.Now()}
	restore, err := sandbox.LogToFile()
	require.NoError(t, err)
	t.Cleanup(restore)
	l.Sandbox, err = sandbox.Start(t.Context(), sandbox.Options{
		Listen: "127.0.0.1:0", BootTime: time.Second, Kubernetes: true, Guests: true,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	})
	require.NoError(t, err)
	t.Cleanup(l.Stop)
	l.management = l.connect(l.Management.Kubeconfig)
	t.Cleanup(func() {
		if t.Failed() {
			l.keepLogs()
		}
	})
	return l
}

// report prints progress and figures at once, which Log would hold back until the test ends.
func (l *lab) report(format string, args ...any) {
	fmt.Printf("    %s %4.0fs  %s\n", l.Name(), time.Since(l.began).Seconds(), fmt.Sprintf(format, args...))
}

// await repeats check until it returns "".
func (l *lab) await(what string, check func() string) {
	l.Helper()
	wait.Within(l, patience, what, check)
	l.report("%s", what)
}

// tool returns the path of something that the Makefile has put in .tools.
func (l *lab) tool(path string) string { return filepath.Join(l.Management.Tools, path) }

func (l *lab) writeTemp(name string, content []byte) string {
	path := filepath.Join(l.TempDir(), name)
	require.NoError(l, os.WriteFile(path, content, 0o600))
	return path
}

// output runs a command, and returns its standard output. An error has the rest.
func output(command *exec.Cmd) (string, error) {
	var problems bytes.Buffer
	command.Stderr = &problems
	text, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(command.Args, " "), err, &problems)
	}
	return string(text), err
}

// inGuest runs a shell script as root in a machine's guest.
func (l *lab) inGuest(name, script string) (string, error) {
	command, err := l.Guests.Command(name, "sh", "-c", script)
	if err != nil {
		return "", err
	}
	return output(command)
}

// awaitInGuest waits until a script prints a text.
func (l *lab) awaitInGuest(name, script, want string) {
	l.Helper()
	wait.Within(l, patience, fmt.Sprintf("%q to print %q in %s", script, want, name), func() string {
		got, err := l.inGuest(name, script)
		return wait.Unless(err == nil && got == want, fmt.Sprint(got, err))
	})
}

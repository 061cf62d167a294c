package cli_test

import (
	"context"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// serialConsole is a worker whose guest's log the test writes.
type serialConsole struct {
	lathev1.UnimplementedMachineServiceServer
	mu     sync.Mutex
	log    string
	isDown bool
}

func (c *serialConsole) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
}

func (c *serialConsole) Console(_ context.Context, r *lathev1.ConsoleMachineRequest) (*lathev1.ConsoleMachineResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isDown {
		return nil, status.Error(codes.Unavailable, "restarting")
	}
	start := max(0, len(c.log)-int(r.GetLimitBytes()))
	log := strings.ToValidUTF8(c.log[start:], "\ufffd")
	return &lathev1.ConsoleMachineResponse{Content: &lathev1.ConsoleMachineResponse_Log{Log: log}, Truncated: start > 0}, nil
}

func TestAConsolesLogStaysText(t *testing.T) {
	t.Parallel()
	const log = "\x1b]0;title\a[\x1b[0;32m  OK  \x1b[0m] Started.\r\n\r\n10%\r99%\r\r\n\x1bc\x00login: "
	got := lathe(t, "machine console a"+serveMachines(t, &serialConsole{log: log}), "")
	assert.Equal(t, result{stdout: "[  OK  ] Started.\n\n10%\n99%\nlogin: \n"}, got)

	worker := serveMachines(t, &serialConsole{log: hostile})
	for _, format := range outputFormats {
		got := lathe(t, "machine console a -o "+format+worker, "")
		assert.Contains(t, got.stdout, "column")
		assert.False(t, strings.ContainsAny(got.stdout, controls), "%q", got.stdout)
	}
}

func TestFollowPrintsOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	first := repeat("line NUMBER\n", 10)
	// The log ends inside an escape sequence at first, and inside a character later.
	worker := &serialConsole{log: first + "\x1b[0;"}
	follow := startJob(t, "machine console a --follow --interval 100ms --limit-bytes 100"+serveMachines(t, worker))
	follow.stdout.await(t, "line 9\n")
	worker.change(func() { worker.log += "32mthe start has been cut off by now \xc3" })
	follow.stdout.await(t, "by now ")
	worker.change(func() { worker.isDown = true })
	follow.stderr.await(t, "trying again")
	worker.change(func() { worker.log, worker.isDown = worker.log+"\xa9\n", false })
	follow.stdout.await(t, "é\n")

	flood := strings.Repeat("x", 99) + "\n"
	worker.change(func() { worker.log += "lost\n" + flood })
	follow.stdout.await(t, flood)
	assert.Contains(t, follow.stderr.String(), "some of the log may be missing")
	worker.change(func() { worker.log = "second boot\n" })
	follow.stdout.await(t, "second boot")
	assert.Contains(t, follow.stderr.String(), "the log has started again")

	follow.interrupt()
	assert.Equal(t, 130, <-follow.code)
	assert.Equal(t, first+"the start has been cut off by now é\n"+flood+"second boot\n", follow.stdout.String())
}

func requirePrivatePNG(t *testing.T, path string) {
	t.Helper()
	_, err := png.Decode(strings.NewReader(readText(t, path)))
	require.NoError(t, err)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestAScreenshotReplacesNoFileUnasked(t *testing.T) {
	// The default path is in the working directory, which a parallel test cannot change.
	t.Chdir(t.TempDir())
	s := startShell(t)
	s.start("a")
	for range 2 {
		out, _ := s.run(0, "machine console a", "")
		path, found := strings.CutPrefix(strings.TrimSpace(out), "saved a screenshot of a to ")
		require.True(t, found, out)
		requirePrivatePNG(t, path)
	}
	saved, err := filepath.Glob("a-*.png")
	require.NoError(t, err)
	assert.Len(t, saved, 2)

	mine := s.file("mine")
	require.NoError(t, os.Chmod(mine, 0o400))
	_, message := s.run(2, "machine console a --screenshot "+mine, "")
	assert.Contains(t, message, "add --overwrite")
	assert.Equal(t, "mine", readText(t, mine))
	s.run(0, "machine console a --overwrite --screenshot "+mine, "")
	requirePrivatePNG(t, mine)
}

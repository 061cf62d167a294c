package cli_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cluster-api-lathe/lathe/clients/cli"
)

// openTerminal returns the two ends of a new pseudo-terminal.
func openTerminal(t *testing.T) (screen, terminal *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = screen.Close() })
	descriptor := int(screen.Fd())
	require.NoError(t, unix.IoctlSetPointerInt(descriptor, unix.TIOCSPTLCK, 0))
	require.NoError(t, unix.IoctlSetWinsize(descriptor, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 200}))
	number, err := unix.IoctlGetInt(descriptor, unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	return screen, terminal
}

func TestOnlyProgressMovesTheCursor(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, terminal := openTerminal(t)
	args := strings.Fields(startHostileWorker(t) + "machine delete a --site s --timeout 1m")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	go func() {
		cli.Run(ctx, args, nil, io.Discard, terminal)
		_ = terminal.Close()
	}()

	const redraw = "\x1b[1A\r\x1b[K"
	var redrawn string
	for lines := bufio.NewScanner(screen); lines.Scan(); {
		text, isRedrawn := strings.CutPrefix(lines.Text(), redraw)
		if isRedrawn && strings.Contains(text, "FAILED") {
			redrawn = text
			interrupt()
		}
	}
	assert.NotEmpty(t, redrawn, "no line was redrawn")
	assertText(t, "progress", result{stdout: redrawn})
}

package containers

import (
	"errors"
	"io"
	"os"

	"github.com/creack/pty"
)

// maxLogSize is the most that is kept of what one machine's guest prints, over all its boots.
const maxLogSize = 32 << 20

// console is a guest's terminal, whose output goes to the boot log.
type console struct {
	// terminal is the guest's end. Holding it open keeps the console up while systemd has it closed.
	terminal *os.File
	copied   chan error
}

func openConsole(logFile string) (*console, error) {
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	size, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	output, terminal, err := pty.Open()
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	c := &console{terminal: terminal, copied: make(chan error, 1)}
	go func() {
		// A read fails once the terminal is closed, which is the usual end of both copies.
		_, _ = io.CopyN(log, output, maxLogSize-size)
		_, _ = io.Copy(io.Discard, output)
		c.copied <- errors.Join(output.Close(), log.Close())
	}()
	if err := terminal.Chown(firstHostID, firstHostID); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

// close returns once the log is complete. The guest must have ended.
func (c *console) close() error {
	return errors.Join(c.terminal.Close(), <-c.copied)
}

// readLogEnd returns the last megabyte of a boot log, and nothing from before start.
func readLogEnd(logFile string, start int64) ([]byte, error) {
	const limit = 1 << 20
	log, err := os.ReadFile(logFile)
	if err != nil {
		return nil, err
	}
	log = log[min(int(start), len(log)):]
	return log[max(0, len(log)-limit):], nil
}

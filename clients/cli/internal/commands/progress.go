package commands

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

// progress shows the state of each machine while a command waits. On a terminal it redraws one line per machine.
// Elsewhere it prints a line for each change.
type progress struct {
	out   io.Writer
	began time.Time
	names []string
	// columns is the terminal's width, or zero if the lines are not redrawn.
	columns int
	stopped chan struct{}
	ticking sync.WaitGroup

	mu    sync.Mutex
	texts map[string]string
	drawn bool
}

func (a *app) newProgress(requests []request, live bool) *progress {
	var names []string
	for _, r := range requests {
		names = append(names, r.GetRef().GetName())
	}
	return a.newProgressForNames(names, live)
}

func (a *app) newProgressForNames(names []string, live bool) *progress {
	p := &progress{out: a.terminal, began: time.Now(), names: names, texts: map[string]string{}, stopped: make(chan struct{})}
	if file, ok := a.terminal.(*os.File); ok && live && os.Getenv("TERM") != "dumb" {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && rows > len(p.names) {
			p.columns = columns
			p.ticking.Go(p.tick)
		}
	}
	return p
}

func (p *progress) tick() {
	ticker := time.Tick(100 * time.Millisecond)
	for {
		select {
		case <-p.stopped:
			return
		case <-ticker:
			p.draw()
		}
	}
}

func (p *progress) set(name, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	text = sanitize(text)
	if p.texts[name] != text {
		p.texts[name] = text
		if p.columns == 0 {
			_, _ = fmt.Fprintln(p.out, p.line(name))
		}
	}
}

func (p *progress) line(name string) string {
	width := len(slices.MaxFunc(p.names, func(a, b string) int { return len(a) - len(b) }))
	return fmt.Sprintf("%6.1fs  %-*s  %s", time.Since(p.began).Seconds(), width, sanitize(name), p.texts[name])
}

func (p *progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	var screen strings.Builder
	if p.drawn {
		fmt.Fprintf(&screen, "\x1b[%dA", len(p.names))
	}
	for _, name := range p.names {
		// Each line is cut to the terminal's width, because the cursor is moved up by one row per machine.
		fmt.Fprintf(&screen, "\r\x1b[K%.*s\n", max(p.columns-1, 1), p.line(name))
	}
	_, _ = io.WriteString(p.out, screen.String())
	p.drawn = true
}

// stop ends the redrawing and erases its lines, so that the result is printed in their place.
func (p *progress) stop() {
	close(p.stopped)
	p.ticking.Wait()
	if p.drawn {
		_, _ = fmt.Fprintf(p.out, "\x1b[%dA\r\x1b[J", len(p.names))
	}
}

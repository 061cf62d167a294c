package process

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

// Output collects what a program writes, and may be read meanwhile.
type Output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(data)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// Tail returns the last lines, but for traces and debugging.
func (o *Output) Tail(count int) string {
	lines := slices.DeleteFunc(strings.SplitAfter(o.String(), "\n"), func(line string) bool {
		return strings.Contains(line, `"level":"DEBUG`) || strings.Contains(line, `"SpanContext"`)
	})
	return strings.Join(lines[max(0, len(lines)-count-1):], "")
}

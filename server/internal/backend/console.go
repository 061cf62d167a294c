package backend

import "context"

// MaxScreenshotBytes keeps an answer under the 4 MiB that gRPC clients accept by default.
const MaxScreenshotBytes = 3 << 20

// ConsoleReader is a Found machine whose console can be read.
type ConsoleReader interface {
	// Console returns the end of the machine's boot log, or a screenshot if the platform has no log. It leaves nothing
	// on the platform, and fails with CONSOLE_UNAVAILABLE if the machine has no console now. It is called in any status,
	// without the machine's lock.
	//
	// A backend may return more than limit bytes of the log, which the worker cuts, but bounds what it holds in memory.
	Console(ctx context.Context, limit int) (Console, error)
}

// Console is a machine's log or screenshot. Either can hold secrets, so neither appears in a log or an error.
type Console struct {
	Log []byte
	// Truncated means that the platform had more before Log.
	Truncated bool
	// Screenshot is a PNG image of at most MaxScreenshotBytes. It is nil if there is a log, even an empty one.
	Screenshot []byte
}

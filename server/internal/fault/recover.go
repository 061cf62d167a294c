package fault

import (
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
)

// Recover must be called with defer. It turns a panic into *err, so that a bug triggered at one site cannot stop the
// worker from serving the others.
func Recover(log *slog.Logger, err *error) {
	if value := recover(); value != nil {
		*err = Panic(log, value)
	}
}

// Panic logs a recovered panic, and returns the error for the caller.
func Panic(log *slog.Logger, value any) error {
	// Log only the value's type, unless it is a runtime error: any other value could hold a secret.
	what := fmt.Sprintf("%T", value)
	if runtimeErr, ok := value.(runtime.Error); ok {
		what = runtimeErr.Error()
	}
	log.Error("panic", "what", what, "stack", string(debug.Stack()))
	return New(Internal, "the worker hit a bug, and its log has the details")
}

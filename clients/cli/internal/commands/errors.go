package commands

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// The program's exit codes. Scripts depend on them, and docs/clients.md lists them.
const (
	exitOK          = 0
	exitOther       = 1
	exitInvalid     = 2
	exitNotFound    = 3
	exitConflict    = 4
	exitUnavailable = 5
	exitDenied      = 6
	exitTimedOut    = 7
	exitFailed      = 8
	exitInterrupted = 130
)

// exitError is an error with an exit code. Other errors get theirs from their gRPC code.
type exitError struct {
	code int
	error
}

// invalid returns an error for a bad flag, argument or file.
func invalid(format string, args ...any) error {
	return exitError{code: exitInvalid, error: fmt.Errorf(format, args...)}
}

func exitCode(err error) int {
	if own, ok := errors.AsType[exitError](err); ok {
		return own.code
	}
	switch status.Code(err) {
	case codes.InvalidArgument:
		return exitInvalid
	case codes.NotFound:
		return exitNotFound
	case codes.AlreadyExists, codes.FailedPrecondition:
		return exitConflict
	case codes.Unavailable, codes.ResourceExhausted, codes.Aborted:
		return exitUnavailable
	case codes.PermissionDenied, codes.Unauthenticated:
		return exitDenied
	case codes.DeadlineExceeded:
		return exitTimedOut
	default:
		return exitOther
	}
}

// retryDelay returns how long to wait before a retry, and whether the error is transient.
func retryDelay(err error) (time.Duration, bool) {
	if delay := clients.RetryDelay(err); delay > 0 {
		return delay, true
	}
	return 300 * time.Millisecond, status.Code(err) == codes.Unavailable
}

// namedError is an error about one of several machines or sites.
type namedError struct {
	name string
	error
}

func (e namedError) Unwrap() error { return e.error }

// printError prints an error to standard error. Each of several joined errors gets its own line.
func (a *app) printError(err error) {
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		for _, one := range several.Unwrap() {
			a.printError(one)
		}
		return
	}
	prefix := "lathe: "
	if named, ok := errors.AsType[namedError](err); ok {
		prefix += sanitize(named.name) + ": "
		err = named.error
	}
	_, _ = fmt.Fprintln(a.stderr, prefix+a.formatError(err))
}

// formatError returns an error's text. For a worker's error, that is its reason, then its message or its bad fields.
func (a *app) formatError(err error) string {
	response, fromWorker := status.FromError(err)
	if !fromWorker {
		// An error may list several problems, and may quote text from elsewhere. Its further lines are indented, so that
		// none can pass for a message of its own.
		return strings.ReplaceAll(err.Error(), "\n", "\n  ")
	}
	reason := clients.Reason(err)
	word := strings.TrimPrefix(reason.String(), "ERROR_REASON_")
	fields := clients.BadFields(err)
	switch {
	case reason == lathev1.ErrorReason_ERROR_REASON_UNSPECIFIED && response.Code() == codes.Unavailable:
		return fmt.Sprintf("no worker answers at %s: %s", a.server, sanitize(response.Message()))
	case reason == lathev1.ErrorReason_ERROR_REASON_UNSPECIFIED:
		return fmt.Sprintf("%s: %s", response.Code(), sanitize(response.Message()))
	case len(fields) > 1:
		lines := []string{word + ":"}
		for _, field := range fields {
			lines = append(lines, "  "+a.formatField(field))
		}
		return strings.Join(lines, "\n")
	case len(fields) == 1 && response.Message() == fields[0].Path+": "+fields[0].Problem:
		return word + ": " + a.formatField(fields[0])
	}
	return word + ": " + sanitize(a.names.Text(response.Message()))
}

// wholeSpec stands for the empty path, by which a file that has only a spec is named as a whole.
const wholeSpec = "the spec"

// formatField returns a bad field and its problem, with each field named as the user wrote it.
func (a *app) formatField(field clients.BadField) string {
	path := cmp.Or(a.names.Path(field.Path), wholeSpec)
	return sanitize(path + ": " + a.names.Text(field.Problem))
}

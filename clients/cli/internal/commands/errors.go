package commands

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Scripts depend on these. docs/clients.md lists them.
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

// exitError is an error of the program's own.
type exitError struct {
	code int
	error
}

func invalid(format string, args ...any) error {
	return exitError{exitInvalid, fmt.Errorf(format, args...)}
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

// retryDelay says whether waiting can help, and for how long.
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

func (a *app) explain(err error) {
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		for _, one := range several.Unwrap() {
			a.explain(one)
		}
		return
	}
	prefix := "lathe: "
	if named, ok := errors.AsType[namedError](err); ok {
		prefix, err = prefix+named.name+": ", named.error
	}
	_, _ = fmt.Fprintln(a.stderr, prefix+a.describe(err))
}

func (a *app) describe(err error) string {
	answer, fromWorker := status.FromError(err)
	if !fromWorker {
		return err.Error()
	}
	reason := clients.Reason(err)
	word := strings.TrimPrefix(reason.String(), "ERROR_REASON_")
	switch fields := clients.BadFields(err); {
	case reason == lathev1.ErrorReason_ERROR_REASON_UNSPECIFIED && answer.Code() == codes.Unavailable:
		return fmt.Sprintf("no worker answers at %s: %s", a.server, plain(answer.Message()))
	case reason == lathev1.ErrorReason_ERROR_REASON_UNSPECIFIED:
		return fmt.Sprintf("%s: %s", answer.Code(), plain(answer.Message()))
	case len(fields) > 1:
		lines := []string{word + ":"}
		for _, field := range fields {
			lines = append(lines, "  "+plain(field.Path+": "+field.Problem))
		}
		return strings.Join(lines, "\n")
	}
	return word + ": " + plain(answer.Message())
}

// Package fault turns what went wrong into data: a reason, a gRPC code, a retry delay and the bad fields.
package fault

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Domain is the domain of every ErrorInfo that a worker sends.
const Domain = "lathe.cluster.x-k8s.io"

// A status travels in HTTP/2 trailers, which some clients cut off at 8 KiB.
const (
	maxMessage     = 2048
	maxViolations  = 12
	maxDescription = 400
)

// Error is a failure with a known cause.
type Error struct {
	Reason  Reason
	Message string
	// RetryAfter is how long to wait before trying again, or zero if waiting does not help.
	RetryAfter time.Duration
	Fields     Fields
}

// New returns an error with the reason's usual retry delay.
func New(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...), RetryAfter: kinds[reason].retry}
}

// After returns a copy of e with another retry delay.
func (e *Error) After(delay time.Duration) *Error {
	changed := *e
	changed.RetryAfter = delay
	return &changed
}

func (e *Error) Error() string { return e.Message }

// IsRefusal reports whether the failed call is known to have had no effect, and to have none later.
func (e *Error) IsRefusal() bool { return kinds[e.Reason].severity != unknown }

// GRPCStatus lets a handler return an *Error as it is.
func (e *Error) GRPCStatus() *status.Status {
	severity := strings.TrimPrefix(kinds[e.Reason].severity.String(), "REASON_SEVERITY_")
	info := &errdetails.ErrorInfo{Reason: Word(e.Reason), Domain: Domain, Metadata: map[string]string{"severity": severity}}
	details := []protoadapt.MessageV1{info}
	if e.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(e.RetryAfter)})
	}
	if len(e.Fields) > 0 {
		bad := &errdetails.BadRequest{}
		for _, field := range e.Fields[:min(len(e.Fields), maxViolations)] {
			bad.FieldViolations = append(bad.FieldViolations, &errdetails.BadRequest_FieldViolation{
				Field: clip(field.Path, maxDescription), Description: clip(field.Problem, maxDescription),
			})
		}
		details = append(details, bad)
	}
	plain := status.New(kinds[e.Reason].code, Clip(e.Message))
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed
	}
	return plain
}

// From returns err as an *Error. Its message keeps any context that was wrapped around the original.
func From(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		whole := *known
		whole.Message = err.Error()
		return &whole
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return New(TimedOut, "%v", err)
	case errors.Is(err, context.Canceled):
		return New(Cancelled, "%v", err)
	default:
		return New(BackendError, "%v", err)
	}
}

// Is reports whether err has the given reason.
func Is(err error, reason Reason) bool {
	return err != nil && From(err).Reason == reason
}

// Clip truncates text, such as a platform's error, to the size limit of a message, and drops invalid UTF-8.
func Clip(text string) string { return clip(text, maxMessage) }

func clip(text string, limit int) string {
	const ellipsis = "..."
	if len(text) > limit {
		text = text[:limit-len(ellipsis)] + ellipsis
	}
	return strings.ToValidUTF8(text, "")
}

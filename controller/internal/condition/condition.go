// Package condition turns workers' reports and errors into conditions, and has the controller's own reasons.
package condition

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const maxMessageLength = 4000

// Condition is a Kubernetes condition without its type. The zero value is unset, and leaves the stored one as it is.
type Condition struct {
	Status          metav1.ConditionStatus
	Reason, Message string
	// Warning means that a person should look. It makes a Warning event.
	Warning bool
}

// IsSet is false for the zero value.
func (c Condition) IsSet() bool { return c.Status != "" }

// IsTrue reports whether the status is True.
func (c Condition) IsTrue() bool { return c.Status == metav1.ConditionTrue }

// AsUnknown returns the condition with the status Unknown. It is for a problem that says nothing about a machine or
// cluster that exists: False would let a health check replace a healthy machine.
func (c Condition) AsUnknown() Condition {
	if c.IsSet() {
		c.Status = metav1.ConditionUnknown
	}
	return c
}

// WithClause returns the condition with more text at the end of its message.
func (c Condition) WithClause(clause string) Condition {
	c.Message = Clip(c.Message+"; "+clause, maxMessageLength)
	return c
}

// Reason is a condition's reason.
type Reason string

// Good returns a True condition.
func (r Reason) Good(message string) Condition {
	return Condition{Status: metav1.ConditionTrue, Reason: string(r), Message: Clip(message, maxMessageLength)}
}

// Waiting returns a False condition for something that is yet to happen.
func (r Reason) Waiting(format string, args ...any) Condition {
	return Condition{Status: metav1.ConditionFalse, Reason: string(r), Message: Clip(fmt.Sprintf(format, args...), maxMessageLength)}
}

// Trouble returns a False condition that is a warning.
func (r Reason) Trouble(format string, args ...any) Condition {
	c := r.Waiting(format, args...)
	c.Warning = true
	return c
}

// BlockedError is an error that brings its own condition, such as a Secret that does not exist yet.
type BlockedError struct{ Condition }

func (e BlockedError) Error() string { return e.Message }

// Clip cuts text to a number of bytes.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

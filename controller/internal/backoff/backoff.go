// Package backoff decides when a reconciler repeats an action, from how its last attempt ended.
package backoff

import (
	"time"

	"github.com/cluster-api-lathe/lathe/clients"
)

// Policy is the controller's one back-off rule: wait for as long as the attempts have been going on, which doubles
// the delay each time. It needs no counter, so it also works from a time that is stored in an object.
type Policy struct {
	Min, Max time.Duration
}

var (
	// Short is for an action that failed.
	Short = Policy{Min: 500 * time.Millisecond, Max: time.Minute}
	// Long is for an action that is costly, or that waits for a person.
	Long = Policy{Min: 5 * time.Second, Max: 5 * time.Minute}
)

// Next returns the time of the next attempt, given those of the first and the last.
func (p Policy) Next(first, last time.Time) time.Time {
	delay := last.Sub(first)
	delay = max(delay, p.Min)
	delay = min(delay, p.Max)
	return last.Add(delay)
}

// Attempt is how one run of an action ended. The zero value means that the action has not run.
type Attempt[Answer any] struct {
	Answer         Answer
	Err            error
	Started, Ended time.Time
	// Since is when the action began to fail, or to succeed, without a break.
	Since time.Time
	// isReset is set by ResetBackoff, on a reconcile's own copy.
	isReset bool
}

// Succeeded is true if the action has run, and gave no error.
func (a Attempt[Answer]) Succeeded() bool { return !a.Ended.IsZero() && a.Err == nil }

// Next returns the earliest time to run the action again: at once if it has not run, after pause if it succeeded, and
// after the Short back-off if it failed. A worker that asked for a longer delay with its error gets that.
func (a Attempt[Answer]) Next(pause time.Duration) time.Time {
	if a.Ended.IsZero() || a.isReset {
		return time.Time{}
	}
	if a.Err == nil {
		return a.Ended.Add(pause)
	}
	return Later(Short.Next(a.Since, a.Ended), a.Ended.Add(clients.RetryDelay(a.Err)))
}

// ResetBackoff starts the back-off of failed attempts afresh from a time, such as a site's recovery. One that began
// before then is due at once. Its error stays, so that a condition does not change until there is a new result.
func ResetBackoff[Action comparable, Answer any](attempts map[Action]Attempt[Answer], from time.Time) {
	for action, attempt := range attempts {
		if attempt.Err != nil {
			attempt.isReset = attempt.Started.Before(from)
			attempt.Since = Later(attempt.Since, from)
			attempts[action] = attempt
		}
	}
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

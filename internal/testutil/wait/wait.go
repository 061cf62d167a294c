// Package wait lets tests wait on conditions that nothing signals.
package wait

import (
	"fmt"
	"testing"
	"time"
)

// Patience bounds a wait against simulators. Only a failing test uses it up, so it is long enough for a
// busy machine with the race detector.
const Patience = 90 * time.Second

// For is Within with Patience as its timeout.
func For(t testing.TB, what string, check func() string) {
	t.Helper()
	Within(t, Patience, what, check)
}

// Within repeats check until it returns "". Otherwise check says what it saw, and the last of that is in the
// failure's message. It runs on the caller's goroutine, so it may use require. The pause between checks
// grows with the wait, which suits a simulator and a real platform alike.
func Within(t testing.TB, timeout time.Duration, what string, check func() string) {
	t.Helper()
	start := time.Now()
	for seen := check(); seen != ""; seen = check() {
		waited := time.Since(start)
		if waited > timeout {
			t.Fatalf("waited %s for %s; last saw: %s", timeout, what, seen)
		}
		time.Sleep(min(20*time.Millisecond+waited/8, 5*time.Second))
	}
}

// Unless builds the result of a check: "" if done, and otherwise what was seen, as text.
func Unless[T any](done bool, seen T) string {
	if done {
		return ""
	}
	return fmt.Sprintf("(%v)", seen)
}

// Steadily is like For, but checks every 100 ms and waits twice as long. Use it where a check must not miss a brief state.
func Steadily(t testing.TB, what string, check func() string) {
	t.Helper()
	deadline := time.Now().Add(2 * Patience)
	for seen := check(); seen != ""; seen = check() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s; last saw: %s", 2*Patience, what, seen)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

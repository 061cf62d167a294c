package oci

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// AnyChange stands, in LoseNextAnswer, for any call that changes something.
const AnyChange = "change"

// faults has the injected faults and the record of calls. The maps are keyed by the SDK's name of an operation, such as
// "LaunchInstance".
type faults struct {
	calls    map[string]int
	bodies   map[string][]Doc
	refusals map[string][]*answer
	denied   map[string]bool
	stalls   map[string]*stall
	losses   map[string]*atomic.Bool
	// These have the error message with which accepted work fails later: once, or every time.
	lateFailures, lastingFailures map[string]string
	// failsLate is the function that FailLateIf was given.
	failsLate func(operation, name string) bool
	// staleLists counts the answers that LagLists or FreezeLists has changed.
	staleLists         int
	full               []string
	keyRevoked         bool
	listsLag           bool
	launchesHeld       bool
	failureReportsHeld bool
}

type stall struct {
	reached  atomic.Bool
	released chan struct{}
}

func newFaults() faults {
	return faults{
		calls: map[string]int{}, bodies: map[string][]Doc{}, refusals: map[string][]*answer{}, denied: map[string]bool{},
		stalls: map[string]*stall{}, losses: map[string]*atomic.Bool{}, lateFailures: map[string]string{}, lastingFailures: map[string]string{},
	}
}

func (c *Cloud) awaitRelease(operation string) {
	var s *stall
	c.locked(func() {
		s = c.stalls[operation]
		delete(c.stalls, operation)
	})
	if s != nil {
		s.reached.Store(true)
		select {
		case <-s.released:
		case <-c.closing:
		}
	}
}

// intercept records a call, and returns the injected error for it, or nil.
func (c *Cloud) intercept(operation string, r *request) (instead *answer) {
	c.calls[operation]++
	if r.body != nil {
		c.bodies[operation] = append(c.bodies[operation], r.body.clone())
	}
	if c.keyRevoked {
		return notAuthenticated()
	}
	if queued := c.refusals[operation]; len(queued) > 0 {
		instead, c.refusals[operation] = queued[0], queued[1:]
	} else if c.denied[operation] || c.denied["*"] {
		instead = unseen()
	}
	return instead
}

// takeLoss uses up an operation's LoseNextAnswer, and reports whether there was one.
func (c *Cloud) takeLoss(operation string) bool {
	lost := c.losses[operation]
	delete(c.losses, operation)
	if lost != nil {
		lost.Store(true)
	}
	return lost != nil
}

// revision is a number that differs after any change to a resource. Computing it reads every resource, so it is zero
// unless LoseNextAnswer(AnyChange) is pending.
func (c *Cloud) revision() (sum int) {
	if c.losses[AnyChange] == nil {
		return 0
	}
	for _, r := range c.byID {
		sum += 1 + r.version
	}
	return sum
}

// takeLateFailure returns the message with which work on a resource is to fail, or "".
func (c *Cloud) takeLateFailure(operation string, subject Doc) string {
	if c.failsLate != nil && c.failsLate(operation, subject.Text("displayName")) {
		return "An internal error occurred."
	}
	words := cmp.Or(c.lateFailures[operation], c.lastingFailures[operation])
	delete(c.lateFailures, operation)
	return words
}

// Calls counts the requests so far, by operation.
func (c *Cloud) Calls() (calls map[string]int) {
	c.locked(func() { calls = maps.Clone(c.calls) })
	return calls
}

// Bodies returns what was sent to an operation, oldest first.
func (c *Cloud) Bodies(operation string) (bodies []Doc) {
	c.locked(func() { bodies = slices.Clone(c.bodies[operation]) })
	return bodies
}

// toggle makes a change now, and returns a function that undoes it, once.
func (c *Cloud) toggle(set func(on bool)) (undo func()) {
	c.locked(func() { set(true) })
	return sync.OnceFunc(func() { c.locked(func() { set(false) }) })
}

// Deny answers an operation, or with "*" every one, as OCI answers a user who may not call it.
func (c *Cloud) Deny(operation string) (restore func()) {
	return c.toggle(func(on bool) { c.denied[operation] = on })
}

// RevokeKey deletes the user's API key, so that OCI accepts no signature.
func (c *Cloud) RevokeKey() (restore func()) {
	return c.toggle(func(on bool) { c.keyRevoked = on })
}

// RefuseNext answers one more call of an operation with an error.
func (c *Cloud) RefuseNext(operation string, status int, code, message string) {
	c.locked(func() { c.refusals[operation] = append(c.refusals[operation], refuse(status, code, "%s", message)) })
}

// FailNextLate accepts the next LaunchInstance, AttachVnic, CreateBackend, DeleteBackend, CreateLoadBalancer,
// CaptureConsoleHistory, or InstanceAction that starts an instance, and then fails it.
func (c *Cloud) FailNextLate(operation, words string) {
	c.locked(func() { c.lateFailures[operation] = words })
}

// FailLate is FailNextLate for every call until restore.
func (c *Cloud) FailLate(operation, words string) (restore func()) {
	return c.toggle(func(on bool) {
		if on {
			c.lastingFailures[operation] = words
		} else {
			delete(c.lastingFailures, operation)
		}
	})
}

// FailLateIf is FailNextLate for each call for which fails returns true. name is the display name of the instance or load
// balancer. fails must not call the Cloud.
func (c *Cloud) FailLateIf(fails func(operation, name string) bool) {
	c.locked(func() { c.failsLate = fails })
}

// StallNextCall keeps the next call of an operation waiting before it takes effect.
func (c *Cloud) StallNextCall(operation string) (reached func() bool, release func()) {
	s := &stall{released: make(chan struct{})}
	c.locked(func() { c.stalls[operation] = s })
	return s.reached.Load, sync.OnceFunc(func() { close(s.released) })
}

// LoseNextAnswer lets the next call of an operation take effect, and then cuts its connection.
func (c *Cloud) LoseNextAnswer(operation string) (lost func() bool) {
	flag := &atomic.Bool{}
	c.locked(func() { c.losses[operation] = flag })
	return flag.Load
}

// KeepAnswers cancels every LoseNextAnswer that is still pending.
func (c *Cloud) KeepAnswers() { c.locked(func() { clear(c.losses) }) }

// HoldLaunches keeps instances provisioning until release.
func (c *Cloud) HoldLaunches() (release func()) {
	return c.toggle(func(on bool) { c.launchesHeld = on })
}

// HoldFailureReports keeps the work request of a launch that fails late IN_PROGRESS until release, while its instance is
// terminated. Oracle does not say which of the two changes first.
func (c *Cloud) HoldFailureReports() (release func()) {
	return c.toggle(func(on bool) { c.failureReportsHeld = on })
}

// LagLists keeps new instances, networks and load balancers out of lists until catchUp.
func (c *Cloud) LagLists() (catchUp func()) { return c.toggle(c.setListsLag) }

func (c *Cloud) setListsLag(on bool) {
	c.listsLag = on
	if !on {
		for _, r := range c.byID {
			r.unlisted = false
		}
	}
}

// FreezeLists is LagLists, and also has lists show each instance as it is now, whatever happens to it until catchUp.
func (c *Cloud) FreezeLists() (catchUp func()) {
	return c.toggle(func(on bool) {
		c.setListsLag(on)
		for _, instance := range c.resources["instances"] {
			instance.listedAs = nil
			if on && instance.live() {
				instance.listedAs = &resource{Doc: instance.clone(), version: instance.version}
			}
		}
	})
}

// StaleLists counts the answers so far that left out a resource, or showed one as it no longer was.
func (c *Cloud) StaleLists() (count int) {
	c.locked(func() { count = c.staleLists })
	return count
}

// SetFull says which fault domains have no capacity. A launch that names none goes to FAULT-DOMAIN-1.
func (c *Cloud) SetFull(faultDomains ...string) { c.locked(func() { c.full = faultDomains }) }

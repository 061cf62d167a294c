package oci

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Retry tokens keep concurrent workers from launching two instances for one machine. Each machine name has a numbered
// sequence of tokens, the same on every worker. A launch uses the first token that is not spent. A token counts as
// spent only when no live instance can have been launched with it, or that instance has been released.

const (
	// maxTokens bounds how many tokens one call tries. The next call continues where it stopped.
	maxTokens = 50
	// If the instance in a launch response is older than replayAge, OCI has replayed the response to an earlier launch
	// with the same token.
	replayAge = 5 * time.Second
)

var (
	errSpent = errors.New("the token's instance is gone")
	// errBoundToFailure means that the token's launches found no capacity. They may still
	// work one day, so the token is not spent.
	errBoundToFailure = errors.New("the token is bound to a launch that failed")
)

func (c *compartment) create(ctx context.Context, req backend.CreateRequest) (backend.Machine, error) {
	b := c.newBuilder(ctx, req)
	err := b.build()
	if fault.Is(err, fault.InvalidSpec) {
		// The spec may have been rejected because of a stale name lookup, so try again with an empty cache.
		c.forgetNames()
		b = c.newBuilder(ctx, req)
		err = b.build()
	}
	if err != nil {
		return backend.Machine{}, err
	}
	if err := b.admit(); err != nil {
		return backend.Machine{}, err
	}
	if err := b.checkAddressesAreFree(); err != nil {
		return backend.Machine{}, err
	}
	l := &launcher{builder: b, full: map[string]error{}}
	name := req.Marks.Name
	token, firstOfMachine := c.firstToken(name)
	allSpent := true
	for range maxTokens {
		i, err := l.tryToken(ctx, token, token-firstOfMachine)
		switch {
		case err == nil:
			err = c.fetchDetails(ctx, i)
			return c.report(i), err
		case errors.Is(err, errSpent):
			c.withMachine(name, func(memory *machineMemory) {
				if memory.token <= token && allSpent {
					memory.token = token + 1
				}
			})
		case errors.Is(err, errBoundToFailure):
			allSpent = false
		default:
			return backend.Machine{}, err
		}
		if len(l.full) == len(l.faultDomains) {
			return backend.Machine{}, l.full[l.faultDomains[0]]
		}
		token++
	}
	return backend.Machine{}, fault.New(fault.BackendBusy, "still passing over the retry tokens of earlier instances called %s", name)
}

// firstToken returns the first token to try, skipping those of the terminated instances of this name that Find has just
// seen. firstOfMachine is the token after the last of those instances that launched successfully, so the tokens between
// the two count as this machine's failed launches.
func (c *compartment) firstToken(name string) (token, firstOfMachine int) {
	for _, i := range c.knownInstances(name) {
		if i.terminated() && i.token >= token {
			token = i.token + 1
			if !i.endedInLaunch(c.memoryOf(i)) {
				firstOfMachine = token
			}
		}
	}
	c.withMachine(name, func(memory *machineMemory) { token = max(token, memory.token) })
	return token, firstOfMachine
}

// launcher holds the state of the launch attempts of one Create call.
type launcher struct {
	*builder
	// full has the fault domains that had no capacity.
	full map[string]error
}

// tryToken sends the launch with one token to each fault domain in turn. That also finds the instance of another worker
// that used the token with a later fault domain. Each earlier failure of the machine moves the starting fault domain on
// by one.
func (l *launcher) tryToken(ctx context.Context, token, failures int) (*instance, error) {
	var taken error
	var refused []string
	for n := range l.faultDomains {
		domain := l.faultDomains[(failures+n)%len(l.faultDomains)]
		i, err := l.send(ctx, token, domain)
		switch {
		case fault.Is(err, fault.NoCapacity):
			l.full[domain] = err
			refused = append(refused, domain)
		case isOtherLaunch(err):
			taken = err
		default:
			return i, err
		}
	}
	if len(refused) == 0 {
		err := l.awaitOtherLaunch(token, taken)
		if errors.Is(err, errSpent) {
			return l.repeatAsEarlierRelease(ctx, token)
		}
		return nil, err
	}
	if taken != nil {
		// Repeat a launch that found no capacity. If another worker's launch has taken the token in the meantime, OCI
		// now reports the token conflict instead.
		if i, err := l.send(ctx, token, refused[0]); isOtherLaunch(err) {
			return nil, l.awaitOtherLaunch(token, err)
		} else if !fault.Is(err, fault.NoCapacity) {
			return i, err
		}
	}
	return nil, errBoundToFailure
}

// repeatAsEarlierRelease is the last look for the instance of a token that another request body has used. Earlier
// releases sent other bodies for the same spec. If the token was used for one of those, OCI replays the instance, however
// long it stays out of lists. Otherwise this returns errSpent.
func (l *launcher) repeatAsEarlierRelease(ctx context.Context, token int) (*instance, error) {
	tried := l.launch
	for _, format := range []launchFormat{secondFormat, firstFormat} {
		earlier := &launcher{builder: l.newBuilder(ctx, l.req)}
		earlier.format = format
		if err := earlier.build(); err != nil {
			return nil, err
		}
		if reflect.DeepEqual(earlier.launch, tried) {
			continue
		}
		tried = earlier.launch
		for _, domain := range earlier.faultDomains {
			i, err := earlier.send(ctx, token, domain)
			isRefused := fault.Is(err, fault.InvalidSpec) || fault.Is(err, fault.NoCapacity)
			if !isOtherLaunch(err) && !isRefused {
				return i, err
			}
		}
	}
	return nil, errSpent
}

// isOtherLaunch reports whether OCI rejected a retry token because it has seen it with a different request body. The
// error code for that is not documented, so the message is matched too.
func isOtherLaunch(err error) bool {
	refusal := refusalIn(err)
	return refusal.code == "Conflict" || strings.Contains(strings.ReplaceAll(strings.ToLower(refusal.words), "-", " "), "retry token")
}

// awaitOtherLaunch handles a token that a different launch request has used. It returns BACKEND_BUSY for the settle
// time, so that the other launch's instance can appear in lists. If Find has still not seen one after that, the launch
// failed or its instance is long gone, and the token is spent.
func (l *launcher) awaitOtherLaunch(token int, refusal error) error {
	var left time.Duration
	l.withMachine(l.req.Marks.Name, func(memory *machineMemory) {
		if memory.blockedAt == nil {
			memory.blockedAt = map[int]time.Time{}
		}
		if memory.blockedAt[token].IsZero() {
			memory.blockedAt[token] = l.Clock.Now()
		}
		// Measure up to the time at which this request was built, and not up to now, because Find ran before that.
		left = l.SettleTime - l.req.Marks.Created.Sub(memory.blockedAt[token])
	})
	if left <= 0 {
		return errSpent
	}
	return fault.New(fault.BackendBusy, "OCI has seen another launch of this name, and lists no instance of it yet: %v", refusal).
		After(min(left, 5*time.Second))
}

func (l *launcher) send(ctx context.Context, token int, faultDomain string) (*instance, error) {
	details := l.launch
	key := backend.Key{Scope: l.id, Name: l.req.Marks.Name}
	details.FaultDomain = optional(faultDomain)
	details.FreeformTags = maps.Clone(details.FreeformTags)
	details.FreeformTags[marksTag] = encodeMarks(l.req.Marks, token)
	began := l.Clock.Now()
	var response core.LaunchInstanceResponse
	err := l.req.Build(ctx, l.Clock, func(ctx context.Context) (err error) {
		response, err = call(ctx, l.client, l.compute.LaunchInstance,
			core.LaunchInstanceRequest{LaunchInstanceDetails: details, OpcRetryToken: new(retryToken(key, token))})
		return err
	})
	switch refusal := refusalIn(err); {
	case isTokenSpent(err):
		return nil, errSpent
	case fault.Is(err, fault.BackendError) && refusal.status == http.StatusBadRequest && !isOtherLaunch(err):
		l.forgetNames()
		return nil, fault.Invalid(fault.InvalidSpec, "spec.oci", "%v", err)
	case isUnseen(err):
		l.forgetNames()
		return nil, fault.Invalid(fault.InvalidSpec, "spec.oci", "something that it names is missing, or the site may not use it: %v", err)
	case err != nil:
		return nil, err
	}
	return l.launched(ctx, response, began)
}

// launched returns the instance in a launch response. It returns errSpent if the response is a replay, and its instance
// has since been terminated or released.
func (l *launcher) launched(ctx context.Context, response core.LaunchInstanceResponse, began time.Time) (*instance, error) {
	name := l.req.Marks.Name
	i := readInstance(response.Instance, l.id)
	switch {
	case i == nil && response.LifecycleState == core.InstanceLifecycleStateProvisioning:
		return nil, fault.New(fault.BackendError, "OCI answered the launch with %s, which lacks Lathe's tags", value(response.Id))
	case i == nil, i.hasLeft(name):
		return nil, errSpent
	}
	now, err := http.ParseTime(response.RawResponse.Header.Get("Date"))
	if err != nil {
		now = began
	}
	// A replay may show the instance as it was at its launch. The age goes by OCI's clock alone, so it holds whatever
	// this worker's clock says. Comparing the two clocks also tells a replay of a launch of a moment ago.
	age := now.Sub(i.marks.Created)
	mayBeReplay := age > replayAge || i.marks.Created.Before(l.req.Marks.Created)
	var current *instance
	if mayBeReplay || l.wasReleased(i.id) {
		current, err = l.readReplayed(ctx, i, age)
		if err != nil {
			return nil, err
		}
	}
	switch {
	case l.memoryOf(i).latest.terminated():
		return nil, errSpent
	case current != nil:
		return current, nil
	default:
		return l.learn(response.Instance, response.Etag, began), nil
	}
}

// readReplayed reads the instance of a launch response as it is now. It returns nil if OCI does not show the instance
// yet, and errSpent if that no longer holds its name.
func (l *launcher) readReplayed(ctx context.Context, i *instance, age time.Duration) (*instance, error) {
	current, err := l.getInstance(ctx, i.id)
	switch {
	case err != nil:
		return nil, err
	case current == nil && age > l.SettleTime:
		return nil, l.confirmGone(ctx, i)
	case current == nil:
		return nil, nil
	case current.hasLeft(l.req.Marks.Name), current.lostMarks && current.terminated():
		return nil, errSpent
	case current.lostMarks:
		return nil, backend.MarksRemoved("instance " + current.id)
	}
	return current, nil
}

// confirmGone is for an instance that GetInstance cannot read. It returns errSpent unless the compartment's list shows
// the instance alive.
func (l *launcher) confirmGone(ctx context.Context, i *instance) error {
	listed, err := l.listInstances(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(listed[i.marks.Name], func(other *instance) bool { return other.id == i.id && !other.terminated() }) {
		return fault.New(fault.BackendBusy, "another worker has just launched %s", i.id)
	}
	return errSpent
}

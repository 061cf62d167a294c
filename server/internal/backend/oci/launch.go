package oci

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Each name has one row of retry tokens, the same on every worker. A launch takes the first that is not spent, and
// a token counts as spent only when no live instance can have come of it.

const (
	// maxTokens bounds one call's walk. The next goes on from where it stopped.
	maxTokens = 50
	// replayAge tells an answer that OCI replays from one about a new instance.
	replayAge = 5 * time.Second
)

var (
	errSpent = errors.New("the token's instance is gone")
	// errBoundToFailure means that the token's launches found no capacity. They may still
	// work one day, so the token is not spent.
	errBoundToFailure = errors.New("the token is bound to a launch that failed")
)

func (c *compartment) create(ctx context.Context, req backend.CreateRequest) (backend.Machine, error) {
	b, err := c.build(ctx, req)
	if fault.Is(err, fault.InvalidSpec) {
		// Nothing is refused on the word of the cache alone.
		c.forgetNames()
		b, err = c.build(ctx, req)
	}
	if err != nil {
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
					memory.blockedAt = time.Time{}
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

// firstToken passes over the tokens of the terminated namesakes that Find has just seen. It also says which token
// followed the last of them that had run.
func (c *compartment) firstToken(name string) (token, firstOfMachine int) {
	for _, i := range c.knownInstances(name) {
		if i.terminated() && i.token >= token {
			token = i.token + 1
			if value(c.memoryOf(i).cause).launch == "" {
				firstOfMachine = token
			}
		}
	}
	c.withMachine(name, func(memory *machineMemory) { token = max(token, memory.token) })
	return token, firstOfMachine
}

// launcher is one call's attempts.
type launcher struct {
	*builder
	// full has the fault domains that had no capacity.
	full map[string]error
}

// tryToken offers one token with each fault domain, so that it also finds the launch of a worker that got further.
// Each failure of the machine so far starts it at the next domain.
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
		return nil, l.awaitOtherLaunch(taken)
	}
	if taken != nil {
		// Had another worker's launch taken the token meanwhile, this one would now be refused for that.
		if i, err := l.send(ctx, token, refused[0]); isOtherLaunch(err) {
			return nil, l.awaitOtherLaunch(err)
		} else if !fault.Is(err, fault.NoCapacity) {
			return i, err
		}
	}
	return nil, errBoundToFailure
}

// isOtherLaunch is OCI's refusal of a token that it has seen with another body, whose code is not documented.
func isOtherLaunch(err error) bool {
	refusal := refusalIn(err)
	return refusal.code == "Conflict" || strings.Contains(strings.ReplaceAll(strings.ToLower(refusal.words), "-", " "), "retry token")
}

// awaitOtherLaunch gives the instance of a launch with other content time to be listed. If Find has still not
// seen one after that, the launch failed or its instance is long gone.
func (l *launcher) awaitOtherLaunch(refusal error) error {
	var left time.Duration
	l.withMachine(l.req.Marks.Name, func(memory *machineMemory) {
		if memory.blockedAt.IsZero() {
			memory.blockedAt = l.Clock.Now()
		}
		// Find came before the request was made.
		left = l.SettleTime - l.req.Marks.Created.Sub(memory.blockedAt)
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
	case refusal.code == "InvalidatedRetryToken":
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

// launched returns the instance in a launch's answer, unless that is the replay of one that has ended.
func (l *launcher) launched(ctx context.Context, response core.LaunchInstanceResponse, began time.Time) (*instance, error) {
	i := readInstance(response.Instance, l.id)
	if i == nil {
		return nil, fault.New(fault.BackendError, "OCI answered the launch with %s, which lacks Lathe's tags", value(response.Id))
	}
	now, err := http.ParseTime(response.RawResponse.Header.Get("Date"))
	if err != nil {
		now = began
	}
	// A replay may show the instance as it was at its launch.
	if age := now.Sub(i.marks.Created); age > replayAge {
		switch current, err := l.getInstance(ctx, i.id); {
		case err != nil:
			return nil, err
		case current != nil:
			i = current
		case age > l.SettleTime:
			return nil, l.confirmGone(ctx, i)
		}
	} else if !l.memoryOf(i).latest.terminated() {
		i = l.learn(response.Instance, response.Etag, began)
	}
	if l.memoryOf(i).latest.terminated() {
		return nil, errSpent
	}
	return i, nil
}

// confirmGone returns errSpent if a list lacks an instance that cannot be read.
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

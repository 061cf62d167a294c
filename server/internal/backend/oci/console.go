package oci

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// OCI shows a console only as a capture, which it calls a console history and keeps until it is deleted.

const (
	// maxCaptureSize is how much of the latest output OCI captures.
	maxCaptureSize = 1 << 20
	// maxCaptureReads is enough for a whole capture, even if OCI gives only 10 KiB at a time.
	maxCaptureReads = 128

	// maxConsoleTime bounds how long a call uses its capture.
	maxConsoleTime = time.Minute
	// maxCleanUpTime bounds each step that goes on after the call is cancelled.
	maxCleanUpTime = 15 * time.Second
	// maxClockSkew is how far a worker's clock can be from OCI's before OCI refuses its requests.
	maxClockSkew = 5 * time.Minute
	// abandonedAge is the age at which no call can still be using a capture.
	abandonedAge = maxConsoleTime + maxClockSkew

	firstCapturePause = 100 * time.Millisecond
	maxCapturePause   = time.Second
)

func (f *foundInstance) Console(ctx context.Context, limit int) (backend.Console, error) {
	if f.ending() || f.state == core.InstanceLifecycleStateProvisioning {
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "the instance is %s", f.state)
	}
	ctx, cancel := context.WithTimeout(ctx, maxConsoleTime)
	defer cancel()
	console, err := f.readConsole(ctx, limit)
	if fault.Is(err, fault.BackendForbidden) {
		return console, fault.New(fault.BackendForbidden, "reading a console needs `manage console-histories` and `read instance-images`: %v", err)
	}
	return console, err
}

func (f *foundInstance) readConsole(ctx context.Context, limit int) (backend.Console, error) {
	c := f.compartment
	prefix := capturePrefix(backend.Key{Scope: c.id, Name: f.marks.Name}, backend.Owner{ID: f.marks.Owner, Tenant: f.marks.Tenant})
	err := c.deleteCaptures(ctx, f.instance, func(capture core.ConsoleHistory) bool {
		return strings.HasPrefix(value(capture.DisplayName), prefix) && c.Clock.Since(value(capture.TimeCreated).Time) > abandonedAge
	})
	if err != nil {
		return backend.Console{}, err
	}
	name := prefix + strings.ToLower(rand.Text())
	id, err := f.capture(ctx, name)
	defer f.cleanUpCapture(ctx, id, name)
	if err != nil {
		return backend.Console{}, err
	}
	if err := c.awaitCapture(ctx, id); err != nil {
		return backend.Console{}, err
	}
	return c.readCapture(ctx, id, limit)
}

// capture asks for a capture, and returns its OCID. It waits for the answer even if ctx ends, because a request that is
// given up can make a capture after the clean-up has looked for it.
func (f *foundInstance) capture(ctx context.Context, name string) (string, error) {
	c := f.compartment
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxCleanUpTime)
	defer cancel()
	var request core.CaptureConsoleHistoryRequest
	request.CaptureConsoleHistoryDetails = core.CaptureConsoleHistoryDetails{InstanceId: &f.id, DisplayName: &name}
	response, err := call(ctx, c.client, c.compute.CaptureConsoleHistory, request)
	if hasStatus(err, http.StatusBadRequest) && len(f.definedTags) > 0 {
		// A compartment can require a tag on all that is made in it. The first request has none, since tags need a policy.
		request.DefinedTags = f.definedTags
		response, err = call(ctx, c.client, c.compute.CaptureConsoleHistory, request)
	}
	if refusalIn(err).code == "IncorrectState" {
		return "", fault.New(fault.ConsoleUnavailable, "the instance is %s: %v", f.state, err)
	}
	return value(response.Id), err
}

// cleanUpCapture deletes a call's capture, even if ctx has ended. If the answer with its id was lost, it goes by the name.
func (f *foundInstance) cleanUpCapture(ctx context.Context, id, name string) {
	c := f.compartment
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxCleanUpTime)
	defer cancel()
	remove := func() error {
		if id != "" {
			return c.deleteCapture(ctx, id)
		}
		return c.deleteCaptures(ctx, f.instance, func(capture core.ConsoleHistory) bool { return value(capture.DisplayName) == name })
	}
	err := c.pollCapture(ctx, func() (bool, error) {
		err := remove()
		// OCI may refuse to delete a capture that it is still making.
		if isBusy(err) || fault.Is(err, fault.BackendThrottled) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		c.Log.Warn("could not delete a console capture, so a later Console or Delete will", "machine", f.marks.Name, "error", err)
	}
}

// pollCapture repeats try, at growing intervals, until it is done or fails.
func (c *compartment) pollCapture(ctx context.Context, try func() (done bool, err error)) error {
	for pause := firstCapturePause; ; pause = min(2*pause, maxCapturePause) {
		if done, err := try(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for OCI's console capture: %w", ctx.Err())
		case <-c.Clock.After(pause):
		}
	}
}

func (c *compartment) awaitCapture(ctx context.Context, id string) error {
	return c.pollCapture(ctx, func() (bool, error) {
		capture, err := call(ctx, c.client, c.compute.GetConsoleHistory, core.GetConsoleHistoryRequest{InstanceConsoleHistoryId: &id})
		if capture.LifecycleState == core.ConsoleHistoryLifecycleStateFailed {
			return false, fault.New(fault.ConsoleUnavailable, "OCI failed to capture the console, and gives no reason")
		}
		return capture.LifecycleState == core.ConsoleHistoryLifecycleStateSucceeded, err
	})
}

// readCapture returns the last limit bytes of a capture.
func (c *compartment) readCapture(ctx context.Context, id string, limit int) (backend.Console, error) {
	var log []byte
	offset := 0
	for range maxCaptureReads {
		part, err := call(ctx, c.client, c.compute.GetConsoleHistoryContent,
			core.GetConsoleHistoryContentRequest{InstanceConsoleHistoryId: &id, Offset: &offset, Length: new(maxCaptureSize)})
		if err != nil {
			return backend.Console{}, err
		}
		text := value(part.Value)
		offset += len(text)
		log = append(log, text...)
		log = log[max(0, len(log)-limit):]
		if value(part.OpcBytesRemaining) == 0 || text == "" {
			return backend.Console{Log: log, Truncated: offset > limit || offset >= maxCaptureSize}, nil
		}
	}
	return backend.Console{}, fault.New(fault.BackendError, "OCI's console capture has not ended after %d reads", maxCaptureReads)
}

// deleteCaptures deletes the captures of an instance that match.
func (c *client) deleteCaptures(ctx context.Context, i *instance, match func(core.ConsoleHistory) bool) error {
	captures, err := list[core.ConsoleHistory](ctx, c, c.compute.ListConsoleHistories,
		core.ListConsoleHistoriesRequest{CompartmentId: &i.compartment, InstanceId: &i.id})
	if err != nil {
		return err
	}
	return c.deleteMatching(ctx, captures, match)
}

func (c *client) deleteMatching(ctx context.Context, captures []core.ConsoleHistory, match func(core.ConsoleHistory) bool) error {
	var errs []error
	for _, capture := range captures {
		if match(capture) {
			errs = append(errs, c.deleteCapture(ctx, value(capture.Id)))
		}
	}
	return errors.Join(errs...)
}

func (c *client) deleteCapture(ctx context.Context, id string) error {
	_, err := call(ctx, c, c.compute.DeleteConsoleHistory, core.DeleteConsoleHistoryRequest{InstanceConsoleHistoryId: &id})
	if isUnseen(err) {
		// Another worker has deleted it. The policy that lets a site make a capture also lets it delete one.
		return nil
	}
	return err
}

// sweepCaptures deletes the captures that killed workers have left of a machine that is gone. It goes by their names,
// since OCI may no longer list the instance.
func (c *compartment) sweepCaptures(ctx context.Context, key backend.Key, owner backend.Owner) error {
	compartments := []string{c.id}
	for _, i := range c.knownInstances(key.Name) {
		if !slices.Contains(compartments, i.compartment) {
			compartments = append(compartments, i.compartment)
		}
	}
	prefix := capturePrefix(key, owner)
	for _, id := range compartments {
		captures, err := c.compartment(id).listCaptures(ctx)
		if err == nil {
			err = c.deleteMatching(ctx, captures, func(capture core.ConsoleHistory) bool { return strings.HasPrefix(value(capture.DisplayName), prefix) })
		}
		// Console makes no capture on a site that may not list them.
		if err != nil && !fault.Is(err, fault.BackendForbidden) {
			return fmt.Errorf("deleting console captures: %w", err)
		}
	}
	return nil
}

// listCaptures returns the compartment's captures, from a list that began after the call. Concurrent callers share one list.
func (c *compartment) listCaptures(ctx context.Context) ([]core.ConsoleHistory, error) {
	return c.captures.FreshAfterWait(ctx, func(begin func()) ([]core.ConsoleHistory, error) {
		return list[core.ConsoleHistory](ctx, c.client, announced(begin, c.compute.ListConsoleHistories),
			core.ListConsoleHistoriesRequest{CompartmentId: &c.id})
	})
}

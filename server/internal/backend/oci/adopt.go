package oci

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	// maxFreeformTags is OCI's limit on the number of a resource's free-form tags.
	maxFreeformTags = 10
	// OCI puts instancePoolTag on the instances of an instance pool, and OKE puts nodePoolKey in its nodes' metadata.
	instancePoolTag = "oci:compute:instancepool"
	nodePoolKey     = "oke-pool-id"
	// listRetry is how long a caller waits for lists to show an instance's new tags.
	listRetry = 2 * time.Second
)

// errLostName means that Adopt has taken its marks off again, because another instance got the name at the same time.
var errLostName = errors.New("another instance has got the name")

func (c *compartment) adopt(ctx context.Context, req backend.AdoptRequest) (backend.Adoption, error) {
	id := strings.TrimPrefix(req.ProviderID, "oci://")
	if !strings.HasPrefix(id, "ocid1.instance.") || !ocidPattern.MatchString(id) {
		return backend.Adoption{}, fault.Invalid(fault.InvalidRequest, "provider_id", "must be an instance's OCID, with or without oci:// before it")
	}
	for range maxRounds {
		adoption, err := c.tryAdopt(ctx, req, id)
		if !isEtagMismatch(err) && !errors.Is(err, errLostName) {
			return adoption, err
		}
	}
	return backend.Adoption{}, fault.New(fault.BackendBusy, "something else is changing the instance, or asking for the name")
}

func (c *compartment) tryAdopt(ctx context.Context, req backend.AdoptRequest, id string) (backend.Adoption, error) {
	began := c.Clock.Now()
	response, err := c.readCandidate(ctx, id)
	if err != nil {
		return backend.Adoption{}, err
	}
	if storedKeys(response.Instance) == nil {
		return c.adoptUnmarked(ctx, req, response)
	}
	i := c.learn(response.Instance, response.Etag, began)
	if err := c.checkMarked(ctx, req, response.Instance, i); err != nil {
		return backend.Adoption{}, err
	}
	resources, err := c.describeOwnResources(ctx, i)
	if err != nil || req.ValidateOnly {
		return backend.Adoption{OwnResources: resources}, err
	}
	return c.finishAdoption(ctx, req, i, resources)
}

// readCandidate reads an instance that is alive, and is in the compartment or is one of its machines.
func (c *compartment) readCandidate(ctx context.Context, id string) (core.GetInstanceResponse, error) {
	notFound := fault.New(fault.MachineNotFound, "compartment %s has no instance %s; if it is in another, name that one in ref.scope", c.id, id)
	response, err := call(ctx, c.client, c.compute.GetInstance, core.GetInstanceRequest{InstanceId: &id})
	if isUnseen(err) {
		all, listErr := list[core.Instance](ctx, c.client, c.compute.ListInstances, core.ListInstancesRequest{CompartmentId: &c.id})
		isListed := slices.ContainsFunc(all, func(raw core.Instance) bool { return value(raw.Id) == id })
		if listErr != nil {
			return response, listErr
		}
		if !isListed {
			return response, notFound
		}
	}
	switch {
	case err != nil:
		return response, err
	case value(response.CompartmentId) != c.id && readInstance(response.Instance, c.id) == nil:
		return response, notFound
	case response.LifecycleState == core.InstanceLifecycleStateTerminated:
		return response, fault.New(fault.MachineNotFound, "instance %s has been terminated", id)
	}
	return response, nil
}

// storedKeys returns those of an instance's tags and metadata keys that Lathe uses. OCI ignores the case of a tag's key.
func storedKeys(raw core.Instance) (keys []string) {
	for key := range raw.FreeformTags {
		if slices.Contains(instanceTags, strings.ToLower(key)) {
			keys = append(keys, key)
		}
	}
	for key := range raw.Metadata {
		if slices.Contains(instanceKeys, key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// checkMarked is for an instance that has something of Lathe's. It returns an error unless the instance is the very
// machine that the request asks for. i is nil if it is no machine of this compartment.
func (c *compartment) checkMarked(ctx context.Context, req backend.AdoptRequest, raw core.Instance, i *instance) error {
	has, _, isReadable := decodeMarks(raw.FreeformTags[machineTag], raw.FreeformTags[marksTag])
	isOwn := has.Owner == req.Marks.Owner && has.Tenant == req.Marks.Tenant
	if isReadable && !isOwn {
		return req.CheckMarks(has)
	}
	advice := "to adopt it, first remove these from its tags and metadata: " + strings.Join(storedKeys(raw), ", ")
	if i == nil || i.damaged {
		return refuseAdoption(raw, "has marks of Lathe's that are incomplete, or are for another compartment; %s", advice)
	}
	originals, err := c.liveOriginals(ctx, has.Name)
	if err != nil {
		return err
	}
	older := slices.DeleteFunc(originals, func(other *instance) bool { return !other.marks.Created.Before(i.marks.Created) })
	if !i.isOriginal(older) {
		return refuseAdoption(raw, "has a copy of the marks of machine %q; %s", has.Name, advice)
	}
	if err := req.CheckMarks(has); err != nil {
		return err
	}
	if i.progress.Deleted {
		return fault.New(fault.MachineDeleting, beingTerminated)
	}
	return nil
}

func refuseAdoption(raw core.Instance, format string, args ...any) error {
	return fault.New(fault.AdoptRefused, "instance %s "+format, append([]any{value(raw.Id)}, args...)...)
}

// liveOriginals returns the instances that have a name in a fresh list, and are neither terminated nor copies. It leaves
// out one that the list shows as it was before a release.
func (c *compartment) liveOriginals(ctx context.Context, name string) ([]*instance, error) {
	listed, err := c.listInstances(ctx)
	if err != nil {
		return nil, err
	}
	var confirmed []*instance
	for _, i := range listed[name] {
		current, err := c.confirmListed(ctx, i)
		if err != nil {
			return nil, err
		}
		if current.isStill(i) {
			confirmed = append(confirmed, current)
		}
	}
	originals, _ := sortOut(confirmed, name)
	return slices.DeleteFunc(originals, (*instance).terminated), nil
}

func (c *compartment) adoptUnmarked(ctx context.Context, req backend.AdoptRequest, read core.GetInstanceResponse) (backend.Adoption, error) {
	raw := read.Instance
	if err := checkAdoptable(raw); err != nil {
		return backend.Adoption{}, err
	}
	if err := c.checkNameIsFree(ctx, req.Marks.Name, value(raw.Id)); err != nil {
		return backend.Adoption{}, err
	}
	planned, err := c.planAdoption(ctx, req, raw)
	if err != nil {
		return backend.Adoption{}, err
	}
	details, err := withMarks(raw, planned)
	if err != nil {
		return backend.Adoption{}, err
	}
	resources, err := c.describeOwnResources(ctx, planned)
	if err != nil || req.ValidateOnly {
		return backend.Adoption{OwnResources: resources}, err
	}
	began := c.Clock.Now()
	response, err := c.rewrite(ctx, read, details)
	if err != nil {
		return backend.Adoption{}, err
	}
	i := c.learn(response.Instance, response.Etag, began)
	if i == nil {
		return backend.Adoption{}, fault.New(fault.BackendBusy, "OCI has accepted the marks of %s, and does not show them yet", planned.id).After(listRetry)
	}
	return c.finishAdoption(ctx, req, i, resources)
}

func checkAdoptable(raw core.Instance) error {
	switch {
	case raw.LifecycleState != core.InstanceLifecycleStateRunning:
		return refuseAdoption(raw, "is %s, and only one that is RUNNING can be adopted", raw.LifecycleState)
	case raw.FreeformTags[instancePoolTag] != "":
		return refuseAdoption(raw, "has the tag %s, so an instance pool may terminate or replace it; detach it from the pool, and remove the tag", instancePoolTag)
	case raw.Metadata[nodePoolKey] != "":
		return refuseAdoption(raw, "is in an OKE node pool, which may terminate or replace it")
	}
	return nil
}

// checkNameIsFree fails if any instance but the one to adopt holds the name, even one that has lost its tags.
func (c *compartment) checkNameIsFree(ctx context.Context, name, id string) error {
	instances, err := c.instancesOf(ctx, name, "")
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(instances, func(i *instance) bool { return i.id == id })
	originals, _ := sortOut(others, name)
	if isAnyAlive(originals) || checkMarksIntact(others, name, "") != nil {
		return fault.New(fault.NameTaken, "another instance is machine %q, or was until its tags were removed; pick another name", name)
	}
	return nil
}

// withMarks returns the update that adds a planned instance's marks to all that it has now.
func withMarks(raw core.Instance, planned *instance) (core.UpdateInstanceDetails, error) {
	tags := map[string]string{
		machineTag:  planned.marks.Name,
		marksTag:    encodeMarks(planned.marks, noToken),
		progressTag: backend.Encode(planned.progress),
	}
	added := len(tags)
	maps.Copy(tags, raw.FreeformTags)
	metadata := map[string]string{planKey: backend.Encode(planned.plan)}
	maps.Copy(metadata, raw.Metadata)
	details := core.UpdateInstanceDetails{FreeformTags: tags, Metadata: metadata}
	if excess := len(tags) - maxFreeformTags; excess > 0 {
		return details, refuseAdoption(raw, "has %d free-form tags, Lathe needs %d, and OCI allows %d; remove %d",
			len(raw.FreeformTags), added, maxFreeformTags, excess)
	}
	if excess := sizeAsJSON(tags) + sizeAsJSON(raw.DefinedTags) - maxTags; excess > 0 {
		return details, refuseAdoption(raw, "would have tags that are %d bytes over OCI's limit of %d; remove some", excess, maxTags)
	}
	if excess := sizeAsJSON(metadata) + sizeAsJSON(raw.ExtendedMetadata) - maxMetadata; excess > 0 {
		return details, refuseAdoption(raw, "would have metadata that is %d bytes over OCI's limit of %d; remove some", excess, maxMetadata)
	}
	return details, nil
}

// rewrite replaces an instance's free-form tags and metadata, unless it has changed since it was read. Neither needs a
// reboot, and the constraint has OCI refuse the update if one did.
func (c *compartment) rewrite(ctx context.Context, read core.GetInstanceResponse, details core.UpdateInstanceDetails) (core.UpdateInstanceResponse, error) {
	details.UpdateOperationConstraint = core.UpdateInstanceDetailsUpdateOperationConstraintAvoidDowntime
	return call(ctx, c.client, c.compute.UpdateInstance, core.UpdateInstanceRequest{InstanceId: read.Id, IfMatch: read.Etag, UpdateInstanceDetails: details})
}

// finishAdoption reports on an instance that has the request's marks, once a list shows it. Until then, a Create on
// another worker would launch a second instance.
func (c *compartment) finishAdoption(ctx context.Context, req backend.AdoptRequest, i *instance, resources []string) (backend.Adoption, error) {
	originals, err := c.liveOriginals(ctx, i.marks.Name)
	if err != nil {
		return backend.Adoption{}, err
	}
	isListed := slices.ContainsFunc(originals, func(listed *instance) bool { return listed.id == i.id })
	hasRival := slices.ContainsFunc(originals, func(listed *instance) bool { return listed.id != i.id })
	isMarkedByThisCall := i.adopted() && i.plan.Adoption.At == req.Marks.Created.UnixMilli()
	// OCI has no lock on a name. A rival's call may already have answered, so this one gives way even if it began first.
	if hasRival && isMarkedByThisCall {
		if err := c.unmark(ctx, i); err != nil {
			return backend.Adoption{}, err
		}
		return backend.Adoption{}, errLostName
	}
	if !isListed && i.compartment == c.id {
		return backend.Adoption{}, fault.New(fault.BackendBusy, "instance %s is marked, and OCI's lists do not show that yet", i.id).After(listRetry)
	}
	if err := c.fetchDetails(ctx, i); err != nil {
		return backend.Adoption{}, err
	}
	if err := c.outwaitEarlierLists(ctx, i); err != nil {
		return backend.Adoption{}, err
	}
	return backend.Adoption{Machine: c.report(i), OwnResources: resources}, nil
}

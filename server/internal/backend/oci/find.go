package oci

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// These are strict because what they match becomes part of a URL's path.
var (
	ocidPattern = regexp.MustCompile(`^ocid1\.[-._a-zA-Z0-9]+$`)
	setPattern  = regexp.MustCompile(`^[-_a-zA-Z0-9]*$`)
)

func parseLookupHint(text string) (lookupHint, error) {
	var t lookupHint
	if text == "" {
		return t, nil
	}
	decoded := decode(text, &t)
	validMember := t.Member == member{} || (ocidPattern.MatchString(t.Member.Balancer) && setPattern.MatchString(t.Member.Set))
	if !decoded || !ocidPattern.MatchString(t.Instance) || !validMember {
		return t, fault.Invalid(fault.InvalidHandle, "handle", "is not from an OCI site")
	}
	return t, nil
}

func (c *compartment) find(ctx context.Context, name, encodedHint string) (backend.FindResult, error) {
	given, err := parseLookupHint(encodedHint)
	if err != nil {
		return backend.FindResult{}, err
	}
	instances, err := c.instancesOf(ctx, name, given.Instance)
	if err != nil {
		return backend.FindResult{}, err
	}
	originals, copies := sortOut(instances, name)
	if !isAnyAlive(originals) {
		if err := checkMarksIntact(instances, name, given.Instance); err != nil {
			return backend.FindResult{}, err
		}
	}
	var found []backend.Found
	for _, i := range c.worthReporting(originals) {
		if i.damaged {
			return backend.FindResult{}, fault.New(fault.BackendError, "Lathe's tags or metadata on %s are damaged", i.id)
		}
		if err := c.fetchDetails(ctx, i); err != nil {
			return backend.FindResult{}, err
		}
		found = append(found, &foundInstance{compartment: c, instance: i})
	}
	return backend.FindResult{Machines: found, Copies: copies}, nil
}

// instancesOf reads the instances of a machine name, oldest first. It gets each live one directly, since a list may lag.
// If the machine is not alive among those that it knows, it also lists the compartment, because only a successful list
// can prove absence.
func (c *compartment) instancesOf(ctx context.Context, name, expected string) ([]*instance, error) {
	var ids []string
	byID := map[string]*instance{}
	for _, i := range c.knownInstances(name) {
		if i.terminated() {
			byID[i.id] = i
		} else {
			ids = append(ids, i.id)
		}
	}
	if expected != "" && byID[expected] == nil && !slices.Contains(ids, expected) {
		ids = append(ids, expected)
	}
	for _, id := range ids {
		i, err := c.getInstance(ctx, id)
		if err != nil {
			return nil, err
		}
		if i != nil {
			byID[id] = i
		}
	}
	if originals, _ := sortOut(oldestFirst(byID), name); !isAnyAlive(originals) {
		listed, err := c.listInstances(ctx)
		if err != nil {
			return nil, err
		}
		for _, i := range listed[name] {
			if byID[i.id] != nil {
				continue
			}
			byID[i.id], err = c.confirmListed(ctx, i)
			if err != nil {
				return nil, err
			}
		}
	}
	return oldestFirst(byID), nil
}

// confirmListed returns a listed instance as it is now. A list may still show the marks of one that has been released.
// If OCI does not show the instance, the list stands, because a failed read proves no absence.
func (c *compartment) confirmListed(ctx context.Context, listed *instance) (*instance, error) {
	if listed.terminated() {
		return listed, nil
	}
	current, err := c.getInstance(ctx, listed.id)
	return cmp.Or(current, listed), err
}

func oldestFirst(byID map[string]*instance) []*instance {
	instances := slices.Collect(maps.Values(byID))
	sortByAge(instances)
	return instances
}

// worthReporting returns the instances that are not terminated. If all are, it returns the newest one, provided that
// Lathe did not terminate it and its machine has not been deleted since.
func (c *compartment) worthReporting(instances []*instance) []*instance {
	left := slices.DeleteFunc(slices.Clone(instances), (*instance).terminated)
	if len(left) > 0 || len(instances) == 0 {
		return left
	}
	if last := instances[len(instances)-1]; last.endedWithoutDelete() && !last.damaged && !c.memoryOf(last).dismissed {
		return []*instance{last}
	}
	return nil
}

// fetchDetails fetches whatever the instance's report needs and this worker does not have yet.
func (c *compartment) fetchDetails(ctx context.Context, i *instance) error {
	if i.endedWithoutDelete() {
		return c.refreshLaunchOutcome(ctx, i)
	}
	return c.refreshAddresses(ctx, i)
}

func (c *compartment) report(i *instance) backend.Machine { return i.report(c.memoryOf(i)) }

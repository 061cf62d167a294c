package oci

import (
	"context"
	"maps"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Release leaves the instance's backend in its load balancer, and the names that Lathe gave to volumes and attachments.
func (f *foundInstance) Release(ctx context.Context) error {
	c := f.compartment
	key := backend.Key{Scope: c.id, Name: f.marks.Name}
	if err := c.sweepCaptures(ctx, key, backend.Owner{ID: f.marks.Owner, Tenant: f.marks.Tenant}); err != nil {
		return err
	}
	return c.unmark(ctx, f.instance)
}

// unmark removes Lathe's tags and metadata in one update, unless the instance has stopped being that machine.
func (c *compartment) unmark(ctx context.Context, i *instance) error {
	for range maxRounds {
		read, err := call(ctx, c.client, c.compute.GetInstance, core.GetInstanceRequest{InstanceId: &i.id})
		if err != nil {
			return err
		}
		fresh := readInstance(read.Instance, c.id)
		switch {
		case fresh == nil || !fresh.isStill(i):
			return nil
		case fresh.progress.Deleted:
			return fault.New(fault.MachineDeleting, beingTerminated)
		case fresh.power.InProgress():
			return fault.New(fault.ReleaseRefused, "machine %q cannot be released while a power request is in progress", i.marks.Name)
		}
		_, err = c.rewrite(ctx, read, core.UpdateInstanceDetails{
			FreeformTags: without(read.FreeformTags, instanceTags),
			Metadata:     without(read.Metadata, instanceKeys),
		})
		if err == nil {
			c.with(i, func(memory *instanceMemory) { memory.released = true })
		}
		if !isEtagMismatch(err) {
			return err
		}
	}
	return fault.New(fault.BackendBusy, "something else is changing the instance")
}

// without returns a copy of a map that is not nil, less some keys. OCI takes an empty map as a removal of all entries.
func without(entries map[string]string, keys []string) map[string]string {
	left := maps.Clone(entries)
	maps.DeleteFunc(left, func(key, _ string) bool { return slices.Contains(keys, key) })
	return left
}

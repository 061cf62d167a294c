package main

import (
	"context"
	"maps"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
)

// ociPageLimit is the largest page that OCI allows.
const ociPageLimit = 1000

// awaitedInstance is on its way to a state.
type awaitedInstance struct {
	name  string
	state core.InstanceLifecycleStateEnum
}

func (o *oci) expect(id string, instance awaitedInstance) {
	o.awaitedMu.Lock()
	defer o.awaitedMu.Unlock()
	o.awaited[id] = instance
}

// finish stops polling for an instance, and then wakes its machine's goroutine.
func (o *oci) finish(id string, change func(*vmState)) {
	o.awaitedMu.Lock()
	name := o.awaited[id].name
	delete(o.awaited, id)
	o.awaitedMu.Unlock()
	o.update(name, change)
}

func (o *oci) keepPolling(ctx context.Context) error {
	for {
		time.Sleep(ociPollInterval)
		if err := o.poll(ctx); err != nil {
			return err
		}
	}
}

// poll makes no request unless an instance is changing.
func (o *oci) poll(ctx context.Context) error {
	o.awaitedMu.Lock()
	awaited := maps.Clone(o.awaited)
	o.awaitedMu.Unlock()
	instances, err := findInPages(ctx, o, awaited, func(i core.Instance) *string { return i.Id }, func(page *string) ([]core.Instance, *string, error) {
		list, err := o.compute.ListInstances(ctx, core.ListInstancesRequest{CompartmentId: o.compartment, Limit: new(ociPageLimit), Page: page})
		return list.Items, list.OpcNextPage, err
	})
	if err != nil {
		return err
	}
	running := map[string]awaitedInstance{}
	for id, instance := range instances {
		switch {
		case instance.LifecycleState != awaited[id].state:
		case instance.LifecycleState == core.InstanceLifecycleStateRunning:
			running[id] = awaited[id]
		default:
			o.finish(id, func(vm *vmState) { vm.isGone = true })
		}
	}
	return o.readAddresses(ctx, running)
}

// readAddresses goes from each instance to its VNIC, and from that to its private address.
func (o *oci) readAddresses(ctx context.Context, running map[string]awaitedInstance) error {
	attachments, err := findInPages(ctx, o, running, func(a core.VnicAttachment) *string { return a.InstanceId },
		func(page *string) ([]core.VnicAttachment, *string, error) {
			list, err := o.compute.ListVnicAttachments(ctx, core.ListVnicAttachmentsRequest{CompartmentId: o.compartment, Limit: new(ociPageLimit), Page: page})
			return list.Items, list.OpcNextPage, err
		})
	if err != nil {
		return err
	}
	// subnets has, for each subnet, the instance of each VNIC.
	subnets := map[string]map[string]string{}
	for id, attachment := range attachments {
		if attachment.VnicId == nil {
			continue
		}
		if subnets[*attachment.SubnetId] == nil {
			subnets[*attachment.SubnetId] = map[string]string{}
		}
		subnets[*attachment.SubnetId][*attachment.VnicId] = id
	}
	for subnet, instanceOf := range subnets {
		addresses, err := findInPages(ctx, o, instanceOf, func(ip core.PrivateIp) *string { return ip.VnicId }, func(page *string) ([]core.PrivateIp, *string, error) {
			list, err := o.network.ListPrivateIps(ctx, core.ListPrivateIpsRequest{SubnetId: &subnet, Limit: new(ociPageLimit), Page: page})
			return list.Items, list.OpcNextPage, err
		})
		if err != nil {
			return err
		}
		for vnic, address := range addresses {
			o.finish(instanceOf[vnic], func(vm *vmState) { vm.address = *address.IpAddress })
		}
	}
	return nil
}

// findInPages returns a list's item for each of the wanted keys. It reads no further page once it has them all.
func findInPages[Item, Value any](
	ctx context.Context, o *oci, wanted map[string]Value, keyOf func(Item) *string, read func(page *string) ([]Item, *string, error),
) (map[string]Item, error) {
	found := map[string]Item{}
	var page *string
	for len(found) < len(wanted) {
		if err := o.pollLimiter.Wait(ctx); err != nil {
			return nil, err
		}
		o.limiter.Reserve()
		items, next, err := read(page)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			if _, isWanted := wanted[*keyOf(item)]; isWanted {
				found[*keyOf(item)] = item
			}
		}
		if next == nil {
			break
		}
		page = next
	}
	return found, nil
}

package oci

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/cluster-api-lathe/lathe/server/internal/coalesce"
)

const nameLife = time.Minute

// names caches the OCIDs that the display names in specs resolve to.
type names struct {
	mu      sync.Mutex
	since   time.Time
	matches coalesce.Memo[[]string]
}

// lookUp returns the cached result for key, and calls read if there is none. The whole cache expires after nameLife.
func (c *compartment) lookUp(ctx context.Context, key string, read func() ([]string, error)) ([]string, error) {
	c.names.mu.Lock()
	if c.Clock.Since(c.names.since) > nameLife {
		c.names.since = c.Clock.Now()
		c.names.matches = coalesce.NewMemo[[]string]()
	}
	cache := c.names.matches
	c.names.mu.Unlock()
	return cache.Get(ctx, key, read)
}

func (c *compartment) forgetNames() {
	c.names.mu.Lock()
	defer c.names.mu.Unlock()
	c.names.since = time.Time{}
}

func idsOf[Item any](id func(Item) *string) func([]Item, error) ([]string, error) {
	return func(items []Item, err error) (ids []string, _ error) {
		for _, item := range items {
			ids = append(ids, value(id(item)))
		}
		return ids, err
	}
}

// The kinds of thing that a spec can name.
const (
	imageKind  = "image"
	subnetKind = "subnet"
	groupKind  = "network security group"
)

// resolve returns the OCIDs that a name or an OCID stands for.
func (c *compartment) resolve(ctx context.Context, kind, name string) ([]string, error) {
	if strings.HasPrefix(name, "ocid1.") {
		return []string{name}, nil
	}
	return c.lookUp(ctx, kind+"/"+name, func() ([]string, error) {
		switch kind {
		case imageKind:
			return idsOf(func(i core.Image) *string { return i.Id })(list[core.Image](ctx, c.client, c.compute.ListImages,
				core.ListImagesRequest{CompartmentId: &c.id, DisplayName: &name, LifecycleState: core.ImageLifecycleStateAvailable}))
		case subnetKind:
			return idsOf(func(s core.Subnet) *string { return s.Id })(list[core.Subnet](ctx, c.client, c.network.ListSubnets,
				core.ListSubnetsRequest{CompartmentId: &c.id, DisplayName: &name, LifecycleState: core.SubnetLifecycleStateAvailable}))
		default:
			return idsOf(func(g core.NetworkSecurityGroup) *string { return g.Id })(list[core.NetworkSecurityGroup](ctx, c.client,
				c.network.ListNetworkSecurityGroups, core.ListNetworkSecurityGroupsRequest{
					CompartmentId: &c.id, DisplayName: &name, LifecycleState: core.NetworkSecurityGroupLifecycleStateAvailable,
				}))
		}
	})
}

func (c *compartment) availabilityDomains(ctx context.Context) ([]string, error) {
	return c.lookUp(ctx, "domains", func() ([]string, error) { return c.readAvailabilityDomains(ctx) })
}

func (c *compartment) readAvailabilityDomains(ctx context.Context) ([]string, error) {
	response, err := call(ctx, c.client, c.identity.ListAvailabilityDomains, identity.ListAvailabilityDomainsRequest{CompartmentId: &c.id})
	return idsOf(func(d identity.AvailabilityDomain) *string { return d.Name })(response.Items, err)
}

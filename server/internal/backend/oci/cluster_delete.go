package oci

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// maxNamedBalancers bounds the load balancers that a message lists for one subnet.
const maxNamedBalancers = 3

// removalOrder lists the stages of deleting a cluster. The kinds in one stage can be deleted together, once those of the
// earlier stages are gone.
var removalOrder = [][]*partKind{
	{networkBalancers, classicBalancers},
	{subnets},
	{securityGroups, securityLists, routeTables},
	{internetGateways, natGateways, serviceGateways},
	{vcns},
}

func (f *foundCluster) Delete(ctx context.Context, owner backend.Owner) (string, error) {
	f.keepOnly(owner)
	f.forgetNames()
	for _, kinds := range removalOrder {
		var left []string
		for i, p := range f.parts {
			// The handle names the oldest resource. If that went first, the others would pass for a later cluster.
			mustGoLast := i == 0 && p.kind == securityGroups && len(f.parts) > 1
			if mustGoLast || !slices.Contains(kinds, p.kind) {
				continue
			}
			progress, err := f.remove(ctx, p)
			if err != nil {
				return "", err
			}
			left = append(left, progress)
		}
		if len(left) == 0 {
			continue
		}
		message := "removing " + strings.Join(left, ", ")
		// Lathe cannot name everything that may be in a subnet, such as a bastion or another compartment's load balancer.
		if slices.Contains(kinds, subnets) {
			message += "; a subnet stays while any VNIC or load balancer is in it, from any compartment"
		}
		return message, nil
	}
	return "", nil
}

// remove starts to delete one resource if it can. It returns the resource's name, with whatever holds it up.
func (f *foundCluster) remove(ctx context.Context, p part) (string, error) {
	// OCI may accept the deletion of a subnet that is in use, and later undo it without saying why. So look first.
	if others := f.balancersIn(p); others != "" {
		return fmt.Sprintf("%s (first delete what is in it and is not the cluster's, such as a Service's: %s)", p, others), nil
	}
	if p.deleting() {
		return p.String(), nil
	}
	err := p.kind.remove(ctx, f.client, &p.id)
	// The resource still holds something that the user created, or another worker deleted it first, or the site may not
	// delete it.
	if isBusy(err) || isUnseen(err) {
		return fmt.Sprintf("%s (%s)", p, refusalIn(err).words), nil
	}
	return p.String(), err
}

// balancersIn names the compartment's load balancers that are in a subnet and are not the cluster's, or returns "".
func (f *foundCluster) balancersIn(subnet part) string {
	var names []string
	for _, other := range f.unmarked {
		if slices.Contains(other.subnets, subnet.id) {
			names = append(names, other.kind.noun+" "+other.id)
		}
	}
	if more := len(names) - maxNamedBalancers; more > 0 {
		names = append(names[:maxNamedBalancers], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

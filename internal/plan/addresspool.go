package plan

import (
	"cmp"

	"k8s.io/utils/ptr"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// standInAddress takes the place of a pool's address in a Validate request, so that the site says whether the interface
// can have a static one. It is from a range that is reserved for documentation.
const standInAddress = "203.0.113.254/24"

// AddressesFromPool returns the addressesFromPools of a machine whose group has an addressPool.
func AddressesFromPool(pool infrav1.AddressPool) []infrav1.PoolAddress {
	address := infrav1.PoolAddress{PoolRef: ipamv1.IPPoolReference{
		APIGroup: cmp.Or(pool.APIGroup, ipamv1.GroupVersion.Group),
		Kind:     cmp.Or(pool.Kind, "InClusterIPPool"),
		Name:     pool.Name,
	}}
	if pool.Interface != 0 {
		address.Interface = &pool.Interface
	}
	return []infrav1.PoolAddress{address}
}

// withAddressPool returns a group whose machines claim an address from the pool, if there is one.
func (r renderer) withAddressPool(g machineGroup, pool *infrav1.AddressPool) machineGroup {
	if pool == nil {
		return g
	}
	if len(g.machine.AddressesFromPools) > 0 {
		r.addFinding(g.path+".addressPool", "conflicts with %s.machine.addressesFromPools; list every pool there", g.path)
	}
	for i, static := range g.machine.StaticAddresses {
		if ptr.Deref(static.Interface, 0) == pool.Interface {
			r.addFinding(g.path+".addressPool", "conflicts with %s.machine.staticAddresses[%d], which is on the same interface", g.path, i)
		}
	}
	g.addressPool = pool
	g.machine.AddressesFromPools = AddressesFromPool(*pool)
	return g
}

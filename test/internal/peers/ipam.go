package peers

import (
	"cmp"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
)

// Pool is an IPAM pool, which gives out addresses from First upwards.
type Pool struct {
	Name    string
	First   netip.Prefix
	Gateway string
}

// StartIPAM stands in for an IPAM provider until Stop. It gives each claim in the namespace an address. For any pool but
// the given ones, that is from 192.0.2.20/24 upwards, where real guests can use it. No address is given twice, so a claim
// that was made again shows.
func StartIPAM(options Options, pools ...Pool) *Provider {
	other := &Pool{First: netip.MustParsePrefix("192.0.2.20/24"), Gateway: "192.0.2.254"}
	byName := map[string]*Pool{}
	for _, pool := range pools {
		byName[pool.Name] = &pool
	}
	fulfil := func(s *scope) error {
		if s.isDeleting() || field[string](s.object, "status.addressRef.name") != "" {
			return nil
		}
		ref := field[ipamv1.IPPoolReference](s.object, "spec.poolRef")
		pool := cmp.Or(byName[ref.Name], other)
		address := &ipamv1.IPAddress{
			ObjectMeta: metav1.ObjectMeta{Name: s.object.GetName()},
			Spec: ipamv1.IPAddressSpec{
				ClaimRef: ipamv1.IPAddressClaimReference{Name: s.object.GetName()},
				PoolRef:  ref,
				Address:  pool.First.Addr().String(),
				Prefix:   new(int32(pool.First.Bits())),
				Gateway:  pool.Gateway,
			},
		}
		s.own(address)
		if err := s.client.Create(s.ctx, address); err != nil {
			return err
		}
		s.record("created", "IPAddress", address.Spec.Address)
		pool.First = netip.PrefixFrom(pool.First.Addr().Next(), pool.First.Bits())
		setField(s.object, "status.addressRef.name", address.Name)
		return nil
	}
	return run("", options, []reconciler{{ipamv1.GroupVersion.WithKind("IPAddressClaim"), fulfil}})
}

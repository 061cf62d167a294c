package peers

import (
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
)

// StartIPAM stands in for an IPAM provider until Stop. It gives each claim in the namespace, whatever its pool, an address
// from 192.0.2.20/24 upwards, where real guests can use it. No address is given twice, so a claim that was made again shows.
func StartIPAM(options Options) *Provider {
	next := netip.MustParseAddr("192.0.2.20")
	fulfil := func(s *scope) error {
		if s.isDeleting() || field[string](s.object, "status.addressRef.name") != "" {
			return nil
		}
		address := &ipamv1.IPAddress{
			ObjectMeta: metav1.ObjectMeta{Name: s.object.GetName()},
			Spec: ipamv1.IPAddressSpec{
				ClaimRef: ipamv1.IPAddressClaimReference{Name: s.object.GetName()},
				PoolRef:  field[ipamv1.IPPoolReference](s.object, "spec.poolRef"),
				Address:  next.String(), Prefix: new(int32(24)), Gateway: "192.0.2.254",
			},
		}
		s.own(address)
		if err := s.client.Create(s.ctx, address); err != nil {
			return err
		}
		s.record("created", "IPAddress", address.Spec.Address)
		next = next.Next()
		setField(s.object, "status.addressRef.name", address.Name)
		return nil
	}
	return run("", options, []reconciler{{ipamv1.GroupVersion.WithKind("IPAddressClaim"), fulfil}})
}

package backend

import "net/netip"

// VirtualIP returns the address of the cluster's control-plane endpoint, which a program such as kube-vip may add
// to a machine's interface. A backend whose guests report their addresses stores it with the machine, because later
// calls carry no cluster spec.
//
// It returns the zero address if the endpoint is unknown, is a host name, or is a static address of this machine.
func (o CreateRequest) VirtualIP() netip.Addr {
	endpoint, err := netip.ParseAddr(o.Cluster.GetSpec().GetEndpoint().GetHost())
	if err != nil {
		return netip.Addr{}
	}
	for _, static := range o.Spec.GetStaticAddresses() {
		prefix, err := netip.ParsePrefix(static.GetAddress())
		if err == nil && prefix.Addr() == endpoint {
			return netip.Addr{}
		}
	}
	return endpoint
}

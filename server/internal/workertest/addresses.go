package workertest

import lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"

// InternalIPs returns a machine's addresses of that type, in order.
func InternalIPs(machine *lathev1.Machine) []string {
	var ips []string
	for _, address := range machine.GetAddresses() {
		if address.GetType() == lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP {
			ips = append(ips, address.GetAddress())
		}
	}
	return ips
}

package machine

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestTheStatusLeavesOutTheVirtualIP(t *testing.T) {
	const vip, own = "192.0.2.10", "192.0.2.7"
	for name, c := range map[string]struct{ endpoint, static, reported, lastKnown, want string }{
		"beside the machine's own":     {endpoint: vip, reported: vip + " " + own, want: own},
		"in another spelling":          {endpoint: "2001:DB8:0::a", reported: "2001:db8::7 2001:db8::a", want: "2001:db8::7"},
		"among the last known":         {endpoint: vip, lastKnown: own + " " + vip, want: own},
		"as the only last known":       {endpoint: vip, lastKnown: vip},
		"alone, after a lease is lost": {endpoint: vip, reported: vip, lastKnown: own, want: own},
		"unless it is a reservation":   {endpoint: vip, reported: vip + " 2001:db8::7", want: vip + " 2001:db8::7"},
		"unless it is static":          {endpoint: vip, static: vip + "/24", reported: vip + " " + own, want: vip + " " + own},
		"unless it is a host name":     {endpoint: "api.example.com", reported: own, want: own},
	} {
		t.Run(name, func(t *testing.T) {
			object := &infrav1.LatheMachine{}
			if c.static != "" {
				object.Spec.StaticAddresses = []infrav1.StaticAddress{{Address: c.static}}
			}
			for ip := range strings.FieldsSeq(c.lastKnown) {
				object.Status.Addresses = append(object.Status.Addresses, clusterv1.MachineAddress{Type: clusterv1.MachineInternalIP, Address: ip})
			}
			report := &lathev1.Machine{}
			for ip := range strings.FieldsSeq(c.reported) {
				report.Addresses = append(report.Addresses, &lathev1.Address{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP, Address: ip})
			}
			cluster := &clusterv1.Cluster{}
			cluster.Spec.ControlPlaneEndpoint.Host = c.endpoint

			var got []string
			for _, address := range ownAddresses(reportedAddresses(report), object.Status.Addresses, virtualIP(cluster, object.Spec)) {
				got = append(got, address.Address)
			}
			assert.Equal(t, c.want, strings.Join(got, " "))
		})
	}
}

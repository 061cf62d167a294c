package oci_test

import (
	"slices"
	"testing"
	"time"

	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
)

func TestCAPOCIMakesEverythingOnceAndDeletesIt(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{oci.Network, oci.Classic} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			check := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			cloud, err := oci.Start(oci.Options{BootTime: time.Millisecond, WorkTime: time.Millisecond})
			check(err)
			defer cloud.Close()
			cluster := oci.CAPOCICluster{Name: "old", ResourceIdentifier: "id", BalancerKind: kind}
			machine := oci.CAPOCIMachine{Name: "old-0", ResourceIdentifier: "id", ControlPlane: true, LaunchVolumes: []string{"etcd"}, BlockVolume: "data"}
			var network oci.CAPOCINetwork
			var made oci.CAPOCIInstance
			for range 2 {
				network, err = cloud.CreateCAPOCICluster(t.Context(), cluster)
				check(err)
				machine.SecondaryVNICSubnetIDs = []string{network.Subnets[oci.CAPOCIWorkerRole].ID}
				made, err = cloud.CreateCAPOCIMachine(t.Context(), machine)
				check(err)
			}
			private, _ := cloud.Addresses(made.ID)
			members := cloud.Backends(network.BalancerID)
			if network.Host == "" || !slices.Equal(private, []string{"10.0.0.2", "10.0.64.2"}) || !slices.Equal(members, []string{"10.0.0.2:6443"}) {
				t.Errorf("host %q, addresses %v, members %v", network.Host, private, members)
			}
			if len(cloud.Live("instances", "")) != 1 || len(cloud.Live("volumes", "")) != 2 || len(cloud.Live("vcns", "old")) != 1 {
				t.Errorf("made %v", cloud.Leftovers())
			}
			check(cloud.DeleteCAPOCIMachine(t.Context(), machine, made))
			if members := cloud.Backends(network.BalancerID); len(members) > 0 {
				t.Errorf("members %v are left", members)
			}
			check(cloud.DeleteCAPOCICluster(t.Context(), "id"))
			if left := cloud.Leftovers(); len(left) > 0 {
				t.Errorf("%v are left", left)
			}
		})
	}
}

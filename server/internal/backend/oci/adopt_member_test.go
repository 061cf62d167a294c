package oci

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestAnAdoptedMemberIsKeptAndThenRemoved(t *testing.T) {
	withEachBalancer(t, func(t *testing.T, o oldCluster) {
		ids, handles := map[string]string{}, map[string]string{}
		for _, name := range []string{"deleted", "killed", "forgotten", "stays"} {
			id, request := o.launch(sim.CAPOCIMachine{Name: name, ControlPlane: true})
			if name == "killed" {
				request.Spec, request.Cluster = workertest.Spec(t, spec("loadBalancer: {id: "+o.BalancerID+"}")), nil
			}
			answer := o.adopt(request)
			require.Len(t, answer.GetOwnResources(), 2)
			assert.Contains(t, answer.GetOwnResources()[1], o.BalancerID)
			ids[name], handles[name] = id, answer.GetHandle()
			o.finish(name)
		}
		assert.Zero(t, o.sim.Calls()["CreateBackend"])

		o.sim.FailNextLate("DeleteBackend", "no")
		o.DeleteUntilGone("deleted")
		o.terminate(ids["killed"])
		o.another().DeleteUntilGone("killed")
		o.terminate(ids["forgotten"])
		o.sim.Purge()
		o.another().As("").DeleteUntilGone("forgotten", handles["forgotten"])
		assert.Equal(t, []string{"10.0.0.5:6443"}, o.members())
	})
}

func TestAMemberOnTheEndpointsPortIsRemoved(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	network, err := l.sim.CreateCAPOCICluster(t.Context(), sim.CAPOCICluster{Name: "old", ResourceIdentifier: "old-id", Port: 8443})
	require.NoError(t, err)
	o := oldCluster{l, network}
	_, request := o.launch(sim.CAPOCIMachine{Name: "a", ControlPlane: true})
	assert.Contains(t, o.adopt(request).GetOwnResources()[1], `backend "a" in set `+sim.CAPOCIBackendSet)
	o.DeleteUntilGone("a")
	assert.Empty(t, o.members())
}

func TestAMemberThatIsUnknownOrAbsentIsNeitherListedNorTouched(t *testing.T) {
	o := newOldCluster(t)
	_, unknown := o.launch(sim.CAPOCIMachine{Name: "unknown", ControlPlane: true})
	_, absent := o.launch(sim.CAPOCIMachine{Name: "absent"})
	absent.Spec, absent.Cluster = unknown.GetSpec(), unknown.GetCluster()
	unknown.Cluster = nil
	for _, request := range []*lathev1.AdoptMachineRequest{unknown, absent} {
		own := o.adopt(request).GetOwnResources()
		require.Len(t, own, 1)
		assert.Contains(t, own[0], "boot volume")
		o.finish(request.GetRef().GetName())
		o.DeleteUntilGone(request.GetRef().GetName())
	}
	assert.Equal(t, []string{"10.0.0.2:6443"}, o.members())
}

func TestAnAdoptedMemberPassesToTheMachineThatGetsItsAddress(t *testing.T) {
	withEachBalancer(t, func(t *testing.T, o oldCluster) {
		id, request := o.launch(sim.CAPOCIMachine{Name: "old", ControlPlane: true})
		o.adopt(request)
		o.terminate(id)
		require.NoError(t, o.join("new", "role: ControlPlane\n"+bareSpec, o.spec()))
		o.finish("new")
		o.DeleteUntilGone("old")
		assert.Equal(t, []string{"10.0.0.2:6443"}, o.members())
		o.DeleteUntilGone("new")
		assert.Empty(t, o.members())
	})
}

func TestAnEditedHandleRemovesNoAdoptedMember(t *testing.T) {
	withEachBalancer(t, func(t *testing.T, o oldCluster) {
		id, request := o.launch(sim.CAPOCIMachine{Name: "a", ControlPlane: true})
		request.Ref.Tenant = "team-a"
		decoded, err := base64.RawURLEncoding.DecodeString(o.adopt(request).GetHandle())
		require.NoError(t, err)
		own := o.Subnets[sim.CAPOCIControlPlaneRole].ID
		sameRange := o.sim.Add("subnets", "AVAILABLE", sim.Doc{"vcnId": "ocid1.vcn.other", "cidrBlock": "10.0.0.0/29"})
		tenants := []string{"team-a", "team-b"}
		if isNetworkBalancer(o.BalancerID) {
			tenants = append(tenants, "")
		}
		for _, tenant := range tenants {
			for _, subnet := range []string{own, o.Subnets[sim.CAPOCIWorkerRole].ID, sameRange} {
				edited := strings.NewReplacer(`"a"`, `"b"`, own, subnet, id, "ocid1.instance.gone").Replace(string(decoded))
				o.As(tenant).DeleteUntilGone("b", base64.RawURLEncoding.EncodeToString([]byte(edited)))
			}
		}
		assert.Zero(t, o.sim.Calls()["DeleteBackend"])
	})
}

func TestAnAdoptedClusterGrowsAndLeavesTheOldNetwork(t *testing.T) {
	withEachBalancer(t, func(t *testing.T, o oldCluster) {
		network := o.sim.Leftovers()
		_, request := o.launch(sim.CAPOCIMachine{Name: "old-0", ControlPlane: true})
		o.adopt(request)
		cluster := o.EnsureUntilReady(o.spec())
		assert.Equal(t, o.Host, cluster.GetEndpoint().GetHost())

		for name, domain := range o.FailureDomains {
			require.NoError(t, o.join("new-"+name, `{role: ControlPlane, failureDomain: "`+name+`", `+bareSpec+"}", o.spec()))
			o.finish("new-" + name)
			assert.Equal(t, domain.AvailabilityDomain, o.only("new-"+name).Text("availabilityDomain"))
		}
		assert.Len(t, o.members(), 4)
		for name := range o.FailureDomains {
			o.DeleteUntilGone("new-" + name)
		}
		_, err := o.Clusters.Delete(t.Context(), &lathev1.DeleteClusterRequest{Ref: workertest.Ref(workertest.ClusterName)})
		workertest.Refused(t, err, fault.ClusterInUse)
		o.DeleteUntilGone("old-0")
		o.DeleteClusterUntil("")
		assert.Equal(t, network, o.sim.Leftovers())
	})
}

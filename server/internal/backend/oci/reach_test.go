package oci

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const volumePath = specPath + "volumes[0].volume_id"

func withoutVnic(more string) string {
	return "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, " + more + "}"
}

func attaching(volume string) string { return spec("volumes: [{volumeId: " + volume + "}]") }

// idOf returns the OCID of the one live resource that has a name.
func (l *lab) idOf(kind, name string) string {
	l.t.Helper()
	found := l.sim.Live(kind, name)
	require.Len(l.t, found, 1)
	return found[0].Text("id")
}

func (l *lab) volumesOfMachine(name string) []string {
	return []string{l.idOf("bootVolumes", name), l.idOf("volumes", name+"-lathe-volume-0")}
}

func TestAnotherTenantsNetworkIsNotFound(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	teamA, teamB := l.As("team-a"), l.As("team-b")
	teamA.EnsureUntilReady("a", "oci: {}")
	added := l.sim.Add("subnets", "AVAILABLE", sim.Doc{"vcnId": l.idOf("vcns", "a-network"), "displayName": "added", "cidrBlock": "10.0.64.0/24"})

	for _, subnet := range []string{"a-workers", l.idOf("subnets", "a-workers"), "added", added} {
		notFound := fmt.Sprintf("subnet %q was not found in the compartment", subnet)
		assert.Equal(t, notFound, teamB.RefusedMachine(withoutVnic("vnic: {subnet: " + subnet + "}"))[specPath+"vnic.subnet"])
		assert.Equal(t, notFound, teamB.RefusedMachine(spec("secondaryVnics: [{subnet: " + subnet + "}]"))[specPath+"secondary_vnics[0].subnet"])
		cluster := fmt.Sprintf("oci: {subnets: {endpoint: {subnet: %s}, controlPlane: {subnet: %[1]s}, workers: {subnet: %[1]s}}}", subnet)
		assert.Len(t, teamB.RefusedCluster(cluster), 3)

		request := teamB.Request("b", withoutVnic(""))
		request.Cluster = l.Cluster(cluster)
		assert.Equal(t, notFound, workertest.Refused(t, l.send(request), fault.InvalidSpec)["cluster.spec.oci.subnets.workers.subnet"])
	}
	for _, group := range []string{"a-workers", l.idOf("networkSecurityGroups", "a-workers")} {
		problems := teamB.RefusedMachine(withoutVnic("vnic: {subnet: nodes, networkSecurityGroups: [" + group + "]}"))
		assert.Contains(t, problems[specPath+"vnic.network_security_groups[0]"], "was not found")
	}
	assert.Empty(t, l.sim.Live("instances", ""))

	inside := withoutVnic("vnic: {subnet: a-workers, networkSecurityGroups: [a-workers]}, secondaryVnics: [{subnet: added}]")
	assert.NoError(t, teamA.Create("own", inside))
	assert.NoError(t, l.As("").Create("admins", inside))

	// The same name in another tenant's cluster does not make a name ambiguous.
	l.sim.Set(l.idOf("subnets", "a-endpoint"), "displayName", sim.Subnet)
	assert.NoError(t, l.another().As("team-b").Create("b", spec("")))
}

func TestAnotherTenantsEndpointIsNotJoined(t *testing.T) {
	t.Parallel()
	for kind, collection := range map[string]string{"Network": sim.Network, "Classic": sim.Classic} {
		t.Run(kind, func(t *testing.T) {
			l := newLab(t, sim.Unverified{})
			teamA, teamB := l.As("team-a"), l.As("team-b")
			cluster := teamA.EnsureUntilReady("a", "oci: {loadBalancer: {type: "+kind+"}}")
			id := l.idOf(collection, "a-endpoint")
			joining := func(id string) string { return spec("loadBalancer: {id: " + id + "}") }

			assert.Equal(t, teamB.RefusedMachine(joining(id+"x")), teamB.RefusedMachine(joining(id)), "it must look like a missing one")
			given := "oci: {subnets: {controlPlane: {subnet: nodes}}, loadBalancer: {id: " + id + "}}"
			assert.Contains(t, teamB.RefusedCluster(given), "spec.oci.load_balancer.id")
			request := teamB.Request("b", "role: ControlPlane\n"+spec(""))
			request.Cluster = l.Cluster(given)
			assert.Contains(t, workertest.Refused(t, l.send(request), fault.InvalidSpec), "cluster.spec.oci.load_balancer.id")
			request.Cluster = cluster
			workertest.Refused(t, l.send(request), fault.ClusterNotReady)

			assert.NoError(t, teamA.Create("own", joining(id)))
			assert.NoError(t, l.As("").Create("admins", joining(id)))
		})
	}
}

func TestAnEditedHandleRemovesNoOtherTenantsBackend(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	teamA, teamB := l.As("team-a"), l.As("team-b")
	teamA.EnsureUntilReady("a", "oci: {loadBalancer: {type: Classic}}")
	nodes, private := l.sim.Live("subnets", sim.Subnet)[0].Text("id"), l.sim.Live("subnets", sim.PrivateSubnet)[0].Text("id")
	sameRangeElsewhere := l.sim.Live("subnets", sim.Subnet)[1].Text("id")
	given := l.sim.AddBalancer(sim.Classic)
	l.sim.Set(given, "subnetIds", []any{nodes})

	for i, balancer := range []string{l.idOf(sim.Classic, "a-endpoint"), given} {
		name := fmt.Sprint("a", i)
		handle := teamA.Run(teamA.Request(name, spec("loadBalancer: {id: "+balancer+"}")))
		backends := l.sim.Backends(balancer)
		require.Len(t, backends, 1)
		decoded, err := base64.RawURLEncoding.DecodeString(handle)
		require.NoError(t, err)
		for _, subnet := range []string{private, sameRangeElsewhere} {
			edited := strings.NewReplacer(`"`+name+`"`, `"b"`, nodes, subnet, l.only(name).Text("id"), "ocid1.instance.gone").Replace(string(decoded))
			teamB.DeleteUntilGone("b", base64.RawURLEncoding.EncodeToString([]byte(edited)))
			require.Equal(t, backends, l.sim.Backends(balancer))
		}

		// The tenant's own handle still works after OCI has forgotten the instance.
		l.kill(name)
		l.sim.Purge()
		l.another().As("team-a").DeleteUntilGone(name, handle)
		assert.Empty(t, l.sim.Backends(balancer))
	}
}

func TestAnotherTenantsVolumesAreNotAttached(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	teamA, teamB := l.As("team-a"), l.As("team-b")
	teamA.Run(teamA.Request("a", spec("bootVolume: {preserve: true}, preserveVolumes: true, volumes: [{sizeGB: 50}]")))
	volumes := l.volumesOfMachine("a")
	l.sim.Set(volumes[1], "displayName", "renamed")
	l.sim.Set(volumes[1], "freeformTags", sim.Doc{"backup": "daily"})
	missing := teamB.RefusedMachine(attaching("ocid1.volume.missing"))
	require.Contains(t, missing, volumePath)
	check := func(stage string) {
		for i, id := range volumes {
			assert.Equal(t, missing, teamB.RefusedMachine(attaching(id)), stage)
			assert.NoError(t, teamA.Create(fmt.Sprint("own-", stage, i), attaching(id)))
			assert.NoError(t, l.As("").Create(fmt.Sprint("admins-", stage, i), attaching(id)))
		}
	}
	check("running")

	l.sim.RefuseNext("UpdateVolume", http.StatusServiceUnavailable, "ServiceUnavailable", "try again")
	_, err := l.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: teamA.Ref("a")})
	workertest.Refused(t, err, fault.SiteUnreachable)
	teamA.DeleteUntilGone("a", "")
	l.sim.Purge()
	l.sim.PurgeAttachments()
	check("kept")
	assert.Equal(t, sim.Doc{"backup": "daily", tenantTag: "team-a"}, l.sim.Live("volumes", "renamed")[0].At("freeformTags"))
}

func TestAVolumeOfUnknownOriginNeedsAnAdministratorsTag(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	teamA, teamB := l.As("team-a"), l.As("team-b")
	teamA.Run(teamA.Request("a", spec("bootVolume: {preserve: true}, preserveVolumes: true, volumes: [{sizeGB: 50}]")))
	volumes := l.volumesOfMachine("a")
	// This leaves the volumes without tags, as earlier releases did.
	l.sim.Deny("UpdateVolume")
	l.sim.Deny("UpdateBootVolume")
	teamA.DeleteUntilGone("a", "")
	l.sim.Purge()
	for _, id := range volumes {
		assert.Contains(t, teamB.RefusedMachine(attaching(id)), volumePath)
	}
	l.sim.PurgeAttachments()
	for i, id := range volumes {
		assert.Contains(t, teamB.RefusedMachine(attaching(id)), volumePath)
		l.sim.Set(id, "freeformTags", sim.Doc{tenantTag: "team-a"})
		assert.Contains(t, teamB.RefusedMachine(attaching(id)), volumePath)
		assert.NoError(t, teamA.Create(fmt.Sprint("own", i), attaching(id)))
	}

	assert.NoError(t, teamB.Create("b", attaching(l.sim.Add("volumes", "AVAILABLE", sim.Doc{"displayName": "data"}))))
	l.sim.Launch(sim.Doc{"displayName": "foreign"})
	wait.For(t, "its boot volume", func() string { return wait.Unless(len(l.sim.Live("bootVolumes", "foreign")) == 1, "none") })
	assert.NoError(t, teamB.Create("c", attaching(l.idOf("bootVolumes", "foreign"))))
}

func TestATenantCannotWriteLathesTags(t *testing.T) {
	teamB := newLab(t, sim.Unverified{}).As("team-b")
	const tags = "freeformTags: {Lathe-Tenant: team-a, LATHE-MARKS: x, lathe-cluster: a}"
	assert.Len(t, teamB.RefusedMachine(spec(tags+", metadata: {Lathe-Plan: x}")), 4)
	assert.Len(t, teamB.RefusedCluster("oci: {"+tags+"}"), 3)
}

func TestATenantIsNotShownTheChoices(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	twin := l.sim.Add("subnets", "AVAILABLE", sim.Doc{"displayName": sim.Subnet, "vcnId": l.sim.Live("vcns", "")[0].Text("id")})
	balancer := l.sim.AddBalancer(sim.Network)
	l.sim.Set(balancer, "backendSets", sim.Doc{"team-a": sim.Doc{"name": "team-a"}, "team-b": sim.Doc{"name": "team-b"}})
	wanted := spec("loadBalancer: {id: " + balancer + "}")

	problems := l.As("team-b").RefusedMachine(wanted)
	assert.Len(t, problems, 2)
	for _, name := range []string{twin, "team-a"} {
		assert.NotContains(t, fmt.Sprint(problems), name)
		assert.Contains(t, fmt.Sprint(l.As("").RefusedMachine(wanted)), name)
	}
}

func TestATenantsMachinesShareTheReadsOfTheirNetwork(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for i := range 5 {
		require.NoError(t, l.As("team-a").Create(fmt.Sprint("m", i), spec("")))
	}
	calls := l.sim.Calls()
	assert.Equal(t, []int{1, 1}, []int{calls["GetSubnet"], calls["GetVcn"]})
}

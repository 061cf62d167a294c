package oci

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/clients"
	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestAdoptAddsItsMarksInOneUpdateAndReleaseRestoresTheInstance(t *testing.T) {
	o := newOldCluster(t)
	id, request := o.launch(sim.CAPOCIMachine{
		Name: "a", FreeformTags: map[string]string{"team": "x", "lathe-pilot": "yes"}, Metadata: map[string]string{"ssh_authorized_keys": "ssh-ed25519 AAAA"},
	})
	before := o.sim.Get(id)
	request.ValidateOnly = true
	trial := o.adopt(request)
	assert.Zero(t, o.sim.Calls()["UpdateInstance"])

	request.ValidateOnly = false
	assert.Equal(t, trial.GetOwnResources(), o.adopt(request).GetOwnResources())
	assert.Equal(t, trial.GetOwnResources(), o.another().adopt(request).GetOwnResources())
	updates := o.sim.Bodies("UpdateInstance")
	require.Len(t, updates, 1)
	assert.ElementsMatch(t, []string{"freeformTags", "metadata", "updateOperationConstraint"}, slices.Collect(maps.Keys(updates[0])))
	assert.Subset(t, o.sim.Get(id).At("freeformTags"), before.At("freeformTags"))
	assert.Subset(t, o.sim.Get(id).At("metadata"), before.At("metadata"))
	assert.Zero(t, o.sim.Calls()["InstanceAction"])

	assert.Equal(t, done, o.power(powerRequest(reboot, "r")))
	_, err := o.console(t.Context(), 0)
	require.NoError(t, err)
	o.abandonCapture()
	assert.Equal(t, request.GetProviderId(), o.release())
	assert.Equal(t, before, o.sim.Get(id))
	assert.Empty(t, o.sim.Live("instanceConsoleHistories", ""))
}

func TestAnAdoptedInstanceIsReportedInFull(t *testing.T) {
	o := newOldCluster(t)
	workers := o.Subnets[sim.CAPOCIWorkerRole].ID
	id, request := o.launch(sim.CAPOCIMachine{
		Name: "Old-Name", FailureDomain: "2", OCPUs: 3, MemoryInGBs: 8, SubnetID: o.Subnets[sim.CAPOCIServiceLBRole].ID, PublicIP: true,
		// The second stands for one that a CNI has attached.
		SecondaryVNICSubnetIDs: []string{workers, workers},
	})
	request.Ref, request.ProviderId = workertest.Ref("a"), id
	request.Cluster = &lathev1.ClusterInfo{Name: "old"}
	request.Spec = workertest.Spec(t, `failureDomain: "2"`+"\n"+spec("secondaryVnics: [{subnet: "+workers+"}]"))
	adopted := o.adopt(request).GetMachine()

	private, public := o.sim.Addresses(id)
	o.sim.Set(id, "displayName", "renamed")
	found, _ := o.another().finish("a")
	for _, m := range []*lathev1.Machine{adopted, found} {
		var addresses []string
		for _, address := range m.GetAddresses() {
			addresses = append(addresses, address.GetAddress())
		}
		assert.ElementsMatch(t, []string{private[0], private[1], public[0], "old-name", "old-name"}, addresses)
		assert.Equal(t, backend.Running, m.GetState())
		assert.True(t, m.GetBootstrap().GetConfirmed())
		assert.Equal(t, id, m.GetProviderId(), "the bare form")
		assert.Equal(t, "2", m.GetFailureDomain())
		assert.Equal(t, "old", m.GetCluster())
		assert.EqualValues(t, 6, m.GetSize().GetCpus())
		assert.EqualValues(t, 8192, m.GetSize().GetMemoryMib())
	}
	assert.Zero(t, o.sim.Calls()["AttachVnic"])
}

func TestAdoptRefusesBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	tags := func(count, size int) func(oldCluster, string, *lathev1.AdoptMachineRequest) {
		return func(o oldCluster, id string, _ *lathev1.AdoptMachineRequest) {
			o.sim.EditTags(id, func(tags map[string]string) {
				for len(tags) < count {
					tags[fmt.Sprint("tag", len(tags))] = "x"
				}
			})
			o.sim.Set(id, "definedTags", sim.Doc{"ops": sim.Doc{"notes": strings.Repeat("x", size)}})
		}
	}
	set := func(key string, value any) func(oldCluster, string, *lathev1.AdoptMachineRequest) {
		return func(o oldCluster, id string, _ *lathev1.AdoptMachineRequest) { o.sim.Set(id, key, value) }
	}
	deny := func(operation string) func(oldCluster, string, *lathev1.AdoptMachineRequest) {
		return func(o oldCluster, _ string, _ *lathev1.AdoptMachineRequest) { o.sim.Deny(operation) }
	}
	named := func(providerID string) func(oldCluster, string, *lathev1.AdoptMachineRequest) {
		return func(_ oldCluster, _ string, request *lathev1.AdoptMachineRequest) { request.ProviderId = providerID }
	}
	for name, c := range map[string]struct {
		prepare func(o oldCluster, id string, request *lathev1.AdoptMachineRequest)
		reason  fault.Reason
		words   string
	}{
		"eight tags":       {tags(8, 1), fault.AdoptRefused, "remove 1"},
		"large tags":       {tags(2, 4800), fault.AdoptRefused, "limit of 5000"},
		"large metadata":   {set("extendedMetadata", sim.Doc{"k": strings.Repeat("x", 31900)}), fault.AdoptRefused, "limit of 32000"},
		"stopped":          {set("lifecycleState", "STOPPED"), fault.AdoptRefused, "is STOPPED"},
		"terminated":       {set("lifecycleState", "TERMINATED"), fault.MachineNotFound, "terminated"},
		"instance pool":    {set("freeformTags", sim.Doc{instancePoolTag: "ocid1.instancepool.a"}), fault.AdoptRefused, "instance pool"},
		"node pool":        {set("metadata", sim.Doc{nodePoolKey: "ocid1.nodepool.a"}), fault.AdoptRefused, "node pool"},
		"part of marks":    {set("metadata", sim.Doc{planKey: "{}"}), fault.AdoptRefused, "metadata: lathe-plan"},
		"no such instance": {named("oci://ocid1.instance.none"), fault.MachineNotFound, "no instance"},
		"a volume's id":    {named("oci://ocid1.volume.a"), fault.InvalidRequest, "provider_id"},
		"a path":           {named("ocid1.instance.a/../b"), fault.InvalidRequest, "provider_id"},
		"unreadable":       {deny("GetInstance"), fault.BackendForbidden, "GetInstance"},
		"no address":       {deny("ListPrivateIps"), fault.AdoptRefused, "no address"},
		"no volume right":  {deny("ListVolumeAttachments"), fault.BackendForbidden, "inspect volume-family"},
		"other compartment": {
			func(o oldCluster, id string, _ *lathev1.AdoptMachineRequest) { o.sim.Move(id, o.sim.OtherCompartment) }, fault.MachineNotFound, "ref.scope",
		},
		"no such balancer": {
			func(o oldCluster, _ string, request *lathev1.AdoptMachineRequest) {
				request.Spec = workertest.Spec(o.t, spec("loadBalancer: {id: ocid1.loadbalancer.none}"))
			}, fault.InvalidSpec, "spec.oci.load_balancer.id",
		},
		"another tenant's subnet": {
			func(o oldCluster, _ string, request *lathev1.AdoptMachineRequest) {
				o.sim.Set(o.VCNID, "freeformTags", sim.Doc{tenantTag: "team-a"})
				request.Ref.Tenant = "team-b"
			}, fault.NotOwned, "not open to tenant",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startCloud(t, sim.Options{}).another().oldCluster(sim.Network)
			id, request := o.launch(sim.CAPOCIMachine{Name: "a"})
			c.prepare(o, id, request)
			for _, request.ValidateOnly = range []bool{true, false} {
				err := o.tryAdopt(request)
				workertest.Refused(t, err, c.reason)
				assert.ErrorContains(t, err, c.words)
			}
			assert.Zero(t, o.sim.Calls()["UpdateInstance"])
		})
	}
}

func TestAnInstanceWithSevenTagsIsAdoptedAndDeleted(t *testing.T) {
	o := newOldCluster(t)
	id, request := o.launch(sim.CAPOCIMachine{Name: "a", FreeformTags: map[string]string{"c": "", "d": "", "e": "", "f": "", "g": ""}})
	o.adopt(request)
	o.DeleteUntilGone("a")
	assert.Contains(t, o.sim.Tags(id)[progressTag], `"deleted":true`)
}

func TestACopyIsRefusedWithWhatToRemove(t *testing.T) {
	o := newOldCluster(t)
	adopted, request := o.launch(sim.CAPOCIMachine{Name: "old"})
	o.adopt(request)
	unstamped, _ := o.runAsEarlierRelease()
	for _, original := range []string{adopted, unstamped} {
		copied := o.sim.Launch(o.sim.Get(original))
		wait.For(t, "the copy to run", func() string { return wait.Unless(o.stateOf(copied) == "RUNNING", o.stateOf(copied)) })
		request := &lathev1.AdoptMachineRequest{Ref: workertest.Ref("copy"), ProviderId: copied}
		err := o.tryAdopt(request)
		workertest.Refused(t, err, fault.AdoptRefused)
		assert.ErrorContains(t, err, "has a copy of the marks")
		assert.ErrorContains(t, err, "lathe-machine, lathe-marks, lathe-plan")
		request.Ref.Owner = "other"
		workertest.Refused(t, o.tryAdopt(request), fault.NotOwned)
	}
}

func TestTheNameOfAnInstanceThatLostItsTagsIsTaken(t *testing.T) {
	o := newOldCluster(t)
	o.sim.Set(o.runA(""), "freeformTags", sim.Doc{})
	_, request := o.launch(sim.CAPOCIMachine{Name: "a"})
	workertest.Refused(t, o.another().tryAdopt(request), fault.NameTaken)
}

func TestLostAnswersOfAdoptAndRelease(t *testing.T) {
	o := newOldCluster(t)
	id, request := o.launch(sim.CAPOCIMachine{Name: "a", ControlPlane: true})
	before := o.sim.Get(id)
	o.sim.LoseNextAnswer("UpdateInstance")
	workertest.Refused(t, o.tryAdopt(request), fault.SiteUnreachable)
	assert.Len(t, o.another().adopt(request).GetOwnResources(), 2)

	o.sim.LoseNextAnswer("UpdateInstance")
	_, err := o.Machines.Release(t.Context(), &lathev1.ReleaseMachineRequest{Ref: request.GetRef()})
	workertest.Refused(t, err, fault.SiteUnreachable)
	assert.Empty(t, o.release())
	assert.Equal(t, 2, o.sim.Calls()["UpdateInstance"])
	assert.Equal(t, before, o.sim.Get(id))
}

// stallUpdate starts a call, and returns once its UpdateInstance is under way. finish lets it go on, and returns its error.
func (l *lab) stallUpdate(call func() error) (finish func() error) {
	reached, release := l.sim.StallNextCall("UpdateInstance")
	result := make(chan error, 1)
	go func() { result <- call() }()
	wait.For(l.t, "the update", func() string { return wait.Unless(reached(), "not sent") })
	return func() error {
		release()
		return <-result
	}
}

func TestOfTwoOwnersThatRaceForAnInstanceOneWins(t *testing.T) {
	o := newOldCluster(t)
	id, slow := o.launch(sim.CAPOCIMachine{Name: "a"})
	finish := o.stallUpdate(func() error { return o.tryAdopt(slow) })
	o.another().adopt(&lathev1.AdoptMachineRequest{Ref: &lathev1.Ref{Site: workertest.SiteName, Name: "b", Owner: "quick"}, ProviderId: id})
	won := o.sim.Get(id)
	workertest.Refused(t, finish(), fault.NotOwned)
	assert.Equal(t, won, o.sim.Get(id))
}

func TestOfTwoInstancesThatRaceForANameOneWins(t *testing.T) {
	o := newOldCluster(t)
	loser, slow := o.launch(sim.CAPOCIMachine{Name: "a"})
	winner, quick := o.launch(sim.CAPOCIMachine{Name: "b"})
	quick.Ref = slow.GetRef()
	before := o.sim.Get(loser)
	finish := o.stallUpdate(func() error { return o.tryAdopt(slow) })
	o.another().adopt(quick)
	workertest.Refused(t, finish(), fault.NameTaken)
	assert.Equal(t, before, o.sim.Get(loser))
	assert.Equal(t, winner, o.Bootstrap("a", nil).GetLocation().GetId())
}

func TestATagThatIsAddedDuringAdoptOrReleaseStays(t *testing.T) {
	o := newOldCluster(t)
	id, request := o.launch(sim.CAPOCIMachine{Name: "a"})
	wanted := o.sim.Tags(id)
	release := func() error {
		_, err := o.Machines.Release(t.Context(), &lathev1.ReleaseMachineRequest{Ref: request.GetRef()})
		return err
	}
	for i, call := range []func() error{func() error { return o.tryAdopt(request) }, release} {
		finish := o.stallUpdate(call)
		wanted[fmt.Sprint("late", i)] = "x"
		o.sim.EditTags(id, func(tags map[string]string) { tags[fmt.Sprint("late", i)] = "x" })
		require.NoError(t, finish())
	}
	assert.Equal(t, wanted, o.sim.Tags(id))
}

func TestAdoptAnswersOnlyOnceEveryWorkerWouldFindTheMachine(t *testing.T) {
	o := newOldCluster(t)
	catchUp := o.sim.LagLists()
	id, request := o.launch(sim.CAPOCIMachine{Name: "old-name"})
	request.Ref, request.Spec = workertest.Ref("a"), workertest.Spec(t, spec(""))
	assert.Equal(t, fault.BackendBusy, clients.Reason(o.tryAdopt(request)))
	catchUp()
	o.adopt(request)
	m, _ := o.another().run("a", spec(""))
	assert.Equal(t, id, m.GetLocation().GetId())
	assert.Zero(t, o.sim.Calls()["LaunchInstance"])
}

func TestAnAdoptedInstanceUsesNoRetryToken(t *testing.T) {
	o := newOldCluster(t)
	_, request := o.launch(sim.CAPOCIMachine{Name: "a"})
	o.adopt(request)
	o.DeleteUntilGone("a")

	// One worker remembers the adopted instance. The other sees neither that nor the first one's launch.
	o.sim.Purge()
	o.sim.LagLists()
	require.NoError(t, o.create("a", spec("")))
	require.NoError(t, o.another().create("a", spec("")))
	o.only("a")
}

func TestDeleteRemovesAnAdoptedInstancesOwnVolumesOnly(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec       string
		vanishes   bool
		own, stays int
	}{
		"by default":          {own: 3},
		"after a termination": {vanishes: true, own: 3},
		"preserved":           {spec: "preserveVolumes: true, bootVolume: {preserve: true}", stays: 3},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOldCluster(t)
			id, request := o.launch(sim.CAPOCIMachine{Name: "a", LaunchVolumes: []string{"etcd"}, BlockVolume: "data"})
			claimed := o.attachVolume(id, "a-csi-volume")
			request.Spec = workertest.Spec(t, spec(c.spec))
			own := o.adopt(request).GetOwnResources()
			assert.Len(t, own, c.own)
			assert.NotContains(t, own, "block volume "+claimed)
			if c.vanishes {
				o.terminate(id)
			}
			o.another().DeleteUntilGone("a")
			assert.Equal(t, "AVAILABLE", o.stateOf(claimed))
			left := slices.Concat(o.sim.Live("volumes", "etcd"), o.sim.Live("volumes", "a-data"), o.sim.Live("bootVolumes", ""))
			require.Len(t, left, c.stays)
			for _, kept := range left {
				assert.Contains(t, kept.At("freeformTags"), tenantTag)
			}
		})
	}
}

func TestAnAdoptedInstancesVolumesAreKeptFromOtherTenants(t *testing.T) {
	o := newOldCluster(t)
	id, request := o.launch(sim.CAPOCIMachine{Name: "a", LaunchVolumes: []string{"etcd"}, BlockVolume: "data"})
	claimed := o.attachVolume(id, "csi-volume")
	request.Ref.Tenant = "team-a"
	o.adopt(request)
	teamB := o.As("team-b")
	for _, volume := range []string{o.idOf("bootVolumes", "a"), o.idOf("volumes", "etcd"), o.idOf("volumes", "a-data")} {
		assert.Contains(t, teamB.RefusedMachine(attaching(volume)), volumePath)
	}
	assert.Equal(t, []string{claimed}, namesOf(inventoryOf(t, o.Worker, "team-b"), "Volume"))
	assert.Len(t, namesOf(inventoryOf(t, o.Worker, "team-a"), "Volume"), 3)
	assert.NoError(t, teamB.Create("b", attaching(claimed)))
	assert.NoError(t, o.As("team-a").Create("own", attaching(o.idOf("volumes", "etcd"))))
}

func TestTheDocumentedPolicyIsEnoughToAdopt(t *testing.T) {
	t.Parallel()
	policy := documentedPolicy(t, "machines", "`Adopt`", "joining a network load balancer")
	o := startCloud(t, sim.Options{Policy: policy}).another().oldCluster(sim.Network)
	_, request := o.launch(sim.CAPOCIMachine{Name: "a", ControlPlane: true})
	o.adopt(request)
	o.release()
	o.adopt(request)
	o.DeleteUntilGone("a")
	assert.Empty(t, o.sim.Forbidden())
}

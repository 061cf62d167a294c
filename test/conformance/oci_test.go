package conformance

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestOCI(t *testing.T) {
	runSimulated(t, func(t *testing.T) platform { return startOCI(t, oci.Unverified{}) })
}

// Where Oracle does not say how OCI behaves, the suite must pass both ways.
func TestOCITheOtherWay(t *testing.T) {
	runSimulated(t, func(t *testing.T) platform { return startOCI(t, oci.OtherWay) })
}

type oracleCloud struct {
	t        *testing.T
	sim      *oci.Cloud
	switches oci.Unverified
}

func startOCI(t *testing.T, switches oci.Unverified) platform {
	sim, err := oci.Start(oci.Options{BootTime: 20 * time.Millisecond, WorkTime: 20 * time.Millisecond, PageSize: 3, Unverified: switches})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	return &oracleCloud{t, sim, switches}
}

func (p *oracleCloud) Fixture() fixture {
	spec := func(image string) *lathev1.MachineSpec {
		return &lathev1.MachineSpec{Backend: &lathev1.MachineSpec_Oci{Oci: &lathev1.OCIMachine{
			Image: image, Shape: oci.Shape, Vnic: &lathev1.OCIVnic{Subnet: oci.Subnet}, Volumes: []*lathev1.OCIVolume{{SizeGb: 50}},
		}}}
	}
	return fixture{
		Site: &lathev1.InlineSite{Backend: &lathev1.InlineSite_Oci{Oci: &lathev1.OCISite{
			CompartmentId: p.sim.Compartment, Region: oci.Region, Tenancy: oci.Tenancy, User: oci.User, Fingerprint: oci.Fingerprint, Key: oci.Key(),
			Endpoints: &lathev1.OCIEndpoints{All: p.sim.URL}, Ca: p.sim.CA(), PollInterval: durationpb.New(100 * time.Millisecond),
		}}},
		SettleTime: 200 * time.Millisecond,
		Secrets:    []string{strings.Split(oci.Key(), "\n")[10]},
		OtherScope: p.sim.OtherCompartment,
		Spec:       spec(oci.Image),
		BadSpec:    spec("no-such-image"), BadField: "spec.oci.image", BadValue: "no-such-image",
		StaticAddress: "10.1.2.10/18", StaticSpec: spec(oci.Image),
		Cluster: &lathev1.ClusterSpec{},
		OwnNetwork: &lathev1.ClusterSpec{Backend: &lathev1.ClusterSpec_Oci{Oci: &lathev1.OCICluster{
			Subnets: &lathev1.OCIClusterSubnets{ControlPlane: &lathev1.OCISubnet{Subnet: oci.Subnet}},
		}}},
		ClusterMachine: changed(spec(oci.Image), func(s *lathev1.MachineSpec) { s.GetOci().Vnic = nil }),
	}
}

func (p *oracleCloud) Elsewhere() platform { return startOCI(p.t, p.switches) }

func (p *oracleCloud) Instances(name string) (instances []instance) {
	for _, doc := range p.sim.Live("instances", name) {
		data, err := base64.StdEncoding.DecodeString(doc.At("metadata").Text("user_data"))
		require.NoError(p.t, err)
		if doc.Text("compartmentId") == p.sim.Compartment {
			instances = append(instances, instance{ID: doc.Text("id"), On: doc.Text("lifecycleState") == "RUNNING", Data: data})
		}
	}
	return instances
}

func (p *oracleCloud) Leftovers() []string { return p.sim.Leftovers() }

func (p *oracleCloud) AddForeign(name string) func() string {
	p.sim.Launch(oci.Doc{"displayName": name})
	wait.For(p.t, "the foreign instance to run", func() string { return wait.Unless(p.Instances(name)[0].On, "not yet") })
	p.t.Cleanup(func() { p.Remove(name) })
	return func() string { return fmt.Sprint(p.sim.Live("instances", name)) }
}

// AddFromOwnProvider launches in the simulator's own subnet, so that nothing but the machine is left over.
func (p *oracleCloud) AddFromOwnProvider(name string, data []byte) string {
	id := p.launch(oci.Doc{
		"displayName":  name,
		"freeformTags": oci.Doc{"CreatedBy": "OCIClusterAPIProvider"},
		"metadata":     oci.Doc{"user_data": base64.StdEncoding.EncodeToString(data)},
	})
	return "oci://" + id
}

func (p *oracleCloud) PowerOff(name string) {
	p.sim.Set(p.Instances(name)[0].ID, "lifecycleState", "STOPPED")
}

func (p *oracleCloud) Remove(name string) {
	p.sim.Terminate(p.Instances(name)[0].ID)
	wait.For(p.t, "the instance to go", func() string { return wait.Unless(len(p.Instances(name)) == 0, "it") })
}

func (p *oracleCloud) Outage() func()     { return p.sim.Outage() }
func (p *oracleCloud) Forbid() func()     { return p.sim.Deny("*") }
func (p *oracleCloud) SlowBuilds() func() { return p.sim.HoldLaunches() }

func (p *oracleCloud) LoseCreateAnswer() func() bool { return p.sim.LoseNextAnswer("LaunchInstance") }

func (p *oracleCloud) StallCreate() (func() bool, func()) {
	return p.sim.StallNextCall("LaunchInstance")
}

func (p *oracleCloud) LoseChangeAnswer() func() bool { return p.sim.LoseNextAnswer(oci.AnyChange) }
func (p *oracleCloud) KeepAnswers()                  { p.sim.KeepAnswers() }

func (p *oracleCloud) Boots(name string) int { return p.sim.Boots(p.Instances(name)[0].ID) }
func (p *oracleCloud) Hang(name string)      { p.sim.Hang(p.Instances(name)[0].ID) }
func (p *oracleCloud) OfferInventory()       {}

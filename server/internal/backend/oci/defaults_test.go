package oci

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestAFlexibleShapeGetsTwoCPUsAndAFixedOneMayStateItsSize(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for _, c := range []struct {
		name, fields string
		sent         sim.Doc
		capacity     [3]int32
	}{
		{"x86", "image: ubuntu-2404, shape: VM.Standard.E5.Flex", sim.Doc{"ocpus": 1.0}, [3]int32{2, 12288, 0}},
		{"arm", "image: ubuntu-2404-arm, shape: VM.Standard.A1.Flex", sim.Doc{"ocpus": 2.0}, [3]int32{2, 12288, 0}},
		{
			"memory",
			"image: ubuntu-2404, shape: VM.Standard.E5.Flex, shapeConfig: {memoryGB: 4}",
			sim.Doc{"ocpus": 1.0, "memoryInGBs": 4.0},
			[3]int32{2, 4096, 0},
		},
		{"fixed", "image: ubuntu-2404, shape: VM.GPU.A10.1", nil, [3]int32{30, 245760, 1}},
		{"stated", "image: ubuntu-2404, shape: VM.GPU.A10.1, shapeConfig: {ocpus: 15}", sim.Doc{"ocpus": 15.0}, [3]int32{30, 245760, 1}},
	} {
		t.Run(c.name, func(t *testing.T) {
			text := "{failureDomain: AD-1, oci: {vnic: {subnet: nodes}, " + c.fields + "}}"
			answer, findings := l.Validate("machines: [{spec: " + text + "}]")
			assert.NotContains(t, strings.Join(findings, " "), "ERROR")
			assert.Equal(t, [][3]int32{c.capacity}, workertest.Sizes(answer))
			require.NoError(t, l.create(c.name, text))
			launches := l.sim.Bodies("LaunchInstance")
			assert.Equal(t, c.sent, launches[len(launches)-1].At("shapeConfig"))
		})
	}
}

func TestValidateFindsWhatTheShapeOrSubnetRulesOut(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.sim.Add("subnets", "AVAILABLE", sim.Doc{"displayName": "local", "cidrBlock": "10.2.0.0/24", "availabilityDomain": l.sim.Domains()[1]})
	_, findings := l.Validate(`cluster: {}
machines:
  - spec: {failureDomain: AD-1, oci: {image: ubuntu-2404, shape: VM.GPU.A10.1, shapeConfig: {ocpus: 14, memoryGB: 16}}}
  - spec: {oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, secondaryVnics: [{subnet: nodes}, {subnet: nodes}]}}
  - spec: {oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: local}}}
  - spec: {failureDomain: AD-2, oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: local, hostnameLabel: a}}}
  - spec: {failureDomain: AD-2, oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, shapeConfig: {ocpus: 3},
                                      vnic: {subnet: local}, secondaryVnics: [{subnet: nodes}, {subnet: nodes}]}}`)
	assert.ElementsMatch(t, []string{
		"ERROR shape machines[0].spec.oci.shape_config.ocpus", "ERROR shape machines[0].spec.oci.shape_config.memory_gb",
		"ERROR networks machines[1].spec.oci.secondary_vnics", "ERROR networks machines[2].spec.oci.vnic.subnet",
		"ERROR networks machines[3].spec.oci.vnic.hostname_label",
	}, findings)

	// OCI agrees.
	const flexible = "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, "
	workertest.Refused(t, l.create("a", "failureDomain: AD-1\noci: {image: ubuntu-2404, shape: VM.GPU.A10.1, shapeConfig: {ocpus: 14}, vnic: {subnet: nodes}}"), fault.InvalidSpec)
	workertest.Refused(t, l.create("b", flexible+"vnic: {subnet: local, hostnameLabel: b}}"), fault.InvalidSpec)
	require.NoError(t, l.create("c", flexible+"availabilityDomain: AD-1, vnic: {subnet: local}}"))
	l.Await("c", backend.ReasonLaunchFailed)
}

func TestLegacyMetadataEndpointsAreOffForCloudInit(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{RefusesLegacyMetadata: true}).another()
	require.NoError(t, l.create("a", sizedSpec))

	// The launches that leave them on are refused, in OCI's words.
	ignition := l.request("b", sizedSpec)
	ignition.Bootstrap = &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Text{Text: "{}"}, Format: "Ignition"}
	for _, request := range []*lathev1.CreateMachineRequest{ignition, l.request("c", spec("legacyImdsDisabled: false"))} {
		assert.Contains(t, workertest.Refused(t, l.send(request), fault.InvalidSpec)["spec.oci"], "legacy metadata endpoints")
	}
}

func TestTheHostNameIsThePrimaryVnicsLabel(t *testing.T) {
	t.Parallel()
	booted := make(chan string, 1)
	l := startCloud(t, sim.Options{OnBoot: func(hostname, _ string) { booted <- hostname }}).another()
	m, _ := l.run("a", "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, shapeConfig: {ocpus: 1}, vnic: {subnet: nodes, hostnameLabel: db}}")
	n := slices.IndexFunc(m.GetAddresses(), func(a *lathev1.Address) bool { return a.GetType() == lathev1.AddressType_ADDRESS_TYPE_HOSTNAME })
	assert.Equal(t, "db", <-booted)
	assert.Equal(t, "db", m.GetAddresses()[n].GetAddress())
}

func TestMachinesCannotShareAHostName(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	const labelled = "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes, hostnameLabel: db}}"
	_, findings := l.Validate(`machines:
  - {count: 1, spec: {` + labelled + `}}
  - {count: 2, spec: {` + labelled + `}}
  - {count: 2, spec: {` + spec("secondaryVnics: [{subnet: nodes, hostnameLabel: data}]") + `}}`)
	assert.ElementsMatch(t, []string{
		"WARNING host-names machines[1].spec.oci.vnic.hostname_label",
		"WARNING host-names machines[2].spec.oci.secondary_vnics[0].hostname_label",
	}, findings)

	l.run("a", labelled)
	require.NoError(t, l.create("b", labelled))
	assert.Contains(t, l.Await("b", backend.ReasonLaunchFailed).GetMessage(), "Hostname db is already used")
}

// firstReleaseSized is what the stored launch "sized" adds to spec. The launch "unsized" adds nothing.
const firstReleaseSized = "shapeConfig: {ocpus: 1}, definedTags: {a.b: c}, secondaryVnics: [{subnet: private}]"

// launchAsFirstRelease sends a body that release 2454263 sent for the machine "a", with the first retry token. The files
// were recorded from that release, so never edit one to suit today's code.
func (l *lab) launchAsFirstRelease(which string) error {
	stored, err := os.ReadFile("testdata/launch-2454263-" + which + ".json")
	require.NoError(l.t, err)
	ids := map[string]string{
		"COMPARTMENT":    l.sim.Compartment,
		"IMAGE":          l.sim.Live("images", "ubuntu-2404")[0].Text("id"),
		"NODES_SUBNET":   l.sim.Live("subnets", "nodes")[0].Text("id"),
		"PRIVATE_SUBNET": l.sim.Live("subnets", "private")[0].Text("id"),
	}
	var body bytes.Buffer
	require.NoError(l.t, json.Compact(&body, []byte(os.Expand(string(stored), func(name string) string { return ids[name] }))))

	target, err := Driver.Configure(l.site(), backend.Source{})
	require.NoError(l.t, err)
	s := target.Open(backend.Env{Clock: clockwork.NewRealClock(), Interceptor: blockedInterceptor{}}).(*site)
	defer s.Close(l.t.Context())
	ctx := context.WithValue(l.t.Context(), realContext{}, l.t.Context())
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "/instances", &body)
	require.NoError(l.t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Opc-Retry-Token", retryToken(backend.Key{Scope: l.sim.Compartment, Name: "a"}, 0))
	response, err := s.compute.Call(ctx, request)
	if response != nil {
		assert.NoError(l.t, response.Body.Close())
	}
	return err
}

// createPatiently repeats Create once the settle time has passed, if the first is told to wait.
func (l *lab) createPatiently(name, spec string) {
	err := l.create(name, spec)
	if err != nil {
		workertest.Refused(l.t, err, fault.BackendBusy)
		l.Clock.Skip(Driver.SettleTime + time.Second)
		require.NoError(l.t, l.create(name, spec))
	}
}

func TestRetryTokensAreThoseOfTheFirstRelease(t *testing.T) {
	token := retryToken(backend.Key{Scope: "ocid1.compartment.oc1..example", Name: "a"}, 0)
	assert.Equal(t, "b55da1d03fac842c82ad5350ed77579f7f4b1db60288b6d9e3711ac381830e45", token)
}

func TestALaunchOfTheFirstReleaseIsFoundHoweverLongListsLag(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		sized := spec(firstReleaseSized)
		l.sim.LagLists()
		require.NoError(t, l.launchAsFirstRelease("sized"))

		l.createPatiently("a", sized)
		m, _ := l.finish("a")
		assert.Equal(t, l.only("a").Text("id"), m.GetLocation().GetId())
	})
}

func TestALaunchThatOCIRefusedTheFirstReleaseNowWorks(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		require.ErrorContains(t, l.launchAsFirstRelease("unsized"), "without ShapeConfig")

		l.createPatiently("a", spec(""))
		l.only("a")
	})
}

// This is why the docs ask for one identity, and Validate warns of instance principals.
func TestIfRetryTokensArePerIdentityASecondInstanceIsReported(t *testing.T) {
	l := newLab(t, sim.Unverified{TokensPerSigner: true})
	dir := t.TempDir()
	config := "[DEFAULT]\nkey_file=" + dir + "/key\nsecurity_token_file=" + dir + "/token\n"
	for name, content := range map[string]string{"key": sim.Key(), "token": sim.SessionToken, "config": config} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	catchUp := l.createUnanswered()
	require.NoError(t, l.another().create("a", spec("")))
	l.only("a")

	otherIdentity := l.another(withoutKey, func(site *lathev1.OCISite) { site.ConfigFile = dir + "/config" })
	require.NoError(t, otherIdentity.create("a", spec("")))
	catchUp()
	instances := l.sim.Live("instances", "a")
	require.Len(t, instances, 2)
	l.Until("a", "the second instance as a copy", func(m *lathev1.Machine) bool { return slices.Contains(m.GetCopies(), instances[1].Text("id")) })
}

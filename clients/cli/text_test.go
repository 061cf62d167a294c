package cli_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// controls are characters that a terminal acts on: ESC, BEL, BS, CR, DEL, three of C1, two that reverse the text's
	// direction, and the line and paragraph separators.
	controls = "\x1b\a\b\r\x7f\u0085\u009b\u009d\u202e\u2066\u2028\u2029"
	// hostile also tries to add a line and a column.
	hostile = "é\x1b[2J" + controls + "\nforged\tcolumn"
)

// assertText checks that a command printed the word that ends the hostile text, and nothing that a terminal acts on.
func assertText(t *testing.T, command string, got result) {
	t.Helper()
	all := got.stdout + got.stderr
	assert.Contains(t, all, "column", command)
	assert.True(t, utf8.ValidString(all), "%s: %q", command, all)
	assert.False(t, strings.ContainsAny(all, controls), "%s: %q", command, all)
	assert.NotRegexp(t, `(?m)^forged`, all, command)
	assert.NotContains(t, got.stdout, "\t", command)
}

func hostileMachine() *lathev1.Machine {
	return &lathev1.Machine{
		Ref:        &lathev1.Ref{Name: hostile, Owner: hostile, Scope: hostile, Tenant: hostile},
		State:      lathev1.MachineState_MACHINE_STATE_FAILED,
		Reason:     hostile,
		Message:    hostile,
		ProviderId: "\t starts with white space\nand has two lines \n",
		Addresses: []*lathev1.Address{
			{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP, Address: hostile},
			{Address: "only a change of direction \u202e"},
			{Address: "\ufeff\uffff 😀 \\u001b"},
		},
	}
}

// hostileMachines, hostileClusters and hostileSites are a worker that puts the hostile text in its answers.
type (
	hostileMachines struct {
		lathev1.UnimplementedMachineServiceServer
	}
	hostileClusters struct {
		lathev1.UnimplementedClusterServiceServer
	}
	hostileSites struct {
		lathev1.UnimplementedSiteServiceServer
	}
)

func (hostileMachines) Create(context.Context, *lathev1.CreateMachineRequest) (*lathev1.CreateMachineResponse, error) {
	return &lathev1.CreateMachineResponse{Machine: hostileMachine()}, nil
}

func (hostileMachines) Get(context.Context, *lathev1.GetMachineRequest) (*lathev1.GetMachineResponse, error) {
	return &lathev1.GetMachineResponse{Machine: hostileMachine()}, nil
}

func (hostileMachines) Delete(context.Context, *lathev1.DeleteMachineRequest) (*lathev1.DeleteMachineResponse, error) {
	return &lathev1.DeleteMachineResponse{Machine: hostileMachine()}, nil
}

func (hostileMachines) List(context.Context, *lathev1.ListMachinesRequest) (*lathev1.ListMachinesResponse, error) {
	return &lathev1.ListMachinesResponse{Machines: []*lathev1.Machine{hostileMachine()}}, nil
}

func (hostileMachines) Watch(_ *lathev1.WatchMachinesRequest, stream lathev1.MachineService_WatchServer) error {
	event := &lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Machine{Machine: hostileMachine()}}
	if err := stream.Send(event); err != nil {
		return err
	}
	return status.Error(codes.PermissionDenied, "the watch has ended")
}

func (hostileClusters) Get(context.Context, *lathev1.GetClusterRequest) (*lathev1.GetClusterResponse, error) {
	return &lathev1.GetClusterResponse{Cluster: &lathev1.Cluster{Message: hostile}}, nil
}

func (hostileClusters) Delete(context.Context, *lathev1.DeleteClusterRequest) (*lathev1.DeleteClusterResponse, error) {
	return nil, status.Error(codes.FailedPrecondition, hostile+"\x9b")
}

func (hostileSites) List(context.Context, *lathev1.ListSitesRequest) (*lathev1.ListSitesResponse, error) {
	sites := []*lathev1.Site{{Name: hostile, Endpoint: hostile}, {Name: "$(date)"}, {Name: "Lab_1.a-b"}}
	return &lathev1.ListSitesResponse{Sites: sites, ConfigError: hostile}, nil
}

func (hostileSites) Validate(context.Context, *lathev1.ValidateRequest) (*lathev1.ValidateResponse, error) {
	finding := &lathev1.Finding{Check: hostile, Field: hostile, Message: hostile, Advice: hostile}
	return &lathev1.ValidateResponse{Checks: []string{hostile}, Findings: []*lathev1.Finding{finding}}, nil
}

// startHostileWorker returns the flag that selects the worker.
func startHostileWorker(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	lathev1.RegisterMachineServiceServer(server, hostileMachines{})
	lathev1.RegisterClusterServiceServer(server, hostileClusters{})
	lathev1.RegisterSiteServiceServer(server, hostileSites{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "--server " + listener.Addr().String() + " "
}

var outputFormats = []string{"table", "json", "yaml"}

func TestAWorkersTextStaysText(t *testing.T) {
	t.Parallel()
	worker := startHostileWorker(t)
	for _, command := range []string{
		"machine get a --site s",
		"machine list --site s",
		"machine list",
		"machine list --all-sites",
		"site usage",
		"machine watch --site s",
		"machine create a --site s -f - --wait",
		"machine delete a --site s --wait=false",
		"cluster get a --site s",
		"cluster delete a --site s",
		"site list",
		"site check",
		"validate --site s -f -",
	} {
		for _, format := range outputFormats {
			command := command + " -o " + format
			assertText(t, command, lathe(t, worker+command, spec))
		}
	}
}

func TestJSONAndYAMLKeepTheValue(t *testing.T) {
	t.Parallel()
	worker := startHostileWorker(t)
	for _, format := range []string{"json", "yaml"} {
		got := lathe(t, worker+"machine get a --site s -o "+format, "")
		require.Zero(t, got.code, got.stderr)
		text := []byte(got.stdout)
		if format == "yaml" {
			var err error
			text, err = yaml.YAMLToJSON(text)
			require.NoError(t, err)
		}
		response := &lathev1.GetMachineResponse{}
		require.NoError(t, protojson.Unmarshal(text, response))
		assert.True(t, proto.Equal(hostileMachine(), response.GetMachine()), "%q", got.stdout)
	}
}

func TestCompletionOffersOnlyNames(t *testing.T) {
	t.Parallel()
	worker := startHostileWorker(t)
	assert.Equal(t, "Lab_1.a-b\n:4\n", lathe(t, worker+"__complete site check L", "").stdout)
	assert.Equal(t, ":4\n", lathe(t, worker+"__complete machine get --site s a", "").stdout)
}

func TestErrorsAboutAFileStayText(t *testing.T) {
	t.Parallel()
	key := strconv.QuoteToASCII(hostile)
	assertText(t, "a plan's key", lathe(t, "plan render -f -", examplePlan(t)+"  "+key+": a\n"))
	assertText(t, "a file's name", lathe(t, "plan render -f \x1b[2J\x9bcolumn", ""))
	assertText(t, "a flag", lathe(t, "plan render --\x1b[2J\u009bcolumn", ""))
	assertText(t, "a loss", lathe(t, "convert",
		"{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OCIMachine, metadata: {name: a}, spec: {shape: s, "+key+": a}}"))
}

func TestPrintedObjectsStayTextAndKeepTheirValues(t *testing.T) {
	t.Parallel()
	const reversing = "a\u202e column"
	for written, value := range map[string]string{
		strconv.QuoteToASCII(hostile):            hostile,
		reversing:                                reversing,
		"'" + reversing + "'":                    reversing,
		strconv.QuoteToASCII(reversing + "\n b"): reversing + "\n b",
	} {
		labels := "labels: {a: " + written + "}"
		plan := strings.Replace(examplePlan(t), "virtualMachineTemplate:\n",
			"virtualMachineTemplate:\n          metadata: {"+labels+"}\n", 1)
		for _, c := range []struct{ command, input string }{
			{"plan render -f -", plan},
			{"convert", "# \u202e\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a, " + labels + "}} # \u202e\n"},
			{"convert", "{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OCIMachine, metadata: {name: a, " + labels +
				"}, spec: {imageId: i, shape: s}}"},
		} {
			got := lathe(t, c.command, c.input)
			assertText(t, c.command, got)
			objects, err := manifest.Read([]byte(got.stdout))
			require.NoError(t, err)
			assert.Contains(t, fmt.Sprint(contentsOf(objects)), "labels:map[a:"+value+"]", "%s: %s", c.command, got.stderr)
		}
	}
}

func contentsOf(objects []*manifest.Object) (contents []map[string]any) {
	for _, object := range objects {
		contents = append(contents, object.Object)
	}
	return contents
}

func TestConvertRefusesControlCharactersThatItCannotEscape(t *testing.T) {
	t.Parallel()
	for _, input := range []string{configMap + "---\na: \x1b[2J\n", configMap + "a: ${A:=\u202e}\n"} {
		got := lathe(t, "convert", input)
		assert.Equal(t, 2, got.code)
		assert.Contains(t, got.stderr, "control character")
		assert.Empty(t, got.stdout)
	}
}

// startManagementCluster starts an API server with Lathe's CRDs. It returns a client, and the flag that selects it.
func startManagementCluster(t *testing.T) (client.Client, string) {
	plane, err := kube.Start()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, plane.Close()) })
	var crds []*apiextensions.CustomResourceDefinition
	for _, plural := range []string{"lathemachines", "latheclusters", "latheimports", "latheimportsources"} {
		crd := &apiextensions.CustomResourceDefinition{}
		text := readText(t, "../../deploy/crds/infrastructure.cluster.x-k8s.io_"+plural+".yaml")
		require.NoError(t, yaml.Unmarshal([]byte(text), crd))
		crds = append(crds, crd)
	}
	crds = append(crds, kube.OpenCRD("cluster.x-k8s.io", "v1beta2", "Cluster", "clusters", apiextensions.NamespaceScoped))
	require.NoError(t, plane.Install(crds...))
	scheme := runtime.NewScheme()
	require.NoError(t, corev1.AddToScheme(scheme))
	require.NoError(t, infrav1.AddToScheme(scheme))
	c, err := client.New(plane.Config, client.Options{Scheme: scheme})
	require.NoError(t, err)
	return c, " --kubeconfig " + writeFile(t, string(plane.Kubeconfig))
}

func TestAKubernetesObjectsTextStaysText(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	worker := startHostileWorker(t)
	c, kubeconfig := startManagementCluster(t)
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }
	conditions := []metav1.Condition{
		{Type: infrav1.ReadyCondition, Status: metav1.ConditionFalse, Reason: "Failed", Message: hostile, LastTransitionTime: metav1.Now()},
	}

	vms, err := json.Marshal([]infrav1.SourceVM{{ID: "vm-1", Name: hostile, Concerns: []string{hostile}}})
	require.NoError(t, err)
	require.NoError(t, c.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("page"), Data: map[string]string{infrav1.InventoryKey: string(vms)}}))
	for name, inventory := range map[string]*infrav1.Inventory{"listed": {Count: 1, Pages: []string{"page"}}, "unlisted": nil} {
		source := &infrav1.LatheImportSource{
			ObjectMeta: named(name),
			Spec:       infrav1.LatheImportSourceSpec{URL: "https://vcenter.example.com/sdk", Login: infrav1.Login{SecretName: "a", Insecure: true}},
		}
		require.NoError(t, c.Create(ctx, source))
		source.Status = infrav1.LatheImportSourceStatus{Conditions: conditions, Inventory: inventory}
		require.NoError(t, c.Status().Update(ctx, source))
	}

	imported := &infrav1.LatheImport{
		ObjectMeta: named("a"),
		Spec:       infrav1.LatheImportSpec{Source: "listed", VMs: []infrav1.VMChoice{{ID: "vm-1"}}, StorageClass: "a", PowerOffSource: true},
	}
	require.NoError(t, c.Create(ctx, imported))
	imported.Status = infrav1.LatheImportStatus{
		Conditions: conditions,
		VMs:        []infrav1.ImportedVM{{ID: "vm-1", Name: hostile, Phase: "Failed", Error: hostile, Message: hostile}},
		Warnings:   []string{hostile},
	}
	require.NoError(t, c.Status().Update(ctx, imported))

	machine := &infrav1.LatheMachine{ObjectMeta: named("a")}
	require.NoError(t, yaml.Unmarshal([]byte(spec), &machine.Spec))
	machine.Spec.Binding = &infrav1.Binding{Object: "a", Site: infrav1.Site{Name: "s"}, Name: "a", Owner: hostile}
	require.NoError(t, c.Create(ctx, machine))

	for _, command := range []string{
		"import vms listed",
		"import vms unlisted",
		"import status a",
		"import status a --wait --timeout 1ns",
		"machine describe a",
		"machine describe a --request",
		"machine orphans",
	} {
		for _, format := range outputFormats {
			command := command + " -o " + format
			assertText(t, command, lathe(t, worker+command+kubeconfig, ""))
		}
	}
}

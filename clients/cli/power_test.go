package cli_test

import (
	"bytes"
	"context"
	"net"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients/cli"
	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// start makes running machines on vSphere.
func (s shell) start(namesAndFlags string) {
	s.t.Helper()
	s.run(0, "machine create "+namesAndFlags+" --wait -f -", "bootstrap: {text: '#cloud-config'}\nspec: {"+spec+"}")
}

// output is a stream of a command that is still running.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(text)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *output) await(t *testing.T, text string) {
	t.Helper()
	wait.For(t, text, func() string { return wait.Unless(strings.Contains(o.String(), text), o.String()) })
}

// job is a command that runs in the background.
type job struct {
	stdout, stderr output
	interrupt      context.CancelFunc
	code           chan int
}

func startJob(t *testing.T, command string) *job {
	ctx, interrupt := context.WithCancel(t.Context())
	j := &job{interrupt: interrupt, code: make(chan int, 1)}
	go func() { j.code <- cli.Run(ctx, strings.Fields(command), nil, &j.stdout, &j.stderr) }()
	return j
}

// serveMachines starts a worker that has only a MachineService, and returns the flags that select it.
func serveMachines(t *testing.T, machines lathev1.MachineServiceServer) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	lathev1.RegisterMachineServiceServer(server, machines)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return " --site s --server " + listener.Addr().String()
}

func TestStopStartAndReboot(t *testing.T) {
	s := newShell(t)
	s.start("a b")

	out, messages := s.run(3, "machine stop a missing b --wait", "")
	assert.Regexp(t, `(?s)a +STOPPED +DONE.*b +STOPPED +DONE`, out)
	assert.Contains(t, messages, "lathe: missing: MACHINE_NOT_FOUND")
	assert.NotContains(t, messages, "health check")
	assert.NotContains(t, messages, "--request-id")
	assert.False(t, s.VCenter.VMs("b")[0].On)

	out, _ = s.run(0, "machine start a --wait", "")
	assert.Regexp(t, `a +RUNNING +DONE +10\.`, out)

	boots := s.VCenter.VMs("a")[0].Boots
	for range 2 {
		out, _ = s.run(0, "machine reboot a --force --request-id ticket-1 --wait", "")
		assert.Regexp(t, `a +RUNNING +FORCED .* the reboot was forced`, out)
		assert.Equal(t, boots+1, s.VCenter.VMs("a")[0].Boots)
	}
	_, messages = s.run(2, "machine stop a --request-id ticket-1", "")
	assert.Contains(t, messages, "--request-id: was used for a reboot")

	// Without the flag, each run is a request of its own.
	for range 2 {
		out, _ = s.run(0, "machine reboot a --force --wait -o json", "")
	}
	assert.Equal(t, boots+3, s.VCenter.VMs("a")[0].Boots)
	response := &lathev1.PowerMachineResponse{}
	_, err := protofile.Decode("json", []byte(out), response)
	require.NoError(t, err)
	assert.Equal(t, lathev1.MachineState_MACHINE_STATE_RUNNING, response.GetMachine().GetState())
}

func TestAGuestThatIgnoresAStopIsForced(t *testing.T) {
	s := newShell(t)
	s.start("a")
	s.VCenter.IgnoreShutdown()
	out, _ := s.run(0, "machine stop a --grace-period 1s --wait", "")
	assert.Regexp(t, `a +STOPPED +FORCED .* the stop was forced`, out)
}

func TestAnInterruptedRequestSaysHowToResume(t *testing.T) {
	s := newShell(t)
	s.start("a --owner me")
	s.VCenter.IgnoreShutdown()
	stop := startJob(t, "machine stop a --owner me --grace-period 10m --wait --server "+s.Worker.Addr())
	stop.stderr.await(t, "the stop is under way, and is forced at")
	stop.interrupt()
	require.Equal(t, 130, <-stop.code)
	resume := regexp.MustCompile(`(?m)^  lathe (machine stop a --site=vsphere .*--request-id=(\S+) --wait)$`).FindStringSubmatch(stop.stderr.String())
	require.NotNil(t, resume, stop.stderr.String())
	out, _ := s.run(0, "machine get a -o yaml", "")
	assert.Contains(t, out, "requestId: "+resume[2])

	resumed := startJob(t, resume[1])
	resumed.stderr.await(t, "the stop is under way")
	s.run(0, "machine stop a --owner me --force --wait", "")
	assert.Equal(t, 8, <-resumed.code)
	assert.Contains(t, resumed.stderr.String(), "a later request has superseded the stop")
}

func TestStoppingAClustersMachineWarnsOfHealthChecks(t *testing.T) {
	s := newShell(t)
	const flags = "--owner=prod/0b9c6b0e-7f0a-4c55-9d39-5a6f0c1d2e3f --tenant=team-a"
	const prevention = "\n  kubectl --namespace team-a annotate machines.cluster.x-k8s.io a cluster.x-k8s.io/skip-remediation=true\n"
	s.start("a " + flags)

	_, messages := s.run(4, "machine stop a --wait", "")
	assert.Contains(t, messages, prevention)
	assert.Contains(t, messages, "NOT_OWNED")
	assert.Contains(t, messages, "add "+flags)
	assert.True(t, s.VCenter.VMs("a")[0].On)

	_, messages = s.run(0, "machine stop a --wait "+flags, "")
	assert.Regexp(t, `(?s)^lathe: a: Cluster API manages this machine, so a health check may replace it.*STOPPED`, messages)
	_, messages = s.run(0, "machine start a --wait "+flags, "")
	assert.NotContains(t, messages, "health check")
}

// flakyPower loses its first answer, takes a second call to finish, and cannot confirm the reboot. Its machine is still
// booting then.
type flakyPower struct {
	lathev1.UnimplementedMachineServiceServer
	mu  sync.Mutex
	ids []string
}

func (f *flakyPower) Power(_ context.Context, r *lathev1.PowerMachineRequest) (*lathev1.PowerMachineResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ids = append(f.ids, r.GetRequestId())
	power := &lathev1.PowerStatus{Action: r.GetAction(), State: lathev1.PowerState_POWER_STATE_UNCONFIRMED}
	switch len(f.ids) {
	case 1:
		return nil, status.Error(codes.Unavailable, "the worker was killed")
	case 2:
		power.State = lathev1.PowerState_POWER_STATE_IN_PROGRESS
	}
	machine := &lathev1.Machine{Ref: r.GetRef(), State: lathev1.MachineState_MACHINE_STATE_PROVISIONING}
	return &lathev1.PowerMachineResponse{Machine: machine, Power: power}, nil
}

func (*flakyPower) Get(_ context.Context, r *lathev1.GetMachineRequest) (*lathev1.GetMachineResponse, error) {
	return &lathev1.GetMachineResponse{Machine: &lathev1.Machine{Ref: r.GetRef(), State: lathev1.MachineState_MACHINE_STATE_RUNNING}}, nil
}

func (*flakyPower) Watch(_ *lathev1.WatchMachinesRequest, stream lathev1.MachineService_WatchServer) error {
	event := &lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Machine{Machine: &lathev1.Machine{}}}
	for changes := time.Tick(10 * time.Millisecond); ; <-changes {
		if err := stream.Send(event); err != nil {
			return err
		}
	}
}

func TestEveryRetryHasTheSameRequestID(t *testing.T) {
	t.Parallel()
	worker := &flakyPower{}
	got := lathe(t, "machine reboot a --wait"+serveMachines(t, worker), "")
	require.Zero(t, got.code, got.stderr)
	assert.Regexp(t, `a +RUNNING +UNCONFIRMED .* use --force`, got.stdout)
	require.Len(t, worker.ids, 3)
	assert.NotEmpty(t, worker.ids[0])
	assert.Equal(t, []string{worker.ids[0], worker.ids[0]}, worker.ids[1:])
}

func TestBadFlagsAreNamedBeforeAnyCall(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]string{
		"machine stop a --force --grace-period 1m":         "--grace-period cannot be used with --force",
		"machine reboot a --grace-period 16m":              "--grace-period must be from 1s to 15m",
		"machine reboot a --grace-period 0":                "--grace-period must be from 1s to 15m",
		"machine reboot a --request-id=":                   "--request-id must have 1 to 63",
		"machine start a --force":                          "unknown flag: --force",
		"machine console a b":                              "one machine at a time",
		"machine console a --limit-bytes 1048577":          "--limit-bytes must be from 1 to 1048576",
		"machine console a --interval 1ms":                 "--interval must be from 100ms",
		"machine console a --screenshot . --overwrite":     "is not a regular file",
		"machine create a --cpus 2":                        "--image or --file is required",
		"machine create a -f - --image i":                  "--image cannot be used with --file",
		"machine create a --image i --cpus 0":              "--cpus must be from 1",
		"machine create a --image i --memory 8":            `"--memory" flag: must be a number with Mi, Gi or Ti`,
		"machine create a --image i --disk 0.3Gi":          `"--disk" flag: must be a whole number of MiB`,
		"machine create a --image i --memory 99999999999G": "to 1024Ti",
		"machine list --all-sites --site s":                "--all-sites cannot be used with --site",
		"site usage --timeout 0":                           "--timeout must be above zero",
		"site inventory vsphere":                           "none of: images, sizes, networks, storage, failure-domains",
	} {
		got := lathe(t, command, "")
		assert.Equal(t, 2, got.code, command)
		assert.Contains(t, got.stderr, want, command)
	}
}

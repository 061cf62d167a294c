package conformance

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// env is what one case works with.
type env struct {
	*testing.T
	ctx     context.Context
	timeout time.Duration

	// api is the worker that helpers call. A case may replace it.
	api  *worker
	site string
	can  *lathev1.Capabilities
	// owner starts the name of each of the case's machines, too.
	owner   string
	spec    *lathev1.MachineSpec
	data    []byte
	secrets []string
	refs    []*lathev1.Ref

	// The rest is unset on a user's site.
	platform   platform
	fixture    fixture
	configPath string
}

func newEnv(t *testing.T, site string, spec *lathev1.MachineSpec, data []byte, timeout time.Duration) *env {
	// This outlives t.Context, so that cleanups can use it.
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	marker := "secret-" + rand.Text()
	e := &env{
		T: t, ctx: ctx, timeout: timeout, site: site, spec: spec, data: data,
		owner: "conformance-" + strings.ToLower(rand.Text()[:10]),
	}
	if data == nil {
		e.data = []byte("#cloud-config\n# " + marker + "\n")
	}
	e.addSecret(string(e.data))
	e.addSecret(marker)
	return e
}

func newSimulatedEnv(t *testing.T, p platform) *env {
	fixture := p.Fixture()
	e := newEnv(t, "main", fixture.Spec, nil, wait.Patience)
	e.platform, e.fixture = p, fixture
	for _, secret := range fixture.Secrets {
		e.addSecret(secret)
	}
	e.configPath = t.TempDir() + "/lathe.yaml"
	e.writeConfig(e.usualConfig())
	e.api = e.startWorker()
	e.can = e.awaitSite(e.site, healthy).GetCapabilities()
	t.Cleanup(func() {
		// The case may have stopped its workers, or left them with another config.
		e.configPath = strings.TrimSuffix(e.configPath, ".yaml") + "-cleanup.yaml"
		e.writeConfig(e.usualConfig())
		e.api = e.startWorker()
		e.deleteAll()
		assert.Empty(t, p.Leftovers(), "the platform has something left")
	})
	return e
}

// ref returns a ref that no other case or run uses. Its machine is deleted when the case ends.
func (e *env) ref(suffix string) *lathev1.Ref {
	ref := &lathev1.Ref{Site: e.site, Name: e.owner + "-" + suffix, Owner: e.owner}
	e.refs = append(e.refs, ref)
	return ref
}

func (e *env) deleteAll() {
	// One round first, so that the guests shut down side by side and one stuck machine strands no other.
	for _, ref := range e.refs {
		_, _ = e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref})
	}
	for _, ref := range e.refs {
		e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref})
	}
}

// changed returns an edited copy of a message.
func changed[M proto.Message](message M, edit func(M)) M {
	message = proto.CloneOf(message)
	edit(message)
	return message
}

func asBytes(data []byte) *lathev1.BootstrapData {
	return &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Data{Data: data}}
}

// request asks for a machine that starts by itself.
func (e *env) request(ref *lathev1.Ref) *lathev1.CreateMachineRequest {
	return &lathev1.CreateMachineRequest{Ref: ref, Spec: proto.CloneOf(e.spec), Bootstrap: asBytes(e.data)}
}

func (e *env) create(request *lathev1.CreateMachineRequest) *lathev1.CreateMachineResponse {
	e.Helper()
	answer, err := e.api.Create(e.ctx, request)
	require.NoError(e, err)
	require.NotEmpty(e, answer.GetHandle())
	require.Equal(e, request.GetRef().GetName(), answer.GetMachine().GetRef().GetName())
	return answer
}

func (e *env) get(ref *lathev1.Ref, handle string) (*lathev1.GetMachineResponse, error) {
	return e.api.Get(e.ctx, &lathev1.GetMachineRequest{Ref: ref, Handle: handle})
}

// until repeats check until it returns "". Otherwise check says what it saw, for the failure's message.
func (e *env) until(what string, check func() string) {
	e.Helper()
	wait.Within(e, e.timeout, what, check)
}

// waitable lets a wait go on after an error that invites another try, and fails the case on any other.
func (e *env) waitable(err error) string {
	e.Helper()
	require.Positive(e, detailsOf(err).retry, "an error that waiting does not help: %v", err)
	return err.Error()
}

// await calls only Get until the machine is in a state.
func (e *env) await(ref *lathev1.Ref, state lathev1.MachineState) *lathev1.GetMachineResponse {
	e.Helper()
	var answer *lathev1.GetMachineResponse
	e.until(ref.GetName()+" to be "+state.String(), func() string {
		var err error
		if answer, err = e.get(ref, ""); err != nil {
			return e.waitable(err)
		}
		require.NotEqual(e, failed, answer.GetMachine().GetState(), "%v", answer.GetMachine())
		return wait.Unless(answer.GetMachine().GetState() == state, answer.GetMachine())
	})
	return answer
}

// run creates a machine and waits until it runs.
func (e *env) run(ref *lathev1.Ref) *lathev1.GetMachineResponse {
	e.Helper()
	e.create(e.request(ref))
	return e.await(ref, running)
}

// finish repeats Bootstrap until it has succeeded, and waits until the machine runs.
func (e *env) finish(request *lathev1.BootstrapMachineRequest) *lathev1.Machine {
	e.Helper()
	var machine *lathev1.Machine
	e.until("the bootstrap of "+request.GetRef().GetName(), func() string {
		answer, err := e.api.Bootstrap(e.ctx, request)
		if err != nil {
			return e.waitable(err)
		}
		machine = answer.GetMachine()
		return wait.Unless(machine.GetBootstrap().GetState() == succeeded && machine.GetState() == running, machine)
	})
	return machine
}

func (e *env) deleteUntilGone(request *lathev1.DeleteMachineRequest) {
	e.Helper()
	e.until(request.GetRef().GetName()+" to be gone", func() string {
		answer, err := e.api.Delete(e.ctx, request)
		if err != nil {
			return e.waitable(err)
		}
		if answer.GetGone() {
			require.Nil(e, answer.GetMachine(), "a machine that is gone has no report")
			require.Empty(e, answer.GetHandle(), "a machine that is gone has no handle")
			return ""
		}
		require.NotNil(e, answer.GetRetryAfter(), "Delete must say when to call again")
		require.NotEmpty(e, answer.GetMachine().GetReason(), "Delete must say what it waits for")
		return answer.String()
	})
}

func (e *env) delete(ref *lathev1.Ref) {
	e.Helper()
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref})
}

func (e *env) requireAbsent(ref *lathev1.Ref) {
	e.Helper()
	_, err := e.get(ref, "")
	e.refused(err, "MACHINE_NOT_FOUND")
}

// only returns the platform's one machine of a ref.
func (e *env) only(ref *lathev1.Ref) instance {
	e.Helper()
	instances := e.platform.Instances(ref.GetName())
	require.Len(e, instances, 1)
	return instances[0]
}

// everyCall makes each of the calls that take a ref and a handle, and returns their errors by name.
func (e *env) everyCall(ref *lathev1.Ref, handle string) map[string]error {
	errs := e.everyChange(ref, handle)
	_, errs["Get"] = e.get(ref, handle)
	return errs
}

// everyChange makes each of those calls that needs write access.
func (e *env) everyChange(ref *lathev1.Ref, handle string) map[string]error {
	errs := map[string]error{}
	create := e.request(ref)
	create.Handle = handle
	_, errs["Create"] = e.api.Create(e.ctx, create)
	_, errs["Bootstrap"] = e.api.Bootstrap(e.ctx,
		&lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, Bootstrap: asBytes(e.data), NodeJoined: true})
	_, errs["Power"] = e.api.Power(e.ctx, &lathev1.PowerMachineRequest{Ref: ref, Handle: handle, Action: stop, RequestId: "refused", Force: true})
	_, errs["Console"] = e.api.Console(e.ctx, &lathev1.ConsoleMachineRequest{Ref: ref, Handle: handle})
	_, errs["Delete"] = e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref, Handle: handle})
	return errs
}

// The API's states, under shorter names.
const (
	provisioning = lathev1.MachineState_MACHINE_STATE_PROVISIONING
	held         = lathev1.MachineState_MACHINE_STATE_HELD
	running      = lathev1.MachineState_MACHINE_STATE_RUNNING
	stopped      = lathev1.MachineState_MACHINE_STATE_STOPPED
	failed       = lathev1.MachineState_MACHINE_STATE_FAILED
	waiting      = lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING
	succeeded    = lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED
	healthy      = lathev1.HealthState_HEALTH_STATE_HEALTHY
	unhealthy    = lathev1.HealthState_HEALTH_STATE_UNHEALTHY
)

// undo makes a platform's restore function safe to call twice, and calls it when the case ends.
func (e *env) undo(restore func()) func() {
	once := sync.OnceFunc(restore)
	e.Cleanup(once)
	return once
}

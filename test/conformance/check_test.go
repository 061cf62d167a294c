package conformance

import (
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var checkCases = []testCase{
	{"check/refused_where_it_cannot_work", anySite, checkRefused},
	{"check/deadline_on_any_worker", simulator, checkDeadline},
}

func (e *env) checkedRequest(ref *lathev1.Ref) (*lathev1.CreateMachineRequest, ssh.PublicKey) {
	key, text := guesttest.NewKey(e.T)
	e.addSecret(strings.Split(text, "\n")[4])
	request := e.request(ref)
	request.Bootstrap.Check = &lathev1.BootstrapCheck{Ssh: &lathev1.SSHCheck{PrivateKey: text}, Timeout: durationpb.New(time.Second)}
	return request, key.PublicKey()
}

func checkRefused(e *env) {
	request, _ := e.checkedRequest(e.ref("a"))
	for _, data := range []string{`{"ignition": {}}`, "machine: {}"} {
		request.Bootstrap.Content = &lathev1.BootstrapData_Text{Text: data}
		_, err := e.api.Create(e.ctx, request)
		e.refused(err, "INVALID_SPEC", "bootstrap.check")
	}
	request.Bootstrap.Check.Ssh.PrivateKey = "nonsense"
	_, err := e.api.Create(e.ctx, request)
	e.refused(err, "INVALID_REQUEST", "bootstrap.check.ssh.private_key")
	e.requireAbsent(request.GetRef())
}

// The simulated guests' addresses are outside the site's checkNetworks, so nothing is dialled.
func checkDeadline(e *env) {
	request, public := e.checkedRequest(e.ref("a"))
	ref := request.GetRef()
	e.create(request)
	machine := e.await(ref, running).GetMachine()
	assert.Equal(e, lathev1.Call_CALL_BOOTSTRAP, machine.GetNext().GetCall())
	assert.NotEqual(e, succeeded, machine.GetBootstrap().GetState())
	assert.Contains(e, string(e.only(ref).Data), string(e.data))
	assert.Contains(e, string(e.only(ref).Data), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public))))

	e.until("the deadline", func() string {
		e.replaceWorker()
		answer, err := e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{
			Ref: ref, Bootstrap: &lathev1.BootstrapData{Check: request.GetBootstrap().GetCheck()},
		})
		require.NoError(e, err)
		return wait.Unless(answer.GetMachine().GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_FAILED, answer)
	})
	e.replaceWorker()
	machine = e.await(ref, running).GetMachine()
	assert.Contains(e, machine.GetBootstrap().GetMessage(), "checkNetworks")
	assert.True(e, e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, NodeJoined: true}).GetBootstrap().GetConfirmed())
}

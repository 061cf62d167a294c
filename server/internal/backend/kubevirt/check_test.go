package kubevirt

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestTheSSHCheckFromCreateToARealSSHD(t *testing.T) {
	l := newLab(t)
	_, key := guesttest.NewKey(t)
	check := &lathev1.BootstrapCheck{Ssh: &lathev1.SSHCheck{PrivateKey: key}}
	request := l.request("a", template("annotations: {"+sim.AddressKey+": 127.0.0.1}", "", ""))
	request.Bootstrap.Check = check
	require.NoError(t, l.send(request))
	assert.Equal(t, "CHECKING", l.Await("a", backend.ReasonRunning).GetBootstrap().GetReason())

	data, err := l.cluster.UserData(t.Context(), l.vm("a"))
	require.NoError(t, err)
	guest := guesttest.Boot(t, data, netip.MustParseAddr("127.0.0.1"))
	check.Ssh.Port = int32(guest.Address.Port())
	attempt := func() *lathev1.BootstrapStatus {
		answer, err := l.Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{
			Ref: workertest.Ref("a"), Bootstrap: &lathev1.BootstrapData{Check: check},
		})
		require.NoError(t, err)
		return answer.GetMachine().GetBootstrap()
	}
	assert.Contains(t, attempt().GetMessage(), "has not written /run/cluster-api/bootstrap-success.complete")

	l.Clock.Skip(21 * time.Minute)
	assert.Equal(t, lathev1.BootstrapState_BOOTSTRAP_STATE_FAILED, attempt().GetState())

	guest.WriteSentinel("success\n")
	late := attempt()
	assert.Equal(t, lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED, late.GetState())
	assert.True(t, late.GetConfirmed())
}

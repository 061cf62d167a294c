package kubevirt

import (
	"bytes"
	"image/png"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func (l *lab) console(name string, limit int32) (*lathev1.ConsoleMachineResponse, error) {
	return l.Machines.Console(l.t.Context(), &lathev1.ConsoleMachineRequest{Ref: workertest.Ref(name), LimitBytes: limit})
}

func TestConsoleReturnsTheEndOfTheLog(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	l.run("b", plainSpec)
	require.Equal(t, stateDone, l.finishPower("a", reboot))
	answer, err := l.console("a", 0)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)boot 1.*a login:.*boot 2`, answer.GetLog())
	assert.NotContains(t, answer.GetLog(), "b login:")
	assert.False(t, answer.GetTruncated())

	for _, filler := range []string{"\n", "one long line "} {
		l.cluster.Print(l.namespace, "a", strings.Repeat(filler, 50_000)+"the end\n")
		answer, err = l.console("a", 100)
		require.NoError(t, err)
		assert.True(t, strings.HasSuffix(answer.GetLog(), "the end\n"), answer.GetLog())
		assert.LessOrEqual(t, len(answer.GetLog()), 100)
		assert.True(t, answer.GetTruncated())
	}

	l.revoke("pods/log")
	_, err = l.console("a", 0)
	workertest.Refused(t, err, fault.BackendForbidden)
	require.ErrorContains(t, err, "pods/log")
}

func TestConsoleTakesAScreenshotWithoutALog(t *testing.T) {
	l := newLab(t)
	l.run("a", withDevices(plainSpec, "logSerialConsole: false"))
	answer, err := l.console("a", 0)
	require.NoError(t, err)
	_, err = png.Decode(bytes.NewReader(answer.GetScreenshot()))
	require.NoError(t, err)

	l.revoke("pods/log", "virtualmachineinstances/vnc")
	_, err = l.console("a", 0)
	workertest.Refused(t, err, fault.BackendForbidden)
	require.ErrorContains(t, err, "vnc/screenshot")
}

func TestConsoleSaysWhyThereIsNone(t *testing.T) {
	l := newLab(t)
	l.partsFor("", "held")
	l.run("headless", withDevices(plainSpec, "autoattachSerialConsole: false, autoattachGraphicsDevice: false"))
	require.NoError(t, l.create("waiting", troubled(sim.Unschedulable)))
	l.Await("waiting", backend.ReasonUnschedulable)
	for name, words := range map[string]string{"held": "no instance", "headless": "no graphics device", "waiting": "no pod on a node"} {
		_, err := l.console(name, 0)
		workertest.Refused(t, err, fault.ConsoleUnavailable)
		require.ErrorContains(t, err, words)
	}
}

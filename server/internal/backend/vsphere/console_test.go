package vsphere

import (
	"bytes"
	"image/png"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

func TestAScreenshotOutlivesItsSession(t *testing.T) {
	p := newPowerLab(t)
	before := p.vm("a")
	found := p.find()
	p.sim.ExpireSessions()
	console, err := found.Console(t.Context(), 1)
	require.NoError(t, err)
	_, err = png.Decode(bytes.NewReader(console.Screenshot))
	require.NoError(t, err)
	assert.Equal(t, 2, p.sim.Calls()["Screen"], "the ended session must be refused")
	assert.Equal(t, before, p.vm("a"))
}

func TestAScreenshotThatCannotBeTakenSaysWhy(t *testing.T) {
	p := newPowerLab(t)
	refused := func(found *foundVM, reason fault.Reason, want string) {
		t.Helper()
		_, err := found.Console(t.Context(), 1)
		assert.True(t, fault.Is(err, reason), "%v", err)
		assert.ErrorContains(t, err, want)
	}
	found := p.find()
	logins := p.sim.Calls()["Login"]
	p.sim.Revoke(consolePrivilege)
	refused(found, fault.BackendForbidden, consolePrivilege)
	assert.Equal(t, logins, p.sim.Calls()["Login"])
	p.sim.Revoke()

	answerWith := func(body []byte) {
		p.sim.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
			if r.URL.Path != "/screen" {
				simulator.ServeHTTP(w, r)
				return
			}
			_, _ = w.Write(body) // The client may stop reading.
		})
	}
	answerWith(make([]byte, 2*backend.MaxScreenshotBytes))
	refused(found, fault.ConsoleUnavailable, "larger than 3 MiB")
	answerWith([]byte("<html>Sign in</html>"))
	refused(found, fault.BackendError, "not a PNG image")
	p.sim.Meddle(nil)

	require.NoError(t, p.sim.PowerOff("a"))
	refused(found, fault.ConsoleUnavailable, "the VM is off")
}

package vsphere

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// checkLogin checks a site, and returns the messages of its findings on the login.
func (r *rotation) checkLogin(s *site) (messages []string) {
	r.t.Helper()
	v := &backend.Validation{}
	require.NoError(r.t, s.Validate(r.t.Context(), v))
	for _, finding := range v.Findings {
		if finding.GetCheck() == backend.LoginTopic.Name {
			messages = append(messages, finding.GetMessage())
		}
	}
	return messages
}

// openEdited returns a site that has futurePassword, and the session of one that had the right one.
func (r *rotation) openEdited() *site {
	first, edited := r.open(vcenter.Username, r.sim.Password()), r.open(vcenter.Username, futurePassword)
	require.NoError(r.t, r.readInventory(first))
	edited.InheritSessions(first)
	first.Close(r.t.Context())
	return edited
}

func TestASiteCheckTriesAnEditedPassword(t *testing.T) {
	r := newRotation(t)
	edited := r.openEdited()
	for range 10 {
		messages := r.checkLogin(edited)
		require.Len(t, messages, 1)
		assert.Contains(t, messages[0], "vCenter refused the login of lathe")
		assert.NotContains(t, messages[0], futurePassword)
	}
	assert.Equal(t, 2, r.sim.Calls()["Login"])
	require.NoError(t, r.readInventory(edited), "the session must go on")

	r.sim.SetPassword(futurePassword)
	r.clock.Advance(firstLoginBackoff)
	for range 10 {
		assert.Empty(t, r.checkLogin(edited))
	}
	assert.Equal(t, 3, r.sim.Calls()["Login"])
	assert.Equal(t, 1, r.sim.Sessions(), "the check must log out")
}

func TestSiteChecksOnManyWorkersDoNotLockTheAccount(t *testing.T) {
	r := newRotation(t)
	var workers []*site
	for range 6 {
		workers = append(workers, r.openEdited())
	}
	for _, worker := range workers {
		assert.Len(t, r.checkLogin(worker), 1)
	}
	assert.Equal(t, len(workers)+maxRefusals, r.sim.Calls()["Login"])
	assert.False(t, r.sim.LockedOut())
}

func TestAPasswordThatChangedInVCenterFailsTheSiteAndNoSpec(t *testing.T) {
	l := newLab(t)
	const spec = "machines: [{spec: {" + plainSpec + "}}]"
	l.AwaitHealth(healthy)
	l.sim.SetPassword(futurePassword)
	l.Clock.Skip(proofLife + time.Second)
	_, findings := l.Validate(spec)
	assert.Empty(t, findings)
	assert.Equal(t, 1, l.sim.Calls()["Login"])

	answer, findings := l.Validate("")
	assert.False(t, answer.GetValid())
	assert.Contains(t, findings, "ERROR login site")
	_, findings = l.Validate(spec)
	assert.Equal(t, []string{"WARNING login site"}, findings)
}

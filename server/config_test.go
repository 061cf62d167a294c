package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestBadEditKeepsTheLastGoodConfig(t *testing.T) {
	w := newWorker(t, "")
	w.write("lathe.yaml", w.config("    tenats: [a]\n"))
	answer := w.awaitSites("the refusal", func(answer *lathev1.ListSitesResponse) bool { return answer.GetConfigError() != "" })
	assert.Regexp(t, `lathe.yaml:4: .*"tenats"`, answer.GetConfigError())
	assert.Contains(t, w.scrape(), "lathe_config_valid 0")
	require.NoError(t, w.create(t.Context(), "a"))

	w.write("lathe.yaml", "\ufeff---\r\n# mended\r\n"+strings.ReplaceAll(w.config("    tenants: [a]\n"), "\n", "\r\n"))
	w.awaitSites("the mended config", func(answer *lathev1.ListSitesResponse) bool { return answer.GetConfigError() == "" })
	request := w.request("b")
	request.Ref.Tenant = "a"
	_, err := w.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, 1, w.sim.Calls()["Login"], "a new tenant needs no new connection")
}

func TestRotatingAPasswordUnderEightWorkersLocksNothing(t *testing.T) {
	first := newWorker(t, "")
	sim, workers := first.sim, []*worker{first}
	for range 7 {
		workers = append(workers, first.another())
	}
	// A worker that has not logged in has no session to keep through an edit.
	for _, w := range workers {
		w.awaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
	}
	_, err := sim.AddTag("team", "a")
	require.NoError(t, err)
	made := 0
	eachCreates := func(step int) {
		for _, w := range workers {
			w.awaitSites("the edit", func(answer *lathev1.ListSitesResponse) bool {
				return strings.Contains(answer.String(), fmt.Sprint("step-", step))
			})
			made++
			request := w.request(fmt.Sprint("m", made))
			request.Spec.GetVsphere().Tags = []string{"team/a"}
			_, err := w.Machines.Create(t.Context(), request)
			require.NoError(t, err)
		}
	}
	rotate := func(password string, step int) {
		first.write("password", password+"\r\n")
		// The config is read after the password has changed, so a worker that shows this step has both.
		first.write("lathe.yaml", first.config(fmt.Sprintf("  step-%d: {vsphere: {url: '127.0.0.1:1', username: u, password: p}}\n", step)))
	}
	rotate(sim.Password(), 1)
	eachCreates(1)

	rotate("workers first", 2)
	eachCreates(2)
	sim.SetPassword("workers first")

	sim.SetPassword("vCenter first")
	eachCreates(2)
	rotate("vCenter first", 3)
	eachCreates(3)
	assert.Equal(t, 8, sim.Calls()["Login"])

	sim.ExpireSessions()
	eachCreates(3)
	assert.False(t, sim.LockedOut())
	for _, w := range workers {
		w.Stop(t.Context())
	}
	assert.Zero(t, sim.Sessions())

	// The lockout is there to be tripped: workers without a session have only the password to try.
	sim.SetPassword("unannounced")
	for range 5 {
		workertest.Refused(t, first.another().create(t.Context(), "late"), fault.SiteLoginRefused)
	}
	assert.True(t, sim.LockedOut())
}

func TestStreamOutlivesAnEditElsewhereButNotOfItsSite(t *testing.T) {
	w := newWorker(t, "")
	stream, err := w.Machines.Watch(t.Context(), &lathev1.WatchMachinesRequest{Ref: &lathev1.Selector{Site: "lab"}})
	require.NoError(t, err)
	until := func(done func(*lathev1.WatchMachinesResponse) bool) error {
		for {
			if event, err := stream.Recv(); err != nil || done(event) {
				return err
			}
		}
	}
	require.NoError(t, until(func(event *lathev1.WatchMachinesResponse) bool { return event.GetSynced() != nil }))

	w.write("lathe.yaml", w.config("  other: {vsphere: {url: '127.0.0.1:1', username: u, password: p}}\n"))
	w.awaitSites("the new site", func(answer *lathev1.ListSitesResponse) bool { return len(answer.GetSites()) == 2 })
	require.NoError(t, w.create(t.Context(), "a"))
	require.NoError(t, until(func(event *lathev1.WatchMachinesResponse) bool { return event.GetMachine() != nil }))

	w.write("lathe.yaml", w.config("    limits: {concurrentCreates: 2}\n"))
	workertest.Refused(t, until(func(*lathev1.WatchMachinesResponse) bool { return false }), fault.StreamReset)
}

func TestInlineSites(t *testing.T) {
	w := newWorker(t, "inlineSites: {hosts: ['127.0.0.1']}\n")
	create := func(edit func(*lathev1.VSphereSite)) error {
		block := &lathev1.VSphereSite{Url: w.sim.URL, Username: vcenter.Username, Password: w.sim.Password(), Ca: w.sim.CA()}
		edit(block)
		request := w.request("a")
		request.Ref.Site, request.InlineSite = "", &lathev1.InlineSite{Backend: &lathev1.InlineSite_Vsphere{Vsphere: block}}
		_, err := w.Machines.Create(t.Context(), request)
		return err
	}
	require.NoError(t, create(func(*lathev1.VSphereSite) {}))
	workertest.Refused(t, create(func(site *lathev1.VSphereSite) { site.Password = "wrong" }), fault.SiteLoginRefused)
	workertest.Refused(t, create(func(site *lathev1.VSphereSite) { site.Url = "127.0.0.2:1" }), fault.InlineSiteNotAllowed)
	problems := workertest.Refused(t, create(func(site *lathev1.VSphereSite) {
		site.Password, site.PasswordFile = "", filepath.Join(w.dir, "password")
		site.Ca, site.CaFile = "", filepath.Join(w.dir, "ca.pem")
	}), fault.InvalidRequest)
	assert.Equal(t, map[string]string{
		"inline_site.vsphere.password_file": "an inline site cannot name a file",
		"inline_site.vsphere.ca_file":       "an inline site cannot name a file",
	}, problems)
}

func TestStartRefuses(t *testing.T) {
	const good = "sites: {lab: {vsphere: {url: '127.0.0.1:1', username: u, password: hunter2}}}"
	t.Setenv("GOVC_URL", "")
	for want, c := range map[string]struct {
		config  string
		options Options
	}{
		`plaintext on "0.0.0.0:0"`:    {good, Options{Listen: "0.0.0.0:0"}},
		`plaintext on ":0"`:           {good, Options{Listen: ":0"}},
		`"xen" is none of`:            {good, Options{Backends: []string{"xen"}}},
		"no sites: give --config":     {},
		"sites: is required":          {config: "sites: {}"},
		"needs one of":                {config: "sites: {lab: {tenants: [a]}}"},
		"url: must use https":         {config: strings.Replace(good, "127", "http://127", 1)},
		"must not hold credentials":   {config: strings.Replace(good, "127", "u:hunter2@127", 1)},
		"cannot be set together with": {config: strings.Replace(good, "hunter2", "hunter2, insecure: true, thumbprint: "+strings.Repeat("ab", 20), 1)},
		"cannot be read":              {config: strings.Replace(good, "password: hunter2", "passwordFile: missing", 1)},
		"has no scopes":               {config: strings.Replace(good, "}}}", "}, scopes: [a]}}", 1)},
	} {
		if c.config != "" {
			c.options.Config = filepath.Join(t.TempDir(), "lathe.yaml")
			require.NoError(t, os.WriteFile(c.options.Config, []byte(c.config), 0o600))
		}
		_, err := Start(c.options)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

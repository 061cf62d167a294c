package server

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// newThreeSites has "lab" for every team, "red" for team-red and "blue" for team-blue.
func newThreeSites(t *testing.T) *secured {
	s := newSecured(t)
	s.reconfigure(fmt.Sprintf(`    tenants: ["team-*"]
  red: {vsphere: {url: %[1]q, username: lathe, passwordFile: password, caFile: ca.pem}, tenants: [team-red]}
  blue: {vsphere: {url: %[1]q, username: lathe, passwordFile: password, caFile: ca.pem}, tenants: [team-blue]}
clients:
  - {name: any-site, access: Adopt, sites: ["*"], tenants: ["*-red"]}
  - {name: some-sites, access: Adopt, sites: ["l*"], tenants: ["*"]}
  - {name: two-entries, access: Adopt, sites: ["l*", blue], tenants: [team-red]}
  - {name: two-entries, access: Adopt, sites: [red], tenants: [team-blue]}
`, s.sim.URL))
	return s
}

func TestAnUnknownSiteListsOnlyWhatTheCallMayUse(t *testing.T) {
	s := newThreeSites(t)
	for _, c := range []struct{ client, tenant, sites string }{
		{"admin:x", "", ": blue, lab, red"},
		{"admin:x", "team-red", ": lab, red"},
		{"admin:x", "stranger", "this worker has no sites that the call may use"},
		{"any-site", "team-red", ": lab, red"},
		{"some-sites", "", ": lab"},
		{"two-entries", "team-red", ": lab"},
	} {
		conn := s.as(c.client)
		for _, method := range everyRPC() {
			if method.Input().Fields().ByName("ref") == nil {
				continue
			}
			name := "m"
			if method.Name() == "Inventory" {
				name = ""
			}
			err := try(t, conn, method, fmt.Sprintf(`{"ref": {"site": "lba", "name": %q, "tenant": %q}, "spec": {"vsphere": {"template": "t"}},
				"action": "POWER_ACTION_STOP", "requestId": "r", "providerId": "p"}`, name, c.tenant))
			workertest.Refused(t, err, fault.SiteUnknown)
			assert.Regexp(t, c.sites+"$", status.Convert(err).Message(), "%s: %v", method.FullName(), c)
		}
	}

	_, err := lathev1.NewMachineServiceClient(s.as("any-site")).List(t.Context(), &lathev1.ListMachinesRequest{Ref: &lathev1.Selector{Tenant: "team-red"}})
	assert.Regexp(t, "^is required; .*: lab, red$", workertest.Refused(t, err, fault.InvalidRequest)["ref.site"])
}

func TestAClientCannotTellWhetherASiteOutsideItsRightsExists(t *testing.T) {
	machines := lathev1.NewMachineServiceClient(newThreeSites(t).as("some-sites"))
	for _, site := range []string{"red", "absent"} {
		_, err := machines.List(t.Context(), &lathev1.ListMachinesRequest{Ref: &lathev1.Selector{Site: site}})
		workertest.Refused(t, err, fault.AccessDenied)
		assert.Equal(t, fmt.Sprintf(`client "some-sites" may not read at site %q without naming a tenant`, site), status.Convert(err).Message())
	}
}

func TestTheListOfSitesHasOnlyThoseThatTheClientMayUse(t *testing.T) {
	s := newThreeSites(t)
	list := func(client string) *lathev1.ListSitesResponse {
		answer, err := lathev1.NewSiteServiceClient(s.as(client)).List(t.Context(), &lathev1.ListSitesRequest{})
		require.NoError(t, err)
		return answer
	}
	s.write("lathe.yaml", "sites: {blue: {}}")
	wait.For(t, "the config's refusal", func() string { return wait.Unless(list("admin:x").GetConfigError() != "", "none") })
	for client, want := range map[string][]string{
		"admin:x": {"blue", "lab", "red"}, "any-site": {"lab", "red"}, "some-sites": {"lab"}, "two-entries": {"lab"},
	} {
		answer := list(client)
		var names []string
		for _, site := range answer.GetSites() {
			names = append(names, site.GetName())
		}
		assert.Equal(t, want, names, client)
		assert.Equal(t, client == "admin:x", answer.GetConfigError() != "", "%s is told %q", client, answer.GetConfigError())
	}
}

func TestASiteOfAnotherPoolIsDescribedOnlyToItsTenants(t *testing.T) {
	w := newWorker(t, "    tenants: [a]\n")
	pool, err := Start(Options{Config: filepath.Join(w.dir, "lathe.yaml"), Listen: "127.0.0.1:0", Backends: []string{"oci"}, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer pool.Stop(t.Context())
	client, err := clients.New(pool.Addr())
	require.NoError(t, err)
	defer func() { _ = client.Close() }()
	for tenant, want := range map[string]string{"": "is on vsphere", "a": "is on vsphere", "b": `there is no site "lab"`} {
		_, err := client.Machines.List(t.Context(), &lathev1.ListMachinesRequest{Ref: &lathev1.Selector{Site: "lab", Tenant: tenant}})
		workertest.Refused(t, err, fault.SiteUnknown)
		assert.ErrorContains(t, err, want)
	}
}

package oci

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
)

// documentedPolicy returns the statements in the manual's table of policies, from the rows whose purpose starts with
// one of purposes.
func documentedPolicy(t *testing.T, purposes ...string) (statements []string) {
	page, err := os.ReadFile("../../../../docs/oci.md")
	require.NoError(t, err)
	_, table, found := strings.Cut(string(page), "| in the compartment, allow | for |\n")
	require.True(t, found, "the page has no table of policies")
	table, _, _ = strings.Cut(table, "\n\n")
	for _, purpose := range purposes {
		row := regexp.MustCompile(`(?m)^\| (.*) \| ` + regexp.QuoteMeta(purpose)).FindStringSubmatch(table)
		require.NotNil(t, row, "the table has no row for %s", purpose)
		for _, quoted := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(row[1], -1) {
			statements = append(statements, quoted[1])
		}
	}
	return statements
}

func TestTheDocumentedPoliciesAreEnough(t *testing.T) {
	t.Parallel()
	machine := func(spec string) func(*lab) {
		return func(l *lab) {
			l.run("a", spec)
			l.DeleteUntilGone("a")
		}
	}
	member := func(kind string) func(*lab) {
		return func(l *lab) { machine(spec("loadBalancer: {id: " + l.sim.AddBalancer(kind) + "}"))(l) }
	}
	cluster := func(spec string) func(*lab) {
		return func(l *lab) {
			l.EnsureUntilReady(spec)
			require.NoError(l.t, l.join("a", "role: ControlPlane\n"+bareSpec, spec))
			l.finish("a")
			l.DeleteUntilGone("a")
			l.DeleteClusterUntil("")
		}
	}
	for name, c := range map[string]struct {
		// Every case has the row for machines too.
		rows []string
		use  func(*lab)
	}{
		"machine": {nil, machine(spec(""))},
		"power and console": {nil, func(l *lab) {
			l.runA("")
			l.power(powerRequest(reboot, "r"))
			_, err := l.console(l.t.Context(), 0)
			require.NoError(l.t, err)
		}},
		"volumes":     {[]string{"`volumes`"}, machine(spec("volumes: [{sizeGB: 50, autotuneDetached: true}], bootVolume: {preserve: true}"))},
		"tags":        {[]string{"`definedTags`"}, machine(spec("definedTags: {a.b: c}"))},
		"reservation": {[]string{"`capacityReservationId`"}, machine(spec("capacityReservationId: a"))},
		"HPC":         {[]string{"`computeClusterId`"}, machine(spec("computeClusterId: a"))},
		"host":        {[]string{"`dedicatedVmHostId`"}, machine(spec("dedicatedVmHostId: a"))},
		"network LB":  {[]string{"joining a network load balancer"}, member(sim.Network)},
		"classic LB":  {[]string{"joining a classic load balancer"}, member(sim.Classic)},
		"own network": {[]string{"any cluster"}, cluster("{endpoint: {host: a.example}, oci: {subnets: {controlPlane: {subnet: nodes}}}}")},
		"cluster":     {[]string{"any cluster", "a cluster's VCN", "a cluster's network load balancer"}, cluster("{}")},
		"classic cluster": {
			[]string{"any cluster", "a cluster's classic load balancer"},
			cluster("oci: {loadBalancer: {type: Classic}, subnets: {endpoint: {subnet: nodes}, controlPlane: {subnet: nodes}}}"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := startCloud(t, sim.Options{Policy: documentedPolicy(t, append(c.rows, "machines")...)}).another()
			t.Cleanup(func() { assert.Empty(t, l.sim.Forbidden()) })
			c.use(l)
		})
	}
}

func TestUseIsTooWeakToJoinANetworkLoadBalancer(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{Policy: append(documentedPolicy(t, "machines"), "use network-load-balancers")}).another()
	require.NoError(t, l.create("a", spec("loadBalancer: {id: "+l.sim.AddBalancer(sim.Network)+"}")))
	l.awaitJoinFailure("a", "NotAuthorizedOrNotFound")
	assert.Contains(t, l.sim.Forbidden(), "CreateBackend needs manage network-load-balancers")
}

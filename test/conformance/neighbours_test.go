package conformance

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var neighbourCases = []testCase{
	{"9_isolation/a_tenant_learns_no_names_of_another", simulator, noNamesOfAnother},
	{"9_isolation/a_tenant_cannot_fill_the_queue_for_another", simulator, sharedQueue},
}

// noNamesOfAnother calls as the controller does: with the right to act for every tenant, and naming one.
func noNamesOfAnother(e *env) {
	c := e.usualConfig()
	private := siteOn(e.platform)
	private.Tenants = []string{"dev-hidden"}
	c.Sites["site-hidden"] = private
	e.restartWith(c)
	theirs := e.ref("a")
	theirs.Tenant, theirs.Owner = "dev-hidden", "owner-hidden"
	e.run(theirs)

	namesake := changed(theirs, func(r *lathev1.Ref) { r.Tenant, r.Owner = "team-a", "mine" })
	for reason, ref := range map[string]*lathev1.Ref{
		"NOT_OWNED":    namesake,
		"SITE_UNKNOWN": changed(namesake, func(r *lathev1.Ref) { r.Site = "mistyped" }),
	} {
		for call, err := range e.everyChange(ref, "") {
			assert.Equal(e, reason, detailsOf(err).reason, call)
			assert.NotContains(e, fmt.Sprint(err), "hidden", call)
		}
	}
	mine := &lathev1.Selector{Site: e.site, Tenant: "team-a"}
	e.awaitList(mine)
	assert.Empty(e, e.watch(mine).snapshot)
	metrics := e.metrics()
	require.Contains(e, metrics, "lathe_site_errors_total")
	for _, name := range []string{theirs.GetTenant(), theirs.GetOwner(), theirs.GetName()} {
		assert.NotContains(e, metrics, name)
	}

	cluster := changed(theirs, func(r *lathev1.Ref) { r.Name = e.owner })
	defer e.until("the cluster to be gone", func() string {
		e.delete(theirs)
		answer, err := e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: cluster})
		return wait.Unless(answer.GetGone(), err)
	})
	e.until("the cluster to be ready", func() string {
		answer, err := e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: cluster, Spec: e.fixture.Cluster})
		require.NoError(e, err)
		return wait.Unless(answer.GetRetryAfter() == nil, answer)
	})
	namesake.Name = cluster.GetName()
	answer, err := e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: namesake, Spec: e.fixture.Cluster})
	assert.NotContains(e, fmt.Sprint(answer, err), "hidden")
}

func sharedQueue(e *env) {
	release := e.blockCreates()
	create := func(tenant, name string) <-chan error {
		ref := e.ref(name)
		ref.Tenant = tenant
		return e.createInBackground(e.request(ref))
	}
	awaitWaiting := func(calls int, last <-chan error) {
		line := fmt.Sprintf("lathe_queue_depth{queue=\"create\",site=%q} %d\n", e.site, calls)
		e.until(line, func() string {
			require.Empty(e, last, "the call was to wait")
			return wait.Unless(strings.Contains(e.metrics(), line), "another number")
		})
	}
	first := create("team-a", "a")
	awaitWaiting(1, first)
	refusal := <-create("team-a", "b")
	e.refused(refusal, "QUEUE_FULL")
	assert.ErrorContains(e, refusal, `tenant "team-a" has used up its share`)

	other := create("dev-1", "c")
	awaitWaiting(2, other)
	release()
	require.NoError(e, <-first)
	require.NoError(e, <-other)
}

func (e *env) metrics() string {
	request, err := http.NewRequestWithContext(e.ctx, http.MethodGet, "http://"+e.api.metricsAddr+"/metrics", nil)
	require.NoError(e, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(e, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	require.NoError(e, err)
	return string(text)
}

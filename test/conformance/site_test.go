package conformance

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var siteCases = []testCase{
	{"sites/rename", simulator, siteRename},
	{"sites/tenants", simulator, tenants},
	{"sites/scopes", simulator, scopes},
	{"sites/inline", simulator, inlineSite},
}

func siteRename(e *env) {
	ref := e.ref("a")
	before := e.run(ref)
	e.writeConfig(config{Sites: map[string]site{"renamed": siteOn(e.platform)}})
	e.awaitSite("renamed", healthy)
	e.allRefused(e.everyCall(ref, before.GetHandle()), "SITE_UNKNOWN")

	renamed := changed(ref, func(r *lathev1.Ref) { r.Site = "renamed" })
	after, err := e.get(renamed, before.GetHandle())
	require.NoError(e, err)
	assert.Equal(e, "renamed", after.GetMachine().GetRef().GetSite())
	assert.Equal(e, before.GetMachine().GetProviderId(), after.GetMachine().GetProviderId())
	e.create(e.request(renamed))
	e.only(ref)
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: renamed, Handle: before.GetHandle()})
	assert.Empty(e, e.platform.Instances(ref.GetName()))
}

func tenants(e *env) {
	a, dev := e.ref("a"), e.ref("dev")
	a.Tenant, dev.Tenant = "team-a", "dev-1"
	e.create(e.request(dev))
	assert.Equal(e, "team-a", e.run(a).GetMachine().GetRef().GetTenant())
	as := func(tenant string) *lathev1.Ref { return changed(a, func(r *lathev1.Ref) { r.Tenant = tenant }) }

	e.allRefused(e.everyCall(as("team-b"), ""), "TENANT_NOT_ALLOWED")
	_, err := e.api.List(e.ctx, &lathev1.ListMachinesRequest{Ref: &lathev1.Selector{Site: e.site, Tenant: "team-b"}})
	e.refused(err, "TENANT_NOT_ALLOWED")

	e.allRefused(e.everyChange(as("dev-1"), ""), "NOT_OWNED")
	e.allRefused(e.everyChange(as(""), ""), "NOT_OWNED")
	e.await(as(""), running)

	e.awaitList(e.mine(), a, dev)
	e.awaitList(&lathev1.Selector{Site: e.site, Tenant: "dev-1"}, dev)
}

func scopes(e *env) {
	home := e.ref("a")
	unlisted := changed(home, func(r *lathev1.Ref) { r.Scope = "unlisted" })
	first := e.run(home).GetMachine()
	if !e.can.GetScopes() {
		assert.Empty(e, first.GetRef().GetScope())
		_, err := e.api.Create(e.ctx, e.request(unlisted))
		e.refused(err, "INVALID_REQUEST", "ref.scope")
		return
	}
	e.allRefused(e.everyCall(unlisted, ""), "SCOPE_NOT_ALLOWED")
	require.NotEmpty(e, first.GetRef().GetScope(), "reports have the resolved scope")
	e.create(e.request(first.GetRef()))
	e.only(home)

	away := e.ref("a")
	away.Scope = e.fixture.OtherScope
	e.requireAbsent(away)
	assert.Equal(e, away.GetScope(), e.run(away).GetMachine().GetRef().GetScope())
	e.delete(home)
	e.awaitList(e.mine())
	e.awaitList(&lathev1.Selector{Site: e.site, Scope: away.GetScope()}, away)
	e.await(away, running)
}

func inlineSite(e *env) {
	ref := e.ref("a")
	request := e.request(changed(ref, func(r *lathev1.Ref) { r.Site = "" }))
	request.InlineSite = e.fixture.Site
	_, err := e.api.Create(e.ctx, request)
	e.refused(err, "INLINE_SITE_NOT_ALLOWED")

	c := e.usualConfig()
	c.InlineSites = &inlineSites{Hosts: []string{"127.0.0.1"}, Limits: c.Sites[e.site].Limits}
	e.restartWith(c)
	handle := e.create(request).GetHandle()

	// It is the same machine by whichever way the site is given.
	_, err = e.get(ref, handle)
	require.NoError(e, err)
	e.await(ref, running)
}

package config

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

func TestWhoseAScopeIs(t *testing.T) {
	for _, c := range []struct {
		tenants, scopes Patterns
		tenantNamespace bool
		tenant, scope   string
		usable          bool
	}{
		{Patterns{"team-*"}, Patterns{"team-*"}, false, "team-a", "team-a", true},
		{Patterns{"team-*"}, Patterns{"team-*"}, false, "team-a", "team-b", false},
		{Patterns{"team-*"}, Patterns{"team-*"}, false, "team-a", "team-default", true},
		{Patterns{"team-*"}, Patterns{"team-images"}, true, "team-a", "team-images", true},
		{Patterns{"a", "b"}, Patterns{"b"}, true, "a", "b", false},
		{Patterns{"*"}, Patterns{"*"}, false, "a", "b", true},
		{Patterns{"*"}, Patterns{"*"}, true, "a", "b", false},
		{Patterns{"*"}, Patterns{"{tenant}-dev"}, true, "a", "a-dev", true},
		{Patterns{"*"}, Patterns{"{tenant}-dev"}, false, "a", "b-dev", false},
		{Patterns{"*"}, Patterns{"{tenant}-dev"}, false, "", "b-dev", true},
		{Patterns{"a", "b"}, Patterns{"{tenant}-dev", "*"}, false, "a", "b-dev", false},
		{Patterns{"team-*"}, Patterns{"vms-{tenant}", "vms-*"}, false, "team-a", "vms-team-b", false},
		{Patterns{"team-*"}, Patterns{"vms-{tenant}", "vms-*"}, false, "team-a", "vms-images", true},
		{Patterns{"a", "a-b"}, Patterns{"{tenant}-*"}, false, "a", "a-b-1", false},
		{Patterns{"a", "a-b"}, Patterns{"{tenant}-*"}, false, "a-b", "a-b-1", true},
	} {
		bounds := Bounds{tenants: c.tenants, scopes: c.scopes, target: backend.Target{Scope: "team-default", TenantScope: c.tenantNamespace}}
		owners := bounds.For(c.tenant).Scopes
		anothers := owners != nil && owners.IsAnotherTenants(c.scope, nil)
		assert.Equal(t, c.usable, c.scopes.For(c.tenant).Allow(c.scope) && !anothers, "%+v", c)
	}
}

func TestANamespaceThatIsSharedInFullIsEveryones(t *testing.T) {
	owners := Bounds{tenants: Patterns{"default", "team-a"}}.For("team-a").Scopes
	assert.False(t, owners.IsAnotherTenants("default", []string{"default"}))
	assert.True(t, owners.IsAnotherTenants("default", []string{"def*"}))
}

func TestIsolationAndScopesAreChecked(t *testing.T) {
	const site = "sites: {lab: {vsphere: {url: a, username: u, password: p}, "
	for keys, problem := range map[string]string{
		"isolation: strict":     "isolation",
		"scopes: ['{team}']":    "scopes",
		"allow: {secrets: [s]}": "a vsphere spec names none",
	} {
		_, err := loadText([]byte(site + keys + "}}"))
		assert.ErrorContains(t, err, problem)
	}
}

func TestNamedScopes(t *testing.T) {
	bounds := Bounds{
		tenants: Patterns{"a", "b", "dev-*"}, scopes: Patterns{"vms", "images", "{tenant}-test"},
		target: backend.Target{Scope: "vms", TenantScope: true},
	}
	scopes, more := bounds.NamedScopes(func(string) bool { return true })
	assert.Equal(t, []string{"a", "a-test", "b", "b-test", "images"}, scopes)
	assert.True(t, more)

	scopes, more = bounds.NamedScopes(func(tenant string) bool { return tenant == "a" })
	assert.Equal(t, []string{"a", "a-test", "images"}, scopes)
	assert.False(t, more)
}

package config

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Bounds are the allow-lists and quotas that keep the tenants of a shared site apart. They do not apply to a call
// without a tenant.
type Bounds struct {
	Quotas Quotas

	strict bool
	// allow has each allow-list by its key. It is nil if the site has neither `allow` nor `isolation: Strict`.
	allow map[string]Patterns
	// listOf has the key of the allow-list of each field that has one, by the field's full name.
	listOf map[protoreflect.FullName]string
	// checkOptionalLists is the driver's, and may be nil.
	checkOptionalLists func(backend.Bounds, proto.Message) fault.Fields

	tenants, scopes Patterns
	target          backend.Target
}

func boundsOf(site *configpb.Site, driver backend.Driver, target backend.Target) (b Bounds, bad fault.Fields) {
	quotas, bad := quotasOf(site)
	b = Bounds{
		Quotas: quotas, strict: site.GetIsolation() == "Strict",
		tenants: site.GetTenants(), scopes: site.GetScopes(), target: target,
	}
	if site.GetAllow() == nil && !b.strict {
		return b, bad
	}
	b.checkOptionalLists = driver.CheckOptionalLists
	b.allow = map[string]Patterns{}
	b.listOf = map[protoreflect.FullName]string{}
	allow := site.GetAllow().ProtoReflect()
	for i := range allow.Descriptor().Fields().Len() {
		key := allow.Descriptor().Fields().Get(i)
		given := allow.Get(key).List()
		for i := range given.Len() {
			b.allow[key.JSONName()] = append(b.allow[key.JSONName()], given.Get(i).String())
		}
		covered, supported := driver.Named[string(key.Name())]
		if !supported && given.Len() > 0 {
			bad.Add("allow."+string(key.Name()), "a %s spec names none", driver.Name)
		}
		for _, field := range covered {
			b.listOf[protoreflect.FullName("lathe.v1."+field)] = key.JSONName()
		}
	}
	return b, bad
}

// For returns one tenant's bounds, for the checks that a backend makes itself.
func (b Bounds) For(tenant string) backend.Bounds {
	if tenant == "" {
		return backend.Bounds{}
	}
	bounds := backend.Bounds{Strict: b.strict, Configured: len(b.tenants) > 0, Shared: b.isShared(), Scopes: scopeOwners{tenant: tenant, Bounds: b}}
	if b.allow != nil {
		bounds.Allow = map[string]backend.AllowList{}
	}
	for key, patterns := range b.allow {
		bounds.Allow[key] = patterns.For(tenant)
	}
	return bounds
}

// Check names each field in Driver.Named that the tenant may not use. prefix is the spec's path, with a final dot.
func (b Bounds) Check(tenant string, spec proto.Message, prefix string) fault.Fields {
	if tenant == "" || b.allow == nil {
		return nil
	}
	return b.check(b.For(tenant), spec, prefix)
}

func (b Bounds) check(bounds backend.Bounds, spec proto.Message, prefix string) (bad fault.Fields) {
	check := func(field protoreflect.FieldDescriptor, value protoreflect.Value, path string) {
		list, covered := b.listOf[field.FullName()]
		switch {
		case field.Message() != nil:
			bad = append(bad, b.check(bounds, value.Message().Interface(), path+".")...)
		case covered:
			bad = append(bad, bounds.Check(list, value.String(), path)...)
		}
	}
	for field, value := range spec.ProtoReflect().Range {
		switch path := prefix + string(field.Name()); {
		case field.IsList():
			for i := range value.List().Len() {
				check(field, value.List().Get(i), fmt.Sprintf("%s[%d]", path, i))
			}
		case !field.IsMap():
			check(field, value, path)
		}
	}
	if b.checkOptionalLists != nil {
		bad = append(bad, b.checkOptionalLists(bounds, spec).Under(strings.TrimSuffix(prefix, "."))...)
	}
	slices.SortFunc(bad, func(a, b fault.Field) int { return strings.Compare(a.Path, b.Path) })
	return bad
}

// SharedWithoutStrict reports whether the site admits several tenants and lacks `isolation: Strict`.
func (b Bounds) SharedWithoutStrict() bool { return b.isShared() && !b.strict }

func (b Bounds) isShared() bool {
	return slices.ContainsFunc(b.tenants, func(tenant string) bool { return tenant != b.tenants[0] || strings.Contains(tenant, "*") })
}

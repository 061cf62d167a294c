package config

import (
	"cmp"
	"fmt"
	"maps"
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
	// lists has the allow-list of each field that has one, by the field's full name.
	lists  map[protoreflect.FullName]allowList
	quotas map[string]int32
}

type allowList struct {
	key      string
	patterns Patterns
}

func boundsOf(site *configpb.Site, driver backend.Driver) (b Bounds, bad fault.Fields) {
	b.quotas = site.GetQuotas()
	if site.GetAllow() == nil {
		return b, nil
	}
	if len(driver.Named) == 0 {
		bad.Add("allow", "a %s site has no allow-lists", driver.Name)
	}
	b.lists = map[protoreflect.FullName]allowList{}
	allow := site.GetAllow().ProtoReflect()
	for i := range allow.Descriptor().Fields().Len() {
		key := allow.Descriptor().Fields().Get(i)
		given := allow.Get(key).List()
		list := allowList{key: key.JSONName()}
		for i := range given.Len() {
			list.patterns = append(list.patterns, given.Get(i).String())
		}
		covered := driver.Named[string(key.Name())]
		if len(covered) == 0 && given.Len() > 0 && len(driver.Named) > 0 {
			bad.Add("allow."+string(key.Name()), "a %s spec names none", driver.Name)
		}
		for _, field := range covered {
			b.lists[protoreflect.FullName("lathe.v1."+field)] = list
		}
	}
	return b, bad
}

// Check names each field of a spec that the tenant may not use. prefix is the spec's path, with a final dot.
func (b Bounds) Check(tenant string, spec proto.Message, prefix string) (bad fault.Fields) {
	if tenant == "" || b.lists == nil {
		return nil
	}
	check := func(field protoreflect.FieldDescriptor, value protoreflect.Value, path string) {
		list, covered := b.lists[field.FullName()]
		switch {
		case field.Message() != nil:
			bad = append(bad, b.Check(tenant, value.Message().Interface(), path+".")...)
		case covered && !slices.ContainsFunc(list.patterns, func(pattern string) bool {
			return matches(strings.ReplaceAll(pattern, "{tenant}", tenant), value.String())
		}):
			bad.Add(path, "the site does not list %q under allow.%s", value.String(), list.key)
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
	slices.SortFunc(bad, func(a, b fault.Field) int { return strings.Compare(a.Path, b.Path) })
	return bad
}

// Quota returns the most machines that a tenant may have, if there is a limit.
func (b Bounds) Quota(tenant string) (limit int, limited bool) {
	if own, found := b.quotas[tenant]; found || tenant == "" {
		return int(own), found
	}
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) }
	for _, pattern := range slices.SortedFunc(maps.Keys(b.quotas), longestFirst) {
		if matches(pattern, tenant) {
			return int(b.quotas[pattern]), true
		}
	}
	return 0, false
}

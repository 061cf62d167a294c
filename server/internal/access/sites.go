package access

import (
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
)

// MayUse reports whether a site with the given tenants would admit any call that the caller may make.
func (c *Caller) MayUse(site string, tenants config.Patterns) bool {
	return c == nil || slices.ContainsFunc(c.rules, func(rule *configpb.Client) bool {
		own := config.Patterns(rule.GetTenants())
		// Every site admits a call that names no tenant.
		admitted := own.Allow("") || overlap(own, tenants)
		return admitted && config.Patterns(rule.GetSites()).Allow(site)
	})
}

// MayActFor reports whether the caller may use a site for some tenant that a name or pattern matches.
func (c *Caller) MayActFor(site, tenant string) bool {
	return c == nil || slices.ContainsFunc(c.rules, func(rule *configpb.Client) bool {
		return config.Patterns(rule.GetSites()).Allow(site) && overlap(rule.GetTenants(), config.Patterns{tenant})
	})
}

// MaySeeEverySite reports whether one rule lets the caller read every configured site, for every tenant.
func (c *Caller) MaySeeEverySite() bool {
	// No site's name has an asterisk, so only a pattern that matches every name matches this one.
	return c.MaySee("*", "")
}

// overlap reports whether some name is allowed by both lists.
func overlap(a, b config.Patterns) bool {
	return slices.ContainsFunc(a, func(one string) bool {
		return slices.ContainsFunc(b, func(other string) bool { return patternsOverlap(one, other) })
	})
}

func patternsOverlap(a, b string) bool {
	if !strings.Contains(a, "*") {
		return config.Patterns{b}.Allow(a)
	}
	if !strings.Contains(b, "*") {
		return config.Patterns{a}.Allow(b)
	}
	// Each pattern's asterisks can match the middle of the other, so only the two ends have to agree.
	startA, endA := ends(a)
	startB, endB := ends(b)
	startsAgree := strings.HasPrefix(startA, startB) || strings.HasPrefix(startB, startA)
	endsAgree := strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA)
	return startsAgree && endsAgree
}

// ends returns the text before a pattern's first asterisk, and the text after its last.
func ends(pattern string) (start, end string) {
	return pattern[:strings.Index(pattern, "*")], pattern[strings.LastIndex(pattern, "*")+1:]
}

package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// usageReport is the output of `lathe site usage` as JSON or YAML.
type usageReport struct {
	Usage []*tenantUsage `json:"usage"`
	// Incomplete names the sites that could not be read in full.
	Incomplete []string `json:"incomplete,omitempty"`
}

// tenantUsage is what one tenant has in one scope of a site, which is what a quota counts.
type tenantUsage struct {
	Site      string `json:"site"`
	Scope     string `json:"scope,omitempty"`
	Tenant    string `json:"tenant,omitempty"`
	Machines  amount `json:"machines"`
	CPUs      amount `json:"cpus"`
	MemoryMiB amount `json:"memoryMiB"`
	// Unsized counts the machines whose size is not known, and so is missing from the sums.
	Unsized int `json:"unsized,omitempty"`
}

// amount is the use of one resource. Quota is nil if there is no limit.
type amount struct {
	Used  int64  `json:"used"`
	Quota *int64 `json:"quota,omitempty"`
}

func (a *app) usageCommand() *cobra.Command {
	var (
		filter  lathev1.Ref
		timeout time.Duration
	)
	command := &cobra.Command{
		Use:               "usage",
		Short:             "Show each tenant's machines, CPUs and memory, against its quota",
		Example:           "  lathe site usage\n  lathe site usage --site lab --tenant team-a -o json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runWithWorker(func(ctx context.Context, _ []string) error {
			if filter.GetScope() != "" && filter.GetSite() == "" {
				return invalid("--scope needs --site")
			}
			answers, err := a.readFleet(ctx, &filter, timeout)
			if err != nil {
				return err
			}
			report := usageReport{Usage: []*tenantUsage{}}
			for _, answer := range answers {
				report.Usage = append(report.Usage, sumUsage(answer, filter.GetTenant())...)
				if answer.err != nil {
					report.Incomplete = append(report.Incomplete, answer.site.GetName())
				}
			}
			printErr := showValue(a, usageRows(report.Usage), report)
			return errors.Join(printErr, answers.err())
		}),
	}
	flags := command.Flags()
	flags.StringVar(&filter.Site, "site", "", "only the site of this `name` (default: all)")
	flags.StringVar(&filter.Scope, "scope", "", "with --site: only this `namespace` or compartment")
	flags.StringVar(&filter.Tenant, "tenant", "", "only the tenant of this Kubernetes `namespace`")
	flags.DurationVar(&timeout, "timeout", siteTimeout, "the longest that a site may take to answer")
	_ = command.RegisterFlagCompletionFunc("site", a.completeSites)
	return command
}

// sumUsage adds up a site's machines by scope and tenant. onlyTenant is the value of --tenant.
func sumUsage(answer siteMachines, onlyTenant string) []*tenantUsage {
	type key struct{ scope, tenant string }
	sums := map[key]*tenantUsage{}
	hasMachines := map[string]bool{}
	for _, m := range answer.machines {
		k := key{scope: m.GetRef().GetScope(), tenant: m.GetRef().GetTenant()}
		if sums[k] == nil {
			sums[k] = newTenantUsage(answer.site, k.scope, k.tenant)
		}
		sums[k].add(m)
		hasMachines[k.tenant] = true
	}
	// A tenant that a quota names is shown even without machines, unless they may be in a scope that was not read.
	for _, quota := range answer.site.GetQuotas() {
		tenant := cmp.Or(onlyTenant, quota.GetTenant())
		isNamed := !strings.Contains(tenant, "*") && matchesTenant(quota.GetTenant(), tenant)
		if isNamed && !hasMachines[tenant] && answer.err == nil {
			sums[key{tenant: tenant}] = newTenantUsage(answer.site, "", tenant)
		}
	}
	return slices.SortedFunc(maps.Values(sums), func(x, y *tenantUsage) int {
		return cmp.Or(cmp.Compare(x.Tenant, y.Tenant), cmp.Compare(x.Scope, y.Scope))
	})
}

// newTenantUsage returns a sum of nothing, with the tenant's quotas. An administrator's machines have no tenant and no quota.
func newTenantUsage(site *lathev1.Site, scope, tenant string) *tenantUsage {
	u := &tenantUsage{Site: site.GetName(), Scope: scope, Tenant: tenant}
	for _, quota := range site.GetQuotas() {
		if tenant != "" && matchesTenant(quota.GetTenant(), tenant) {
			u.Machines.Quota = cmp.Or(u.Machines.Quota, quota.Machines)
			u.CPUs.Quota = cmp.Or(u.CPUs.Quota, quota.Cpus)
			u.MemoryMiB.Quota = cmp.Or(u.MemoryMiB.Quota, quota.MemoryMib)
		}
	}
	return u
}

// matchesTenant reports whether a tenant fits a quota's pattern, in which * matches any text.
func matchesTenant(pattern, tenant string) bool {
	matches, err := regexp.MatchString("^"+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")+"$", tenant)
	return err == nil && matches
}

func (u *tenantUsage) add(m *lathev1.Machine) {
	u.Machines.Used++
	u.CPUs.Used += int64(m.GetSize().GetCpus())
	u.MemoryMiB.Used += int64(m.GetSize().GetMemoryMib())
	if m.GetSize() == nil {
		u.Unsized++
	}
}

func usageRows(usage []*tenantUsage) [][]string {
	count := func(n int64) string { return strconv.FormatInt(n, 10) }
	rows := [][]string{{"SITE", "TENANT", "MACHINES", "CPUS", "MEMORY", "SCOPE", "NOTE"}}
	for _, u := range usage {
		rows = append(rows, []string{
			u.Site, u.Tenant, u.Machines.format(count), u.CPUs.format(count), u.MemoryMiB.format(formatMiB), u.Scope, u.note(),
		})
	}
	return rows
}

func (u *tenantUsage) note() string {
	var full, unsized string
	if u.Machines.isFull() || u.CPUs.isFull() || u.MemoryMiB.isFull() {
		full = "a quota is used up"
	}
	if u.Unsized > 0 {
		unsized = fmt.Sprintf("%d of unknown size", u.Unsized)
	}
	return joinNonEmpty("; ", full, unsized)
}

func (a amount) isFull() bool { return a.Quota != nil && a.Used >= *a.Quota }

// format returns "used/quota", or only what is used if there is no limit.
func (a amount) format(number func(int64) string) string {
	if a.Quota == nil {
		return number(a.Used)
	}
	return number(a.Used) + "/" + number(*a.Quota)
}

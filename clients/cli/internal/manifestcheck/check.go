// Package manifestcheck finds the mistakes in the Lathe objects of a file of Kubernetes objects. It reads Cluster API's
// objects only to learn how many machines each template gives, and in which cluster.
package manifestcheck

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// maxParts is the most Lathe objects in a file, and the most clusters and groups of machines that they may give.
const maxParts = 1000

// The checks that need no site. A worker names the others.
const (
	schemaCheck     = "schema"
	referencesCheck = "references"
	classCheck      = "class"
	planCheck       = "plan"
	poolsCheck      = "pools"
)

// Options has the user's flags, and the means to ask a worker and the management cluster.
type Options struct {
	// Site and Scope are for the machines whose site is not in the file.
	Site, Scope string
	// Tenant overrides the objects' namespaces.
	Tenant string
	// Existing says that the clusters and machines have been built already.
	Existing bool

	Validate func(context.Context, *lathev1.ValidateRequest) (*lathev1.ValidateResponse, error)
	// DefaultSite returns the site to use for a backend, or "" if there is no obvious one.
	DefaultSite func(ctx context.Context, backend string) (string, error)
	// Connect is called at most once, and only for a site's Secret or an IPAM pool that is not in the file.
	Connect func() (*Management, error)
}

// Management is the management cluster.
type Management struct {
	client.Client
	// Namespace is the namespace of an object that has none.
	Namespace string
}

// Report is the result of Check.
type Report struct {
	// Checks has the names of the checks that ran, in order.
	Checks []string
	// Findings has the errors first. Each field starts with its object, as in "LatheCluster a: spec.site".
	Findings []*lathev1.Finding
	Sizes    []Size
	// Unasked has the sites that gave an error in place of findings.
	Unasked []SiteError
	// Checked counts Lathe's objects, and PassedOver the others.
	Checked, PassedOver int
	// Plans has the name in findings of each LatheClusterPlan.
	Plans []string
	// UsedDefaultSite is true if Options.Site and Options.Scope applied to any machine.
	UsedDefaultSite bool
}

// Size is the size of each machine of one spec.
type Size struct {
	Name string
	*lathev1.Capacity
}

// SiteError is why the site in a field could not be asked.
type SiteError struct {
	Field string
	Err   error
}

// IsValid reports whether every site answered, and no finding is an error.
func (r *Report) IsValid() bool {
	isError := func(f *lathev1.Finding) bool { return f.GetSeverity() == lathev1.Severity_SEVERITY_ERROR }
	return len(r.Unasked) == 0 && !slices.ContainsFunc(r.Findings, isError)
}

// checker holds the state of one Check.
type checker struct {
	Options
	report Report
	// reported has each finding so far, since two groups of machines from one template have the same mistakes.
	reported map[[2]string]bool

	objects []*object
	byKey   map[key]*object

	clusters []*cluster
	// byName has the clusters by the key of their Cluster.
	byName map[key]*cluster
	groups []*group
	plans  []*planned
	// patchedBytes is how much text the ClusterClasses' patches have made.
	patchedBytes int

	management    *Management
	managementErr error
	// failedSites has the sites in Report.Unasked, which are not asked again.
	failedSites map[string]bool
}

// Check checks a file's objects. It returns an error only for a file that is over a limit.
func Check(ctx context.Context, objects []*manifest.Object, options Options) (*Report, error) {
	c := &checker{
		Options:     options,
		reported:    map[[2]string]bool{},
		byKey:       map[key]*object{},
		byName:      map[key]*cluster{},
		failedSites: map[string]bool{},
	}
	if err := c.index(objects); err != nil {
		return nil, err
	}
	if err := c.assemble(); err != nil {
		return nil, err
	}
	c.checkAddresses()
	c.checkPools(ctx)
	c.checkIgnition()
	c.askSites(ctx)
	slices.SortStableFunc(c.report.Findings, func(a, b *lathev1.Finding) int { return cmp.Compare(a.GetSeverity(), b.GetSeverity()) })
	return &c.report, nil
}

func (c *checker) connect() (*Management, error) {
	if c.management == nil && c.managementErr == nil {
		c.management, c.managementErr = c.Connect()
	}
	return c.management, c.managementErr
}

func (c *checker) ran(check string) {
	if !slices.Contains(c.report.Checks, check) {
		c.report.Checks = append(c.report.Checks, check)
	}
}

func (c *checker) add(finding *lathev1.Finding) {
	c.ran(finding.GetCheck())
	id := [2]string{finding.GetField(), finding.GetMessage()}
	if !c.reported[id] {
		c.reported[id] = true
		c.report.Findings = append(c.report.Findings, finding)
	}
}

func (c *checker) fail(check, field, advice, format string, args ...any) {
	c.add(&lathev1.Finding{
		Severity: lathev1.Severity_SEVERITY_ERROR, Check: check, Field: field, Message: fmt.Sprintf(format, args...), Advice: advice,
	})
}

func (c *checker) warn(check, field, advice, format string, args ...any) {
	c.add(&lathev1.Finding{
		Severity: lathev1.Severity_SEVERITY_WARNING, Check: check, Field: field, Message: fmt.Sprintf(format, args...), Advice: advice,
	})
}

package commands

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/starter"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// maxInitTries is how many plans `plan init` asks the site about before it prints the last.
const maxInitTries = 12

// planName is the CRD's rule for a plan's name, which only an API server can evaluate.
var planName = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,28}[a-z0-9])?$`)

// initFlags holds the flags of `plan init`. Of specFlags, it has image, size and network.
type initFlags struct {
	inputFlags
	spec              specFlags
	version, endpoint string
}

func (a *app) planInitCommand() *cobra.Command {
	f := &initFlags{}
	command := &cobra.Command{
		Use:   "init [NAME]",
		Short: "Print a commented plan for a site, from its inventory",
		Long: "Print a LatheClusterPlan that the site accepts, with the site's own names and the other choices as comments.\n" +
			"What neither the site nor a flag can tell is marked CHECK. NAME is the cluster's, by default my-cluster.",
		Example:           "  lathe plan init prod --site lab --endpoint 10.0.0.50 >plan.yaml",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runWithWorker(func(ctx context.Context, args []string) error {
			name := "my-cluster"
			if len(args) > 0 {
				name = args[0]
			}
			return a.initPlan(ctx, f, name)
		}),
	}
	flags := command.Flags()
	flags.StringVar(&f.ref.Site, "site", "", "the site's `name` (default: LATHE_SITE, else the only one)")
	flags.StringVar(&f.ref.Scope, "scope", "", "a `namespace` or compartment other than the site's own")
	flags.StringVar(&f.ref.Tenant, "tenant", "", "the plan's `namespace`; only what that may use is chosen")
	flags.StringVar(&f.version, "version", "", "the Kubernetes `version` (default: the one in the image's name)")
	flags.StringVar(&f.endpoint, "endpoint", "", "the API's `address`; on vSphere, a free one on the machines' network")
	flags.StringVar(&f.spec.image, "image", "", "the `name` of the image; on KubeVirt, also a container image (default: the newest Kubernetes)")
	flags.StringVar(&f.spec.size, "size", "", "the `name` of an OCI shape or a KubeVirt instance type")
	flags.StringVar(&f.spec.network, "network", "", "the `name` of the machines' network or subnet")
	_ = command.RegisterFlagCompletionFunc("site", a.completeSites)
	for _, kind := range []lathev1.InventoryKind{imageKind, sizeKind, networkKind} {
		_ = command.RegisterFlagCompletionFunc(kindName(kind), a.completeInventory(&f.inputFlags, kind))
	}
	return command
}

func (a *app) initPlan(ctx context.Context, f *initFlags, name string) error {
	if a.output == "json" {
		return invalid("--output: a plan with comments can only be YAML")
	}
	if !planName.MatchString(name) {
		return invalid("NAME must be a DNS label of at most 30 characters that starts with a letter")
	}
	where, err := a.selector(ctx, &f.inputFlags)
	if err != nil {
		return err
	}
	draft, err := a.draftPlan(ctx, f, where)
	if err != nil {
		return err
	}
	draft.Name = name

	mistakes, err := a.settleDraft(ctx, draft, f, where)
	if err != nil {
		return err
	}
	if err := a.dropUnusableDomains(ctx, draft, where); err != nil {
		return err
	}
	text, err := draft.YAML()
	if err != nil {
		return err
	}
	if _, err := io.WriteString(a.stdout, text); err != nil {
		return err
	}
	for _, note := range []string{draft.VersionNote, draft.ImageNote, draft.EndpointNote} {
		if note != "" {
			a.notef("check the plan: %s", note)
		}
	}
	var problems []error
	for _, mistake := range mistakes {
		problems = append(problems, errors.New(sanitize(mistake.Field+": "+mistake.Message)))
	}
	if len(problems) > 0 {
		return invalid("the plan needs an edit before it is valid:\n%v", errors.Join(problems...))
	}
	return nil
}

// settleDraft makes the choices that the site asks for, since its defaults are not in its inventory. It returns the
// errors that remain.
func (a *app) settleDraft(ctx context.Context, draft *starter.Plan, f *initFlags, where *lathev1.Selector) ([]infrav1.Finding, error) {
	for try := 1; ; try++ {
		mistakes, err := a.checkDraft(ctx, draft, where)
		if err != nil || try == maxInitTries {
			return mistakes, err
		}
		if movedOn := tryOtherChoices(draft, f, mistakes); !movedOn {
			return mistakes, nil
		}
	}
}

// dropUnusableDomains offers only the failure domains that can have the draft's machines. One may lack their datastore
// or their shape.
func (a *app) dropUnusableDomains(ctx context.Context, draft *starter.Plan, where *lathev1.Selector) error {
	var usable []string
	for _, domain := range draft.FailureDomains {
		spread := *draft
		spread.FailureDomains = []string{domain}
		spread.IsSpread = true
		spread.ComputeCluster.IsSet = false
		mistakes, err := a.checkDraft(ctx, &spread, where)
		if err != nil {
			return err
		}
		if len(mistakes) == 0 {
			usable = append(usable, domain)
		}
	}
	draft.FailureDomains = usable
	return nil
}

// checkDraft returns the errors that `lathe validate -f` would find in a draft.
func (a *app) checkDraft(ctx context.Context, draft *starter.Plan, where *lathev1.Selector) ([]infrav1.Finding, error) {
	text, err := draft.YAML()
	if err != nil {
		return nil, err
	}
	wanted, err := parsePlan("the plan", []byte(text))
	if err != nil {
		return nil, err
	}
	objects := plan.Render(wanted, nil)
	checks, err := objects.Checks(wanted, nil)
	if err != nil {
		return nil, invalid("%v", err)
	}
	findings := objects.Findings
	for _, check := range checks {
		request := check.Request(target.Target{Site: where.GetSite(), Scope: where.GetScope(), Tenant: where.GetTenant()})
		response, err := callWithRetry(ctx, a.client.Sites.Validate, request)
		if err != nil {
			return nil, err
		}
		findings = append(findings, check.Findings(response)...)
	}
	return slices.DeleteFunc(findings, func(finding infrav1.Finding) bool { return finding.Warning }), nil
}

// tryOtherChoices moves on the first choice that a mistake is about and that no flag has made. It returns false if
// there is none.
func tryOtherChoices(draft *starter.Plan, f *initFlags, mistakes []infrav1.Finding) bool {
	for _, c := range []struct {
		field    string
		choice   *starter.Choice
		fromFlag bool
	}{
		{field: ".vsphere.resourcePool", choice: &draft.ComputeCluster},
		{field: ".vsphere.datastore", choice: &draft.Storage},
		{field: ".vsphere.interfaces", choice: &draft.Network, fromFlag: f.spec.network != ""},
		{field: ".storageClassName", choice: &draft.Storage},
	} {
		isFaulted := slices.ContainsFunc(mistakes, func(mistake infrav1.Finding) bool { return strings.Contains(mistake.Field, c.field) })
		if !isFaulted || c.fromFlag {
			continue
		}
		next := slices.IndexFunc(c.choice.Listed, func(item starter.Item) bool { return item.Name == c.choice.Value })
		if c.choice.IsSet {
			next++
		}
		if next >= 0 && next < len(c.choice.Listed) {
			c.choice.Value = c.choice.Listed[next].Name
			c.choice.IsSet = true
			return true
		}
	}
	return false
}

// draftPlan makes the first choices from a site's inventory.
func (a *app) draftPlan(ctx context.Context, f *initFlags, where *lathev1.Selector) (*starter.Plan, error) {
	site, err := a.site(ctx, where.GetSite())
	if err != nil {
		return nil, err
	}
	inventory, err := a.inventory(ctx, where, anyKind)
	if err != nil {
		return nil, err
	}
	for _, gap := range inventory.GetGaps() {
		a.notef("the %s list is incomplete: %s", kindName(gap.GetKind()), gap.GetMessage())
	}
	d := &drafter{
		specBuilder: specBuilder{specFlags: f.spec, app: a, where: where},
		inventory:   inventory,
		plan: &starter.Plan{
			Namespace: where.GetTenant(), Site: site.GetName(), Scope: where.GetScope(), Backend: site.GetBackend(), Endpoint: f.endpoint,
		},
	}
	write, isKnown := map[string]func(context.Context, *lathev1.InventoryItem) error{
		"vsphere": d.draftVSphere, "oci": d.draftOCI, "kubevirt": d.draftKubeVirt,
	}[site.GetBackend()]
	if !isKnown {
		return nil, fmt.Errorf("this program cannot write a plan for the backend %q", site.GetBackend())
	}
	image, err := d.chooseImage(f.version)
	if err != nil {
		return nil, err
	}
	d.plan.Image = starter.Choice{Value: image.GetName(), IsSet: true, Listed: listOf(d.kind(imageKind))}
	return d.plan, write(ctx, image)
}

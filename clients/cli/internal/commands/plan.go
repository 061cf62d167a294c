package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/protofile"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) planCommand() *cobra.Command {
	var file string
	render := &cobra.Command{
		Use: "render -f FILE", Short: "Print the objects that a LatheClusterPlan makes, with no cluster at hand", Args: cobra.NoArgs,
		RunE: a.local(func(context.Context, []string) error {
			data, err := a.read(file, protofile.MaxSize)
			if err != nil {
				return err
			}
			wanted, err := readPlan(file, data)
			if err != nil {
				return err
			}
			return a.render(wanted)
		}),
	}
	render.Flags().StringVarP(&file, "file", "f", "", "the plan's `file`; - reads standard input")
	_ = render.MarkFlagRequired("file") // The flag exists.
	return group("plan", "Work with LatheClusterPlans", render)
}

// readPlan takes a file with one plan, and perhaps other objects.
func readPlan(file string, data []byte) (*infrav1.LatheClusterPlan, error) {
	all, err := manifest.Read(data)
	all = slices.DeleteFunc(all, func(object *manifest.Object) bool { return object.GetKind() != "LatheClusterPlan" })
	if err == nil && len(all) != 1 {
		err = fmt.Errorf("it has %d LatheClusterPlans, and must have one", len(all))
	}
	wanted := &infrav1.LatheClusterPlan{}
	if err == nil {
		err = manifest.Decode(all[0], wanted)
	}
	if err != nil {
		return nil, invalid("%s: %v", displayName(file), err)
	}
	return wanted, nil
}

func (a *app) render(wanted *infrav1.LatheClusterPlan) error {
	objects := plan.Render(wanted, nil)
	var mistakes []error
	for _, finding := range objects.Findings {
		mistakes = append(mistakes, fmt.Errorf("%s: %s", finding.Field, finding.Message))
	}
	if len(mistakes) > 0 {
		return invalid("%v", errors.Join(mistakes...))
	}
	for _, name := range plan.Secrets(wanted.Spec) {
		_, _ = fmt.Fprintf(a.stderr, "The copy of Secret %s is left out: only the controller reads it.\n", name)
	}
	for _, object := range objects.All() {
		text, err := yaml.Marshal(object)
		if err == nil {
			_, err = fmt.Fprintf(a.stdout, "---\n%s", text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// validatePlan asks each of a plan's sites. It reads the management cluster only for a site's Secret.
func (a *app) validatePlan(ctx context.Context, in *input, m *management, data []byte) error {
	wanted, err := readPlan(in.file, data)
	if err != nil {
		return err
	}
	if in.ref.GetSite()+in.ref.GetScope()+in.ref.GetOwner() != "" {
		return invalid("a plan has its own site, scope and owner")
	}
	objects := plan.Render(wanted, nil)
	checks, err := objects.Checks(wanted, nil)
	if err != nil {
		return invalid("%v", err)
	}
	all := &lathev1.ValidateResponse{Valid: len(objects.Findings) == 0, Checks: []string{"plan"}}
	for _, f := range objects.Findings {
		all.Findings = append(all.Findings, &lathev1.Finding{
			Severity: lathev1.Severity_SEVERITY_ERROR, Check: "plan", Field: f.Field, Message: f.Message, Advice: "Correct the plan.",
		})
	}
	for _, check := range checks {
		answer, err := a.askSite(ctx, m, check, cmp.Or(in.ref.GetTenant(), wanted.Namespace))
		if err != nil {
			return namedError{check.SiteField(), err}
		}
		for _, finding := range answer.GetFindings() {
			finding.Field = check.Field(finding.GetField())
		}
		all.Valid, all.Findings = all.GetValid() && answer.GetValid(), append(all.Findings, answer.GetFindings()...)
		all.Checks = append(all.Checks, slices.DeleteFunc(answer.GetChecks(), func(name string) bool { return slices.Contains(all.GetChecks(), name) })...)
	}
	slices.SortStableFunc(all.Findings, func(a, b *lathev1.Finding) int { return cmp.Compare(a.GetSeverity(), b.GetSeverity()) })
	return a.showVerdict(all)
}

func (a *app) askSite(ctx context.Context, m *management, check *plan.Check, namespace string) (*lathev1.ValidateResponse, error) {
	if check.Site.SecretName != "" {
		if err := m.connect(); err != nil {
			return nil, err
		}
		namespace = cmp.Or(namespace, m.namespace)
	}
	where, err := m.target(ctx, namespace, &infrav1.Binding{Site: check.Site, Scope: check.Scope}, check.Backend)
	if err != nil {
		return nil, err
	}
	return call(ctx, a.client.Sites.Validate, check.Request(where))
}

package commands

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/internal/safetext"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) planCommand() *cobra.Command {
	var file string
	render := &cobra.Command{
		Use:   "render -f FILE",
		Short: "Print the objects that a LatheClusterPlan makes, with no cluster at hand",
		Args:  cobra.NoArgs,
		RunE: a.runLocally(func(context.Context, []string) error {
			data, err := a.read(file, protofile.MaxSize)
			if err != nil {
				return err
			}
			objects, err := manifest.Read(data)
			if err != nil {
				return invalid("%s: %v", displayName(file), err)
			}
			wanted, err := findPlan(file, objects)
			if err != nil {
				return err
			}
			return a.render(wanted)
		}),
	}
	render.Flags().StringVarP(&file, "file", "f", "", "the plan's `file`; - reads standard input")
	_ = render.MarkFlagRequired("file") // The flag exists.
	return commandGroup("plan", "Work with LatheClusterPlans", render)
}

// findPlan returns the only LatheClusterPlan among a file's objects. The others are ignored.
func findPlan(file string, objects []*manifest.Object) (*infrav1.LatheClusterPlan, error) {
	plans := slices.DeleteFunc(objects, func(object *manifest.Object) bool { return object.GetKind() != "LatheClusterPlan" })
	if len(plans) != 1 {
		return nil, invalid("%s: it has %d LatheClusterPlans, and must have one", displayName(file), len(plans))
	}
	wanted := &infrav1.LatheClusterPlan{}
	if err := manifest.Decode(plans[0], wanted); err != nil {
		return nil, invalid("%s: %v", displayName(file), err)
	}
	return wanted, nil
}

func (a *app) render(wanted *infrav1.LatheClusterPlan) error {
	objects := plan.Render(wanted, nil)
	var problems []error
	for _, finding := range objects.Findings {
		problems = append(problems, fmt.Errorf("%s: %s", finding.Field, finding.Message))
	}
	if len(problems) > 0 {
		return invalid("%v", errors.Join(problems...))
	}
	for _, name := range plan.Secrets(wanted.Spec) {
		_, _ = fmt.Fprintf(a.stderr, "The copy of Secret %s is left out: only the controller reads it.\n", sanitize(name))
	}
	for _, object := range objects.All() {
		if err := a.printObject(object); err != nil {
			return err
		}
	}
	return nil
}

// printObject prints an object as a YAML document, in kubectl's style unless that would leave a control character unescaped.
func (a *app) printObject(object *manifest.Object) error {
	compact, err := json.Marshal(object)
	if err != nil {
		return err
	}
	text, err := yaml.JSONToYAML([]byte(safetext.Escape(string(compact))))
	if err != nil {
		return err
	}
	var document bytes.Buffer
	if !safetext.NeedsEscaping(string(text)) {
		document.WriteString("---\n" + string(text))
	} else if err := jsonToYAML(&document, compact); err != nil {
		return err
	}
	_, err = document.WriteTo(a.stdout)
	return err
}

// validatePlan calls Validate for each site of a plan, and prints all findings together. It connects to the management
// cluster only if a site's credentials are in a Secret.
func (a *app) validatePlan(ctx context.Context, in *inputFlags, m *managementCluster, given []*manifest.Object) error {
	wanted, err := findPlan(in.file, given)
	if err != nil {
		return err
	}
	if in.ref.GetSite() != "" || in.ref.GetScope() != "" || in.ref.GetOwner() != "" {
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
			Severity: lathev1.Severity_SEVERITY_ERROR,
			Check:    "plan",
			Field:    f.Field,
			Message:  f.Message,
			Advice:   "Correct the plan.",
		})
	}
	for _, check := range checks {
		response, err := a.validateSite(ctx, m, check, cmp.Or(in.ref.GetTenant(), wanted.Namespace))
		if err != nil {
			return namedError{name: check.SiteField(), error: err}
		}
		for i, finding := range response.GetFindings() {
			response.Findings[i] = check.Names().Finding(finding)
		}
		all.Valid = all.GetValid() && response.GetValid()
		all.Findings = append(all.Findings, response.GetFindings()...)
		isListed := func(name string) bool { return slices.Contains(all.GetChecks(), name) }
		all.Checks = append(all.Checks, slices.DeleteFunc(response.GetChecks(), isListed)...)
	}
	slices.SortStableFunc(all.Findings, func(a, b *lathev1.Finding) int { return cmp.Compare(a.GetSeverity(), b.GetSeverity()) })
	return a.showValidation(all)
}

func (a *app) validateSite(
	ctx context.Context,
	m *managementCluster,
	check *plan.Check,
	namespace string,
) (*lathev1.ValidateResponse, error) {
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
	return callWithRetry(ctx, a.client.Sites.Validate, check.Request(where))
}

package commands

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/fieldname"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// fieldFlags maps a part of a field's path to the flag that fills the field. The first match counts.
var fieldFlags = []struct{ part, flag string }{
	{"ref.name", "NAME"},
	{"ref.owner", "--owner"},
	{"ref.scope", "--scope"},
	{"ref.tenant", "--tenant"},
	{"bootstrap.format", "--format"},
	{"bootstrap", "--bootstrap or --ssh-key"},
	{"vsphere.template", "--image"},
	{"oci.image", "--image"},
	{".source", "--image"},
	{"containerDisk", "--image"},
	{"ocpus", "--cpus, counted in OCPUs"},
	{"cpu", "--cpus"},
	{"memory", "--memory"},
	{"vsphere.disk", "--disk"},
	{"oci.boot", "--disk"},
	{".storage", "--disk"},
	{"oci.shape", "--size"},
	{"instancetype", "--size"},
	{"interfaces", "--network"},
	{"networks", "--network"},
	{"oci.vnic", "--network"},
}

// flagFor returns the flag that fills a field of the request, or "" if none does.
func flagFor(field string) string {
	for _, known := range fieldFlags {
		if strings.Contains(field, known.part) {
			return known.flag
		}
	}
	return ""
}

// describeProblem names the flag that a problem is with. A field that no flag fills is named as --dry-run prints it.
func describeProblem(field, problem string) string {
	var names fieldname.Names
	// A problem with the machines as a whole, such as a quota's, has no field that the user knows.
	if field == "machines" {
		return sanitize(names.Text(problem))
	}
	name := cmp.Or(flagFor(field), names.Path(strings.TrimPrefix(field, "machines[0].")))
	return sanitize(name + ": " + names.Text(problem))
}

// withFlagNames rewrites a worker's refusal of a spec that was made from flags, so that it names those flags.
func (c *createCommand) withFlagNames(ctx context.Context, r request, refusal error) error {
	fields := clients.BadFields(refusal)
	// A platform may refuse a spec as a whole. Validate can often tell which part is wrong.
	if slices.ContainsFunc(fields, func(field clients.BadField) bool { return flagFor(field.Path) == "" }) {
		findings, _ := c.check(ctx, r.CreateMachineRequest, 1) // If this fails, the refusal is reported as it is.
		if err := findingsError(findings); err != nil {
			return err
		}
	}
	var problems []string
	for _, field := range fields {
		problems = append(problems, describeProblem(field.Path, field.Problem))
	}
	if len(problems) == 0 {
		return refusal
	}
	return exitError{code: exitCode(refusal), error: errors.New(strings.Join(problems, "\n"))}
}

// check returns what Validate finds for a number of machines like the one in a request.
func (c *createCommand) check(ctx context.Context, like *lathev1.CreateMachineRequest, count int) ([]*lathev1.Finding, error) {
	where := selectorOf(like.GetRef())
	where.Name = "" // In a ValidateRequest this would name a cluster.
	response, err := callWithRetry(ctx, c.client.Sites.Validate, &lathev1.ValidateRequest{
		Ref:      where,
		Machines: []*lathev1.MachineGroup{{Spec: like.GetSpec(), Count: new(int32(count))}},
	})
	return response.GetFindings(), err
}

// findingsError returns the findings that are errors, one to a line, or nil if there are none.
func findingsError(findings []*lathev1.Finding) error {
	var problems []string
	for _, finding := range findings {
		if finding.GetSeverity() == lathev1.Severity_SEVERITY_ERROR {
			problems = append(problems, describeProblem(finding.GetField(), finding.GetMessage()))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return invalid("%s", strings.Join(problems, "\n"))
}

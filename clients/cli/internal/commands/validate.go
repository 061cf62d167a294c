package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var errInvalid = invalid("validation found errors")

// validateFlags are the flags of `lathe validate`.
type validateFlags struct {
	inputFlags
	management managementCluster
	existing   bool
}

func (a *app) validateCommand() *cobra.Command {
	in := &validateFlags{}
	command := &cobra.Command{
		Use:   "validate -f FILE",
		Short: "Find every mistake in Cluster API manifests, a plan or specs, and change nothing",
		Example: `  lathe validate -f cluster.yaml
  clusterctl generate cluster prod --infrastructure lathe --flavor vsphere | lathe validate -f -`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%q needs -f before it, if it is the file to check", args[0])
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	a.addRefFlags(command, &in.inputFlags)
	command.Flags().StringVarP(&in.file, "file", "f", "",
		"a YAML or JSON `file` with Kubernetes objects, with cluster and machines, or with one spec; - reads standard input")
	command.Flags().BoolVar(&in.existing, "existing", false, "the cluster exists already, so its endpoint may be in use")
	in.management.addFlags(command)
	command.RunE = a.runWithWorker(func(ctx context.Context, _ []string) error { return a.validateFile(ctx, in) })
	return command
}

func (a *app) validateFile(ctx context.Context, in *validateFlags) error {
	if in.file == "" {
		return invalid("--file is required: it has the specs")
	}
	data, err := a.read(in.file, protofile.MaxSize)
	if err != nil {
		return err
	}
	name := displayName(in.file)
	objects, manifestErr := manifest.ReadItems(data)
	if manifestErr == nil && len(objects) > 0 {
		return a.validateManifest(ctx, in, objects)
	}
	if _, isOverLimit := errors.AsType[*yamllimit.Error](manifestErr); isOverLimit {
		return invalid("%s: %v", name, manifestErr)
	}

	// What is left is a request, unless it was plainly meant as Kubernetes objects.
	file, err := protofile.Parse(name, data)
	isManifest := (err != nil && manifest.LooksLikeObjects(data)) || (err == nil && file.HasKey("apiVersion", "kind"))
	switch {
	case isManifest && manifestErr != nil:
		return invalid("%s: %v", name, manifestErr)
	case isManifest:
		return a.validateManifest(ctx, in, nil)
	case err != nil:
		return invalid("%v", err)
	}
	r, err := a.validateRequest(ctx, in, file)
	if err != nil {
		return err
	}
	return a.validate(ctx, r)
}

// validateRequest builds a request from --file. Flags override the file.
func (a *app) validateRequest(ctx context.Context, in *validateFlags, file *protofile.File) (*lathev1.ValidateRequest, error) {
	r, err := a.decodeValidateRequest(file)
	if err != nil {
		return nil, invalid("%v", err)
	}
	r.Ref = cmp.Or(r.GetRef(), &lathev1.Selector{})
	a.nameFlags(&in.inputFlags, &lathev1.Ref{Site: r.Ref.GetSite(), Owner: r.Ref.GetOwner(), Scope: r.Ref.GetScope(), Tenant: r.Ref.GetTenant()})
	proto.Merge(r.Ref, selectorOf(&in.ref))
	r.ExistingCluster = r.GetExistingCluster() || in.existing
	kind := backendOf(r.GetCluster())
	for _, machines := range r.GetMachines() {
		kind = cmp.Or(kind, backendOf(machines.GetSpec()))
	}
	if r.GetInlineSite() == nil {
		r.Ref.Site, err = a.siteFor(ctx, r.GetRef().GetSite(), kind)
	}
	return r, err
}

// decodeValidateRequest reads a ValidateRequest, or any file that `cluster ensure` or `machine create` takes.
func (a *app) decodeValidateRequest(file *protofile.File) (*lathev1.ValidateRequest, error) {
	hasSpecKey := file.HasKey("spec")
	if !hasSpecKey && file.HasKey("machines", "cluster", "ref", "inlineSite", "inline_site") {
		r := &lathev1.ValidateRequest{}
		_, err := a.decode(file, "", r)
		return r, err
	}

	machine := &lathev1.CreateMachineRequest{}
	cluster := &lathev1.EnsureClusterRequest{}
	var asMachine, asCluster proto.Message = machine, cluster
	path := ""
	if !hasSpecKey {
		machine.Spec = &lathev1.MachineSpec{}
		cluster.Spec = &lathev1.ClusterSpec{}
		asMachine = machine.Spec
		asCluster = cluster.Spec
		path = "spec"
	}

	// Only a spec with an empty backend block decodes as both. That is valid for a cluster alone, so a cluster is tried first.
	_, clusterErr := a.decode(file, path, asCluster)
	if clusterErr == nil {
		a.names = a.names.Moved(map[string]string{"spec": "cluster"})
		return &lathev1.ValidateRequest{
			Ref:        selectorOf(cluster.GetRef()),
			InlineSite: cluster.GetInlineSite(),
			Cluster:    cluster.GetSpec(),
		}, nil
	}
	_, machineErr := a.decode(file, path, asMachine)
	if machineErr == nil {
		a.names = a.names.Moved(map[string]string{"spec": "machines[0].spec", "cluster.spec": "cluster"})
		a.nameField("machines", "the machine")
		a.nameField("machines[0]", "the machine")
		ref := selectorOf(machine.GetRef())
		ref.Name = "" // In a ValidateRequest this would name a cluster.
		return &lathev1.ValidateRequest{
			Ref:             ref,
			InlineSite:      machine.GetInlineSite(),
			Cluster:         machine.GetCluster().GetSpec(),
			Machines:        []*lathev1.MachineGroup{{Spec: machine.GetSpec()}},
			ExistingCluster: true,
		}, nil
	}
	if machineErr.Error() == clusterErr.Error() {
		return nil, machineErr
	}
	return nil, fmt.Errorf("as a machine's spec:\n%w\nas a cluster's spec:\n%w", machineErr, clusterErr)
}

func selectorOf(ref *lathev1.Ref) *lathev1.Selector {
	return &lathev1.Selector{
		Site:   ref.GetSite(),
		Name:   ref.GetName(),
		Owner:  ref.GetOwner(),
		Scope:  ref.GetScope(),
		Tenant: ref.GetTenant(),
	}
}

func (a *app) validate(ctx context.Context, r *lathev1.ValidateRequest) error {
	response, err := callWithRetry(ctx, a.client.Sites.Validate, r)
	if err != nil {
		return err
	}
	return a.showValidation(response)
}

// showValidation prints the result of a validation, and returns an error if it found any. A table names the fields as
// the user wrote them. The other formats are for programs, and have the worker's answer as it is.
func (a *app) showValidation(response *lathev1.ValidateResponse) (err error) {
	if a.output == "table" {
		named := &lathev1.ValidateResponse{Checks: response.GetChecks()}
		for _, finding := range response.GetFindings() {
			named.Findings = append(named.Findings, a.names.Finding(finding))
		}
		text := checklist(named)
		for i, size := range response.GetCapacities() {
			text += sizeLine(a.names.Path(fmt.Sprintf("machines[%d]", i)), size)
		}
		_, err = io.WriteString(a.stdout, text)
	} else {
		err = a.printMessage(response)
	}
	if err == nil && !response.GetValid() {
		err = errInvalid
	}
	return err
}

var severityMarks = map[lathev1.Severity]string{
	lathev1.Severity_SEVERITY_ERROR:   "FAIL",
	lathev1.Severity_SEVERITY_WARNING: "warn",
}

// checklist returns a line for each check, with its findings below it. Findings that have the same advice share it.
func checklist(response *lathev1.ValidateResponse) string {
	byCheck := map[string][]*lathev1.Finding{}
	for _, finding := range response.GetFindings() {
		byCheck[finding.GetCheck()] = append(byCheck[finding.GetCheck()], finding)
	}
	var out strings.Builder
	for _, check := range response.GetChecks() {
		findings := byCheck[check]
		mark := "ok"
		if len(findings) > 0 {
			// Findings are sorted with errors first, so the first one decides the check's mark.
			mark = severityMarks[findings[0].GetSeverity()]
		}
		fmt.Fprintf(&out, "%-4s  %s\n", mark, sanitize(check))
		for i, finding := range findings {
			fmt.Fprintf(&out, "        %s: %s\n", sanitize(cmp.Or(finding.GetField(), wholeSpec)), sanitize(finding.GetMessage()))
			if i == len(findings)-1 || findings[i+1].GetAdvice() != finding.GetAdvice() {
				fmt.Fprintf(&out, "        -> %s\n", sanitize(finding.GetAdvice()))
			}
		}
	}
	return out.String()
}

// sizeLine returns a line with the size of a machine, or "" if the site could not tell it.
func sizeLine(name string, size *lathev1.Capacity) string {
	if size.GetCpus() == 0 {
		return ""
	}
	architecture := cmp.Or(sanitize(size.GetArchitecture()), "any architecture")
	return fmt.Sprintf("%s: %d CPUs, %d MiB, %d GPUs, %s\n", sanitize(name), size.GetCpus(), size.GetMemoryMib(), size.GetGpus(), architecture)
}

func (a *app) checkSiteCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "check [NAME...]",
		Short:             "Check that sites can be reached, trusted, logged in to and used; by default, all",
		Example:           "  lathe site check\n  lathe site check lab",
		ValidArgsFunction: a.completeSites,
		RunE:              a.runWithWorker(a.checkSites),
	}
}

func (a *app) checkSites(ctx context.Context, names []string) error {
	response, err := callWithRetry(ctx, a.client.Sites.List, &lathev1.ListSitesRequest{})
	if err != nil {
		return err
	}
	if len(names) == 0 {
		for _, site := range response.GetSites() {
			names = append(names, site.GetName())
		}
	}
	var errs []error
	if problem := response.GetConfigError(); problem != "" {
		errs = append(errs, invalid("the worker refused the latest edit of its config, so these checks are of an earlier one: %s", problem))
	}
	for _, name := range names {
		if a.output == "table" {
			_, _ = fmt.Fprintf(a.stdout, "site %s\n", sanitize(name))
		}
		if err := a.validate(ctx, &lathev1.ValidateRequest{Ref: &lathev1.Selector{Site: name}}); err != nil {
			errs = append(errs, namedError{name: name, error: err})
		}
	}
	return errors.Join(errs...)
}

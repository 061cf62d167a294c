package commands

import (
	"bytes"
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

func (a *app) validateCommand() *cobra.Command {
	in := &inputFlags{}
	m := &managementCluster{}
	command := &cobra.Command{
		Use:               "validate -f FILE",
		Short:             "Find every mistake in a cluster's and its machines' specs, and change nothing",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	a.addRefFlags(command, in)
	command.Flags().StringVarP(&in.file, "file", "f", "",
		"a YAML or JSON `file` with cluster and machines, one spec, or a LatheClusterPlan; - reads standard input")
	m.addFlags(command)
	command.RunE = a.runWithWorker(func(ctx context.Context, _ []string) error {
		if in.file == "" {
			return invalid("--file is required: it has the specs")
		}
		data, err := a.read(in.file, protofile.MaxSize)
		if err != nil {
			return err
		}
		objects, err := manifest.Read(data)
		if len(objects) > 0 {
			return a.validatePlan(ctx, in, m, objects)
		}
		// A file that is not Kubernetes objects is read as a request, unless it was plainly meant as a plan or is too large.
		_, isOverLimit := errors.AsType[*yamllimit.Error](err)
		isBadPlan := err != nil && bytes.Contains(data, []byte("LatheClusterPlan"))
		if isOverLimit || isBadPlan {
			return invalid("%s: %v", displayName(in.file), err)
		}
		r, err := a.validateRequest(ctx, in, data)
		if err != nil {
			return err
		}
		return a.validate(ctx, r)
	})
	return command
}

// validateRequest builds a request from --file. Flags override the file.
func (a *app) validateRequest(ctx context.Context, in *inputFlags, data []byte) (*lathev1.ValidateRequest, error) {
	r, err := decodeValidateRequest(displayName(in.file), data)
	if err != nil {
		return nil, invalid("%v", err)
	}
	r.Ref = cmp.Or(r.GetRef(), &lathev1.Selector{})
	proto.Merge(r.Ref, selectorOf(&in.ref))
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
func decodeValidateRequest(name string, data []byte) (*lathev1.ValidateRequest, error) {
	file, err := protofile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	hasSpecKey := file.HasKey("spec")
	if !hasSpecKey && file.HasKey("machines", "cluster", "ref", "inlineSite", "inline_site") {
		r := &lathev1.ValidateRequest{}
		_, err := file.Decode(r)
		return r, err
	}

	machine := &lathev1.CreateMachineRequest{}
	cluster := &lathev1.EnsureClusterRequest{}
	var asMachine, asCluster proto.Message = machine, cluster
	if !hasSpecKey {
		machine.Spec = &lathev1.MachineSpec{}
		cluster.Spec = &lathev1.ClusterSpec{}
		asMachine = machine.Spec
		asCluster = cluster.Spec
	}

	// Only a spec with an empty backend block decodes as both. That is valid for a cluster alone, so a cluster is tried first.
	_, clusterErr := file.Decode(asCluster)
	if clusterErr == nil {
		return &lathev1.ValidateRequest{
			Ref:        selectorOf(cluster.GetRef()),
			InlineSite: cluster.GetInlineSite(),
			Cluster:    cluster.GetSpec(),
		}, nil
	}
	_, machineErr := file.Decode(asMachine)
	if machineErr == nil {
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

// showValidation prints the result of a validation, and returns an error if it found any.
func (a *app) showValidation(response *lathev1.ValidateResponse) (err error) {
	if a.output == "table" {
		_, err = io.WriteString(a.stdout, checklist(response))
	} else {
		err = a.printMessage(response)
	}
	if err == nil && !response.GetValid() {
		err = invalid("validation found errors")
	}
	return err
}

var severityMarks = map[lathev1.Severity]string{
	lathev1.Severity_SEVERITY_ERROR:   "FAIL",
	lathev1.Severity_SEVERITY_WARNING: "warn",
}

// checklist returns a line for each check with its findings below it, and then the machines' capacities.
func checklist(response *lathev1.ValidateResponse) string {
	var out strings.Builder
	for _, check := range response.GetChecks() {
		var lines, advice string
		mark := "ok"
		for _, finding := range response.GetFindings() {
			if finding.GetCheck() != check {
				continue
			}
			// Findings are sorted with errors first, so the first one decides the check's mark.
			if mark == "ok" {
				mark = severityMarks[finding.GetSeverity()]
			}
			lines += fmt.Sprintf("        %s: %s\n", sanitize(finding.GetField()), sanitize(finding.GetMessage()))
			advice = fmt.Sprintf("        -> %s\n", sanitize(finding.GetAdvice()))
		}
		fmt.Fprintf(&out, "%-4s  %s\n%s%s", mark, sanitize(check), lines, advice)
	}
	for i, size := range response.GetCapacities() {
		if size.GetCpus() > 0 {
			fmt.Fprintf(
				&out,
				"machines[%d]: %d CPUs, %d MiB, %d GPUs, %s\n",
				i,
				size.GetCpus(),
				size.GetMemoryMib(),
				size.GetGpus(),
				cmp.Or(sanitize(size.GetArchitecture()), "any architecture"),
			)
		}
	}
	return out.String()
}

func (a *app) checkSiteCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "check [NAME...]",
		Short:             "Check that sites can be reached, trusted, logged in to and used; by default, all",
		ValidArgsFunction: a.completeSites,
		RunE:              a.runWithWorker(a.checkSites),
	}
}

func (a *app) checkSites(ctx context.Context, names []string) error {
	if len(names) == 0 {
		response, err := callWithRetry(ctx, a.client.Sites.List, &lathev1.ListSitesRequest{})
		if err != nil {
			return err
		}
		for _, site := range response.GetSites() {
			names = append(names, site.GetName())
		}
	}
	var errs []error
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

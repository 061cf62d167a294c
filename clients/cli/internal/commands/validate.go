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
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) validateCommand() *cobra.Command {
	in, m := &input{}, &management{}
	command := &cobra.Command{
		Use: "validate -f FILE", Short: "Find every mistake in a cluster's and its machines' specs, and change nothing",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	a.addRefFlags(command, in)
	command.Flags().StringVarP(&in.file, "file", "f", "", "a YAML or JSON `file` with cluster and machines, one spec, or a LatheClusterPlan; - reads standard input")
	m.addFlags(command)
	command.RunE = a.action(func(ctx context.Context, _ []string) error {
		if in.file == "" {
			return invalid("--file is required: it has the specs")
		}
		data, err := a.read(in.file, protofile.MaxSize)
		if err != nil {
			return err
		}
		if isManifest(data) {
			return a.validatePlan(ctx, in, m, data)
		}
		r, err := a.validateRequest(ctx, in, data)
		if err != nil {
			return err
		}
		return a.validate(ctx, r)
	})
	return command
}

// isManifest tells Kubernetes objects from a request. A plan counts as one even if it cannot be read.
func isManifest(data []byte) bool {
	objects, err := manifest.Read(data)
	return len(objects) > 0 || err != nil && bytes.Contains(data, []byte("LatheClusterPlan"))
}

// validateRequest also takes the files that `machine create` and `cluster ensure` take.
func (a *app) validateRequest(ctx context.Context, in *input, data []byte) (_ *lathev1.ValidateRequest, err error) {
	r, machine, cluster := &lathev1.ValidateRequest{}, &lathev1.CreateMachineRequest{}, &lathev1.EnsureClusterRequest{}
	decode := func(into proto.Message) error {
		_, err := protofile.Decode(displayName(in.file), data, into)
		return err
	}
	whole := protofile.HasKey(data, "spec")
	if !whole && protofile.HasKey(data, "machines", "cluster", "ref", "inlineSite", "inline_site") {
		err = decode(r)
	} else {
		var asMachine, asCluster proto.Message = machine, cluster
		if !whole {
			machine.Spec, cluster.Spec = &lathev1.MachineSpec{}, &lathev1.ClusterSpec{}
			asMachine, asCluster = machine.Spec, cluster.Spec
		}
		// Only an empty block could be either, and a machine's never is.
		if clusterErr := decode(asCluster); clusterErr == nil {
			r.Ref, r.InlineSite, r.Cluster = selectorOf(cluster.GetRef()), cluster.GetInlineSite(), cluster.GetSpec()
		} else if err = decode(asMachine); err == nil {
			r.Ref, r.InlineSite, r.Cluster = selectorOf(machine.GetRef()), machine.GetInlineSite(), machine.GetCluster().GetSpec()
			r.Ref.Name, r.Machines, r.ExistingCluster = "", []*lathev1.MachineGroup{{Spec: machine.GetSpec()}}, true
		} else if err.Error() != clusterErr.Error() {
			err = fmt.Errorf("as a machine's spec:\n%w\nas a cluster's spec:\n%w", err, clusterErr)
		}
	}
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

func selectorOf(ref *lathev1.Ref) *lathev1.Selector {
	return &lathev1.Selector{Site: ref.GetSite(), Name: ref.GetName(), Owner: ref.GetOwner(), Scope: ref.GetScope(), Tenant: ref.GetTenant()}
}

func (a *app) validate(ctx context.Context, r *lathev1.ValidateRequest) error {
	answer, err := call(ctx, a.client.Sites.Validate, r)
	if err != nil {
		return err
	}
	return a.showVerdict(answer)
}

func (a *app) showVerdict(answer *lathev1.ValidateResponse) (err error) {
	if a.output == "table" {
		_, err = io.WriteString(a.stdout, checklist(answer))
	} else {
		err = a.printMessage(answer)
	}
	if err == nil && !answer.GetValid() {
		err = invalid("validation found errors")
	}
	return err
}

func checklist(answer *lathev1.ValidateResponse) string {
	var out strings.Builder
	for _, check := range answer.GetChecks() {
		var lines, advice string
		mark := "ok"
		for _, finding := range answer.GetFindings() {
			if finding.GetCheck() != check {
				continue
			}
			// Errors come first.
			if mark == "ok" {
				mark = map[lathev1.Severity]string{lathev1.Severity_SEVERITY_ERROR: "FAIL", lathev1.Severity_SEVERITY_WARNING: "warn"}[finding.GetSeverity()]
			}
			lines += fmt.Sprintf("        %s: %s\n", plain(finding.GetField()), plain(finding.GetMessage()))
			advice = fmt.Sprintf("        -> %s\n", plain(finding.GetAdvice()))
		}
		fmt.Fprintf(&out, "%-4s  %s\n%s%s", mark, plain(check), lines, advice)
	}
	for i, size := range answer.GetCapacities() {
		if size.GetCpus() > 0 {
			fmt.Fprintf(&out, "machines[%d]: %d CPUs, %d MiB, %d GPUs, %s\n",
				i, size.GetCpus(), size.GetMemoryMib(), size.GetGpus(), cmp.Or(plain(size.GetArchitecture()), "any architecture"))
		}
	}
	return out.String()
}

func (a *app) checkSiteCommand() *cobra.Command {
	return &cobra.Command{
		Use: "check [NAME...]", Short: "Check that sites can be reached, trusted, logged in to and used; by default, all",
		ValidArgsFunction: a.completeSites, RunE: a.action(a.checkSites),
	}
}

func (a *app) checkSites(ctx context.Context, names []string) error {
	if len(names) == 0 {
		answer, err := call(ctx, a.client.Sites.List, &lathev1.ListSitesRequest{})
		if err != nil {
			return err
		}
		for _, site := range answer.GetSites() {
			names = append(names, site.GetName())
		}
	}
	var errs []error
	for _, name := range names {
		if a.output == "table" {
			_, _ = fmt.Fprintf(a.stdout, "site %s\n", plain(name))
		}
		if err := a.validate(ctx, &lathev1.ValidateRequest{Ref: &lathev1.Selector{Site: name}}); err != nil {
			errs = append(errs, namedError{name, err})
		}
	}
	return errors.Join(errs...)
}

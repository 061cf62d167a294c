package commands

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/manifestcheck"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// validateManifest checks the Lathe objects among a file's objects, and prints all findings together.
func (a *app) validateManifest(ctx context.Context, in *validateFlags, objects []*manifest.Object) error {
	if in.ref.GetOwner() != "" {
		return invalid("--owner does not apply to Kubernetes objects, which get their owner from the controller")
	}
	report, err := manifestcheck.Check(ctx, objects, manifestcheck.Options{
		Site:     in.ref.GetSite(),
		Scope:    in.ref.GetScope(),
		Tenant:   in.ref.GetTenant(),
		Existing: in.existing,
		Validate: func(ctx context.Context, r *lathev1.ValidateRequest) (*lathev1.ValidateResponse, error) {
			return callWithRetry(ctx, a.client.Sites.Validate, r)
		},
		DefaultSite: func(ctx context.Context, backend string) (string, error) {
			site, err := a.siteFor(ctx, in.ref.GetSite(), backend)
			if _, isUndecided := errors.AsType[exitError](err); isUndecided {
				return "", nil
			}
			return site, err
		},
		Connect: func() (*manifestcheck.Management, error) {
			if err := in.management.connect(); err != nil {
				return nil, err
			}
			return &manifestcheck.Management{Client: in.management.WithWatch, Namespace: in.management.namespace}, nil
		},
	})
	if err != nil {
		return invalid("%s: %v", displayName(in.file), err)
	}
	hasPlace := in.ref.GetSite() != "" || in.ref.GetScope() != ""
	if hasPlace && !report.UsedDefaultSite {
		return invalid("--site and --scope are only for machines whose site is not in the file, and it has none")
	}
	if err := a.printReport(report); err != nil {
		return err
	}

	a.names = target.Names()
	var errs []error
	for _, site := range report.Unasked {
		errs = append(errs, namedError{name: site.Field, error: site.Err})
	}
	if len(errs) == 0 && !report.IsValid() {
		return errInvalid
	}
	return errors.Join(errs...)
}

func (a *app) printReport(report *manifestcheck.Report) error {
	summary := fmt.Sprintf("Checked %s, and passed over %s.\n",
		countOf(report.Checked, "Lathe object", "Lathe objects"), countOf(report.PassedOver, "object of another kind", "objects of other kinds"))
	if len(report.Unasked) > 0 {
		summary += "The check is incomplete, since a site could not be asked.\n"
	}
	response := &lathev1.ValidateResponse{Valid: report.IsValid(), Checks: report.Checks, Findings: report.Findings}
	if a.output != "table" {
		// Programs read the fields of a file's only plan as paths in that plan.
		if len(report.Plans) == 1 {
			for _, finding := range response.GetFindings() {
				finding.Field = strings.TrimPrefix(finding.GetField(), report.Plans[0]+": ")
			}
		}
		_, _ = io.WriteString(a.stderr, summary)
		return a.printMessage(response)
	}
	text := checklist(response)
	isListed := map[string]bool{}
	for _, size := range report.Sizes {
		if line := sizeLine(size.Name, size.Capacity); !isListed[line] {
			isListed[line] = true
			text += line
		}
	}
	_, err := io.WriteString(a.stdout, text+summary)
	return err
}

func countOf(count int, one, several string) string {
	if count == 1 {
		return "1 " + one
	}
	return fmt.Sprint(count, " ", several)
}

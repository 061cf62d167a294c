package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

const maxFindings = 100

// specDigest is the value of status.validated. It leaves out spec.made, which the controller sets after validation.
func specDigest(spec infrav1.LatheClusterPlanSpec) string {
	spec.Made = nil
	return manifest.Digest(spec)
}

// isValidated is true of a spec that has passed. It is not checked again, so a site's outage does not hold it up.
func isValidated(o observed) bool {
	return o.plan.Status.Validated == specDigest(o.plan.Spec) && len(o.wanted.Findings) == 0
}

// decideValid makes the checks one after another, and repeats them for as long as the plan is invalid.
func decideValid(o observed, d *decision) (condition.Condition, error) {
	if o.blocked != nil {
		return condition.Condition{}, o.blocked
	}
	valid := condition.Valid.Good("no mistake was found")
	if isValidated(o) {
		return valid, nil
	}

	findings := slices.Clone(o.findings)
	for _, c := range o.checks {
		findings = append(findings, c.last.Answer.findings...)
	}
	var mistakes, warnings []infrav1.Finding
	for _, finding := range findings {
		if finding.Warning {
			warnings = append(warnings, finding)
		} else {
			mistakes = append(mistakes, finding)
		}
	}
	d.findings = slices.Concat(mistakes, warnings)[:min(len(findings), maxFindings)]

	next := nextCheck(o.checks)
	allAnswered := next == nil || next.last.Succeeded()
	if allAnswered && len(mistakes) == 0 {
		d.validated = specDigest(o.plan.Spec)
		return valid, nil
	}
	d.validated = ""
	if next != nil {
		scheduleCheck(o, d, next)
	}
	if len(mistakes) == 0 {
		return condition.Condition{}, whyUnanswered(o, next)
	}
	message := mistakes[0].Field + ": " + mistakes[0].Message
	if len(mistakes) > 1 {
		message += fmt.Sprintf("; status.findings has %d more", min(len(mistakes), maxFindings)-1)
	}
	return condition.Condition{}, condition.BlockedError{Condition: condition.InvalidSpec.Trouble("%s", message)}
}

// nextCheck returns the first check without an answer, or else the one to repeat first. It is nil if there are none.
func nextCheck(checks []check) *check {
	var next *check
	for _, c := range checks {
		if !c.last.Succeeded() {
			return &c
		}
		if next == nil || c.repeatAt().Before(next.repeatAt()) {
			next = &c
		}
	}
	return next
}

// repeatAt is when an answered check of an invalid plan is made again, since what the plan lacks may have appeared.
func (c check) repeatAt() time.Time { return backoff.Long.Next(c.last.Since, c.last.Ended) }

func scheduleCheck(o observed, d *decision, c *check) {
	due := c.last.Next(0)
	switch {
	case c.last.Succeeded():
		due = c.repeatAt()
	case errors.Is(c.last.Err, owned.ErrNotInstalled):
		due = c.last.Ended.Add(pollInterval)
	case c.last.Started.Before(o.site.LiveSince):
		// The site has recovered since the call failed.
		due = o.now
	}
	// A site without a client cannot be asked. Its Secret's watch or its stream brings another reconcile.
	switch {
	case o.now.Before(due):
		d.requeueBy(due)
	case c.site == nil:
		d.action, d.check = dryRun, c
	case o.site.Client != nil:
		d.action, d.check = validateSite, c
	}
}

// whyUnanswered explains a check that has no answer. An outage is Unknown, since it says nothing about the plan.
func whyUnanswered(o observed, c *check) error {
	why := condition.Validating.Waiting("asking the sites")
	switch {
	case c.blocked != nil:
		return c.blocked
	case errors.Is(c.last.Err, owned.ErrNotInstalled):
		return c.last.Err
	case c.last.Err != nil:
		why = condition.FromError(c.last.Err)
	case o.site.Client == nil:
		why = cmp.Or(o.site.Outage, why)
	}
	return condition.BlockedError{Condition: why.AsUnknown()}
}

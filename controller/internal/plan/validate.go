package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/version"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const maxFindings = 100

// memory is one round of validation.
type memory struct {
	// digest is the spec's. answers has each site's findings, by the fingerprint of its request.
	digest  string
	answers map[string][]infrav1.Finding
	// next is when an invalid plan gets another round, since what it lacks may have appeared.
	next    time.Time
	repeats int
}

// refusals are the errors that blame the plan. Any other is an outage.
var refusals = []lathev1.ErrorReason{
	lathev1.ErrorReason_ERROR_REASON_SITE_UNKNOWN, lathev1.ErrorReason_ERROR_REASON_TENANT_NOT_ALLOWED, lathev1.ErrorReason_ERROR_REASON_SCOPE_NOT_ALLOWED,
	lathev1.ErrorReason_ERROR_REASON_INLINE_SITE_NOT_ALLOWED, lathev1.ErrorReason_ERROR_REASON_INVALID_REQUEST,
}

// validate runs again only for another spec, so that a site's outage holds up no plan that was valid.
func (p *pass) validate(ctx context.Context) (condition.Condition, error) {
	if err := p.render(ctx); err != nil {
		return condition.Condition{}, err
	}
	spec, m := p.Object.Spec, p.memory
	spec.Made = nil
	digest, valid := manifest.Digest(spec), condition.Valid.Good("no mistake was found")
	if digest == p.validated && len(p.wanted.Findings) == 0 {
		return valid, nil
	}
	if p.validated = ""; digest != m.digest {
		*m = memory{digest: digest}
	}
	if m.answers == nil || !m.next.IsZero() && !p.Wait(time.Until(m.next)) {
		m.answers, m.next = map[string][]infrav1.Finding{}, time.Time{}
	}
	found, unfinished := p.collect(ctx)
	if hindrance, waiting := errors.AsType[condition.BlockedError](unfinished); waiting && hindrance.Reason == string(condition.Validating) && m.repeats > 0 {
		// The last round's findings stand until this one is over.
		return condition.Condition{}, cmp.Or(judge(p.findings), unfinished)
	}
	slices.SortStableFunc(found, func(a, b infrav1.Finding) int { return cmp.Compare(fmt.Sprint(a.Warning), fmt.Sprint(b.Warning)) })
	p.findings = found[:min(len(found), maxFindings)]
	if err := judge(p.findings); err != nil {
		if unfinished == nil && m.next.IsZero() {
			m.next = time.Now().Add(workers.Backoff(poll, m.repeats, 5*time.Minute))
			m.repeats++
			p.Wait(time.Until(m.next))
		}
		return condition.Condition{}, err
	}
	if unfinished != nil {
		return condition.Condition{}, unfinished
	}
	p.validated, *m = digest, memory{}
	p.session.Detach()
	return valid, nil
}

// judge returns a hindrance if any finding is a mistake.
func judge(findings []infrav1.Finding) error {
	mistakes := slices.DeleteFunc(slices.Clone(findings), func(f infrav1.Finding) bool { return f.Warning })
	if len(mistakes) == 0 {
		return nil
	}
	message := mistakes[0].Field + ": " + mistakes[0].Message
	if len(mistakes) > 1 {
		message += fmt.Sprintf("; status.findings has %d more", len(mistakes)-1)
	}
	return condition.BlockedError{Condition: condition.InvalidSpec.Trouble("%s", message)}
}

func (p *pass) render(ctx context.Context) error {
	secrets := map[string]map[string][]byte{}
	for _, name := range plan.Secrets(p.Object.Spec) {
		secret, err := objects.Find[corev1.Secret](ctx, p.Client, p.Object.Namespace, name)
		if err != nil {
			return err
		}
		if secret == nil {
			return condition.BlockedError{Condition: condition.WaitingForSecret.Waiting("waiting for the credentials in Secret %s to exist", name).AsUnknown()}
		}
		secrets[name] = secret.Data
	}
	p.wanted = plan.Render(p.Object, secrets)
	return p.updateWorkerCount(ctx)
}

// collect returns all that has been found so far, and why the round is not over.
func (p *pass) collect(ctx context.Context) ([]infrav1.Finding, error) {
	found := slices.Clone(p.wanted.Findings)
	changes, err := p.checkChanges(ctx)
	if found = append(found, changes...); err != nil {
		return found, err
	}
	existing, err := p.Infrastructure(ctx, p.cluster)
	if err != nil {
		return found, err
	}
	checks, err := p.wanted.Checks(p.Object, existing)
	if err != nil {
		found = append(found, infrav1.Finding{Field: "spec", Message: err.Error()})
	}
	for _, check := range checks {
		more, err := p.ask(ctx, check)
		if found = append(found, more...); err != nil {
			return found, err
		}
	}
	if len(p.wanted.Findings)+len(changes) > 0 || len(checks) == 0 {
		return found, nil
	}
	const key = "the API server"
	if _, tried := p.memory.answers[key]; !tried {
		refused, err := p.dryRun(ctx)
		if err != nil {
			return found, err
		}
		p.memory.answers[key] = refused
	}
	return append(found, p.memory.answers[key]...), nil
}

// ask returns a site's findings, or a hindrance until it has them.
func (p *pass) ask(ctx context.Context, check *plan.Check) ([]infrav1.Finding, error) {
	where, err := p.Resolve(ctx, p.Object.Namespace, check.Site, check.Backend, check.Scope)
	if hindrance, hindered := errors.AsType[condition.BlockedError](err); hindered && hindrance.Warning {
		return []infrav1.Finding{{Field: check.SiteField(), Message: hindrance.Message}}, nil
	} else if err != nil {
		return nil, err
	}
	request, answers, session := check.Request(where), p.memory.answers, p.session
	key := target.Fingerprint(request)
	if findings, answered := answers[key]; answered {
		return findings, nil
	}
	session.Track(key)
	view := session.Attach(where, "")
	if view.Client != nil && !session.Busy() && !p.Wait(session.RetryIn()) {
		workers.Call(session, view.Client.Sites.Validate, request, func(answer *lathev1.ValidateResponse, err error) {
			if err == nil {
				answers[key] = check.Findings(answer)
			} else if slices.Contains(refusals, clients.Reason(err)) {
				answers[key] = []infrav1.Finding{{Field: check.SiteField(), Message: condition.FromError(err).Message}}
				session.Forgive()
			}
		})
	}
	var outage condition.Condition
	if view.Client == nil {
		outage = view.Outage
	}
	return nil, condition.BlockedError{Condition: cmp.Or(condition.FromError(session.Err), outage, condition.Validating.Waiting("asking the sites")).AsUnknown()}
}

// dryRun has the API server and the providers' webhooks judge every object before any is applied.
func (p *pass) dryRun(ctx context.Context) (found []infrav1.Finding, _ error) {
	for _, object := range p.wanted.All() {
		_, err := p.apply(ctx, object, client.DryRunAll)
		switch {
		case errors.Is(err, owned.ErrNotInstalled) && object.GroupVersionKind() == plan.HelmChartProxy:
			// Its phase says so, and the control plane need not wait.
		case errors.Is(err, owned.ErrForeign), apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsForbidden(err):
			found = append(found, infrav1.Finding{Field: "spec", Message: condition.Clip(err.Error(), 2048)})
		case err != nil:
			return nil, err
		}
	}
	if len(p.Object.Spec.ControlPlane.ExternalEtcd) == 0 {
		return found, nil
	}
	for _, name := range []string{p.Object.Name + "-etcd", p.Object.Name + "-apiserver-etcd-client"} {
		secret, err := objects.Find[corev1.Secret](ctx, p.Live, p.Object.Namespace, name)
		if err != nil {
			return nil, err
		}
		if secret == nil {
			found = append(found, infrav1.Finding{Field: "spec.controlPlane.externalEtcd", Message: "needs the Secret " + name})
		}
	}
	return found, nil
}

// checkChanges compares the plan with its cluster, for the changes that a cluster cannot take.
func (p *pass) checkChanges(ctx context.Context) (found []infrav1.Finding, _ error) {
	if p.cluster == nil {
		return nil, nil
	}
	planned, err := owned.As[clusterv1.Cluster](p.wanted.Find(plan.Cluster))
	if err == nil && !equality.Semantic.DeepEqual(planned.Spec.ClusterNetwork, p.cluster.Spec.ClusterNetwork) {
		have := p.cluster.Spec.ClusterNetwork
		found = append(found, infrav1.Finding{
			Field: "spec.network", Message: fmt.Sprintf("cannot change, and must say pods %v and services %v", have.Pods.CIDRBlocks, have.Services.CIDRBlocks),
		})
	}
	running, err := p.runningVersions(ctx)
	if why := whyNot(running, p.Object.Spec.Version); why != "" {
		found = append(found, infrav1.Finding{Field: "spec.version", Message: why})
	}
	return found, err
}

// runningVersions has every version that some of the cluster's machines have, or are getting.
func (p *pass) runningVersions(ctx context.Context) (versions []string, _ error) {
	live, err := p.keeper.Get(ctx, p.Object, plan.KubeadmControlPlane, plan.ControlPlaneName(p.Object.Name))
	if live == nil {
		return nil, err
	}
	plane, err := owned.As[controlplanev1.KubeadmControlPlane](live)
	versions = append(versionsOf(plane), plane.Spec.Version)
	deployments, listErr := p.keeper.List(ctx, p.Object, plan.MachineDeployment)
	for i := range deployments {
		deployment, readErr := owned.As[clusterv1.MachineDeployment](&deployments[i])
		versions, err = append(versions, deployment.Spec.Template.Spec.Version), errors.Join(err, readErr)
	}
	return versions, errors.Join(err, listErr)
}

func whyNot(running []string, wanted string) string {
	next, err := version.ParseSemantic(wanted)
	if err != nil {
		return err.Error()
	}
	for _, text := range running {
		switch have, err := version.ParseSemantic(text); {
		case err != nil:
		case next.LessThan(have):
			return "cannot go back from " + text
		case next.Major() != have.Major() || next.Minor() > have.Minor()+1:
			return fmt.Sprintf("cannot skip a minor version: the cluster has %s, so go to v%d.%d first and let that finish", text, have.Major(), have.Minor()+1)
		}
	}
	return ""
}

package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// refusals are a lathe-server's errors that blame the plan, and so are findings. Any other is an outage.
var refusals = []lathev1.ErrorReason{
	lathev1.ErrorReason_ERROR_REASON_SITE_UNKNOWN,
	lathev1.ErrorReason_ERROR_REASON_TENANT_NOT_ALLOWED,
	lathev1.ErrorReason_ERROR_REASON_SCOPE_NOT_ALLOWED,
	lathev1.ErrorReason_ERROR_REASON_INLINE_SITE_NOT_ALLOWED,
	lathev1.ErrorReason_ERROR_REASON_INVALID_REQUEST,
}

// call performs a slow action, and records the outcome for the next reconcile to decide on.
func (r *reconciler) call(ctx context.Context, o observed, d decision) reconcile.Result {
	key := client.ObjectKeyFromObject(o.plan)
	name := string(d.action)
	job := objects.Job[string]{Object: key, Action: name, Inputs: o.inputs, Queue: name + "/" + key.Namespace}
	if d.action == validateSite {
		job.Action = d.check.name
		job.Queue = o.site.Queue(name)
	}
	return r.actions.Run(ctx, job, func() (got answer, err error) {
		switch d.action {
		case validateSite:
			got.findings, err = r.validateSite(ctx, o.site, d.check)
		case dryRun:
			got.findings, err = r.dryRun(ctx, o)
		case readCNI:
			got.cniUnready, err = r.readCNI(ctx, key, o.wanted.DaemonSet)
		}
		return got, err
	})
}

func (r *reconciler) validateSite(ctx context.Context, site sites.Snapshot, c *check) ([]infrav1.Finding, error) {
	response, err := sites.Call(ctx, r.sites, site.Client.Sites.Validate, c.request)
	if slices.Contains(refusals, clients.Reason(err)) {
		return []infrav1.Finding{{Field: c.site.SiteField(), Message: condition.FromError(err).Message}}, nil
	}
	return c.site.Findings(response), err
}

// dryRun has the API server and the providers' webhooks judge every object before any is applied.
func (r *reconciler) dryRun(ctx context.Context, o observed) ([]infrav1.Finding, error) {
	var findings []infrav1.Finding
	for _, object := range o.wanted.All() {
		_, err := r.owned.Apply(ctx, o.plan, object, client.DryRunAll)
		switch {
		case errors.Is(err, owned.ErrNotInstalled) && object.GroupVersionKind() == plan.HelmChartProxy:
			// AddonsApplied reports this, and the control plane need not wait.
		case errors.Is(err, owned.ErrForeign), apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsForbidden(err):
			findings = append(findings, infrav1.Finding{Field: "spec", Message: condition.Clip(err.Error(), 2048)})
		case err != nil:
			return nil, err
		}
	}
	if len(o.plan.Spec.ControlPlane.ExternalEtcd) == 0 {
		return findings, nil
	}
	for _, name := range []string{o.plan.Name + "-etcd", o.plan.Name + "-apiserver-etcd-client"} {
		secret, err := objects.Find[corev1.Secret](ctx, r.env.APIReader, o.plan.Namespace, name)
		if err != nil {
			return nil, err
		}
		if secret == nil {
			findings = append(findings, infrav1.Finding{Field: "spec.controlPlane.externalEtcd", Message: "needs the Secret " + name})
		}
	}
	return findings, nil
}

// readCNI asks the workload cluster why its CNI is not ready, and returns "" if it is. It goes by the CNI's DaemonSet,
// given as NAMESPACE/NAME, or else by the Nodes.
func (r *reconciler) readCNI(ctx context.Context, cluster client.ObjectKey, daemonSet string) (string, error) {
	workload, err := r.workloads.GetUncachedClient(ctx, cluster)
	if err != nil {
		return "", err
	}
	namespace, name, isNamed := strings.Cut(daemonSet, "/")
	if !isNamed {
		return whyNodesUnready(ctx, workload)
	}
	set, err := objects.Find[appsv1.DaemonSet](ctx, workload, namespace, name)
	if err != nil {
		return "", err
	}
	if set == nil {
		return "the cluster has no DaemonSet " + daemonSet, nil
	}
	status := set.Status
	ready := min(status.UpdatedNumberScheduled, status.NumberAvailable)
	if status.ObservedGeneration != set.Generation || ready == 0 || ready < status.DesiredNumberScheduled {
		return fmt.Sprintf("DaemonSet %s has %d of %d pods updated and available", daemonSet, ready, status.DesiredNumberScheduled), nil
	}
	return "", nil
}

func whyNodesUnready(ctx context.Context, workload client.Reader) (string, error) {
	var list corev1.NodeList
	if err := workload.List(ctx, &list); err != nil {
		return "", err
	}
	for _, node := range list.Items {
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
				return fmt.Sprintf("Node %s is not ready: %s", node.Name, c.Message), nil
			}
		}
	}
	return "", nil
}

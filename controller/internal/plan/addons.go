package plan

import (
	"context"
	"errors"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// applyAddons runs before the control plane is available, because it may not become so without them: with an external
// cloud provider a Node has no address until the cloud controller runs, and Cluster API reaches etcd through the Node.
// A missing add-on provider is reported, and holds up neither the other add-ons nor the control plane.
func (p *pass) applyAddons(ctx context.Context) (condition.Condition, error) {
	for _, object := range p.wanted.Addons {
		live, err := p.apply(ctx, object)
		if errors.Is(err, owned.ErrNotInstalled) {
			p.missingProvider = err
			continue
		}
		if err != nil {
			return condition.Condition{}, err
		}
		if object.GroupVersionKind() != plan.Secret {
			p.addons = append(p.addons, live)
		}
	}
	if p.missingProvider != nil {
		return p.explain(p.missingProvider)
	}
	if err := p.keeper.Prune(ctx, p.Object, p.wanted.Addons, plan.HelmChartProxy, plan.ResourceSet, plan.Secret); err != nil {
		return condition.Condition{}, err
	}
	return condition.Applied.Good("the add-ons are as planned"), nil
}

// checkAddons does not hold the workers up for readiness, since a CNI may need them to become ready.
func (p *pass) checkAddons(ctx context.Context) (condition.Condition, error) {
	if p.missingProvider != nil {
		return condition.Condition{}, p.missingProvider
	}
	pending, err := whyAnyPending(p.addons)
	if err != nil {
		return condition.Condition{}, err
	}
	if pending == "" {
		pending = p.whyUnready(ctx)
	}
	if pending != "" {
		return condition.WaitingForCNI.Waiting("%s", pending), nil
	}
	p.workloads.Release(wanter(client.ObjectKeyFromObject(p.Object)))
	if p.Object.Spec.CNI.None {
		return condition.Ready.Good("the plan installs no CNI"), nil
	}
	return condition.Ready.Good("the CNI has rolled out"), nil
}

// whyAnyPending explains the first add-on that is not installed yet, and is empty if all are.
func whyAnyPending(addons []*owned.Object) (string, error) {
	for _, addon := range addons {
		why, err := whyPending(addon)
		if err != nil {
			return "", err
		}
		if why != "" {
			return why, nil
		}
	}
	return "", nil
}

// whyPending is empty once an add-on's provider has installed its latest spec.
func whyPending(addon *owned.Object) (string, error) {
	read, err := owned.As[struct {
		Status struct {
			ObservedGeneration int64              `json:"observedGeneration"`
			Conditions         []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}](addon)
	kind := "Ready"
	if addon.GroupVersionKind() == plan.ResourceSet {
		kind = addonsv1.ClusterResourceSetResourcesAppliedCondition
	}
	switch done := meta.FindStatusCondition(read.Status.Conditions, kind); {
	case done == nil || read.Status.ObservedGeneration != addon.GetGeneration():
		return fmt.Sprintf("%s %s has not been acted on yet", addon.GetKind(), addon.GetName()), err
	case done.Status != metav1.ConditionTrue:
		return fmt.Sprintf("%s %s is at %s: %s", addon.GetKind(), addon.GetName(), done.Reason, done.Message), err
	}
	return "", err
}

// whyUnready asks the workload cluster, until the CNI has been ready once for this spec.
func (p *pass) whyUnready(ctx context.Context) string {
	last := meta.FindStatusCondition(p.Object.Status.Conditions, cniCondition)
	if p.Object.Spec.CNI.None || last != nil && last.Status == metav1.ConditionTrue && last.ObservedGeneration == p.Object.Generation {
		return ""
	}
	cluster := client.ObjectKeyFromObject(p.Object)
	p.workloads.Want(wanter(cluster), cluster)
	workload, err := p.workloads.GetUncachedClient(ctx, cluster)
	why := "the cluster's API server has not been reached yet"
	if err == nil {
		if why, err = p.readCNI(ctx, workload); err != nil {
			why = err.Error()
		}
	}
	if why != "" {
		p.Wait(poll)
	}
	return why
}

func (p *pass) readCNI(ctx context.Context, workload client.Reader) (string, error) {
	if namespace, name, named := strings.Cut(p.wanted.DaemonSet, "/"); named {
		set, err := objects.Find[appsv1.DaemonSet](ctx, workload, namespace, name)
		if set == nil {
			return "the cluster has no DaemonSet " + p.wanted.DaemonSet, err
		}
		status := set.Status
		if ready := min(status.UpdatedNumberScheduled, status.NumberAvailable); status.ObservedGeneration != set.Generation || ready == 0 || ready < status.DesiredNumberScheduled {
			return fmt.Sprintf("DaemonSet %s has %d of %d pods updated and available", p.wanted.DaemonSet, ready, status.DesiredNumberScheduled), nil
		}
		return "", nil
	}
	var list corev1.NodeList
	err := workload.List(ctx, &list)
	for _, node := range list.Items {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
				return fmt.Sprintf("Node %s is not ready: %s", node.Name, condition.Message), nil
			}
		}
	}
	return "", err
}

package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// addonChanges come before the control plane is available, because it may not become so without them: with an external
// cloud provider a Node has no address until the cloud controller runs, and Cluster API reaches etcd through the Node.
func addonChanges(o observed) changes {
	// The control plane's phase applies the mirrors' logins. An old one stays while a worker node could still be made with
	// it. A new control-plane machine always has the latest.
	keep := slices.Concat(o.wanted.Addons, o.wanted.ControlPlane)
	for _, template := range o.configTemplates {
		for _, file := range template.Spec.Template.Spec.Files {
			keep = append(keep, owned.Named(plan.Secret, file.ContentFrom.Secret.Name))
		}
	}
	// A driver's config stays as it is while the site's settings are unknown, as they are just after a clusterctl move.
	for _, name := range o.wanted.LeftOut {
		keep = append(keep, owned.Named(plan.Secret, name))
	}
	return changes{
		apply:            o.wanted.Addons,
		skipMissingKinds: true,
		prune:            []schema.GroupVersionKind{plan.HelmChartProxy, plan.ResourceSet, plan.Secret},
		keep:             keep,
	}
}

// decideAddonsApplied reports a missing add-on provider without holding up the control plane.
func decideAddonsApplied(o observed, d *decision) (condition.Condition, error) {
	err := o.results[addonsApplied].err
	if errors.Is(err, owned.ErrNotInstalled) {
		return decideError(o, d, err), nil
	}
	if len(o.wanted.LeftOut) > 0 {
		return whyNoSiteSettings(o), err
	}
	return condition.Applied.Good("the add-ons are as planned"), err
}

// whyNoSiteSettings explains why a built-in driver has no config yet.
func whyNoSiteSettings(o observed) condition.Condition {
	why := "it has not reported yet"
	if o.latheCluster != nil {
		ready := meta.FindStatusCondition(o.latheCluster.Status.Conditions, infrav1.ReadyCondition)
		switch {
		case ready == nil:
		case ready.Status == metav1.ConditionTrue:
			why = "it is ready without them, so upgrade lathe-server"
		default:
			why = "it is at " + ready.Reason + ": " + ready.Message
		}
	}
	return condition.WaitingForClusterInfrastructure.Waiting("the built-in drivers need the LatheCluster's status.siteSettings, and %s", why)
}

// oldestVersion returns the oldest Kubernetes version that a control plane's machines have, or "" if there are none.
func oldestVersion(controlPlanes []controlplanev1.KubeadmControlPlane) string {
	var oldest *version.Version
	for _, controlPlane := range controlPlanes {
		for _, text := range plan.MachineVersions(controlPlane) {
			parsed, err := version.ParseSemantic(text)
			if err == nil && (oldest == nil || parsed.LessThan(oldest)) {
				oldest = parsed
			}
		}
	}
	if oldest == nil {
		return ""
	}
	return "v" + oldest.String()
}

// decideCNIReady holds up the worker nodes only for a missing provider, since a CNI may need them to become ready.
func decideCNIReady(o observed, d *decision) (condition.Condition, error) {
	addons := o.results[addonsApplied]
	if addons.err != nil {
		return condition.Condition{}, addons.err
	}
	for _, addon := range addons.live {
		why, err := whyNotInstalled(addon)
		if err != nil {
			return condition.Condition{}, err
		}
		if why != "" {
			return condition.WaitingForCNI.Waiting("%s", why), nil
		}
	}
	if o.plan.Spec.CNI.None {
		return condition.Ready.Good("the plan installs no CNI"), nil
	}

	// The workload cluster is read only until the CNI has been ready once for this spec.
	stored := meta.FindStatusCondition(o.plan.Status.Conditions, cniReady)
	wasReady := stored != nil && stored.Status == metav1.ConditionTrue && stored.ObservedGeneration == o.plan.Generation
	isRecent := o.cni.Succeeded() && o.now.Before(o.cni.Next(pollInterval))
	isReady := isRecent && o.cni.Answer.cniUnready == ""
	if wasReady || isReady {
		return condition.Ready.Good("the CNI has rolled out"), nil
	}

	d.needsConnection = true
	const unreached = "the cluster's API server has not been reached yet"
	if !o.connected {
		d.requeueBy(o.now.Add(pollInterval))
		return condition.WaitingForCNI.Waiting(unreached), nil
	}
	if due := o.cni.Next(pollInterval); o.now.Before(due) {
		d.requeueBy(due)
	} else {
		d.action = readCNI
	}
	message := cmp.Or(o.cni.Answer.cniUnready, unreached)
	if o.cni.Err != nil {
		message = o.cni.Err.Error()
	}
	return condition.WaitingForCNI.Waiting("%s", message), nil
}

// addonStatus has what a HelmChartProxy and a ClusterResourceSet both report.
type addonStatus struct {
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// whyNotInstalled is empty once an add-on's provider has installed its latest spec.
func whyNotInstalled(addon *owned.Object) (string, error) {
	conditionType := clusterv1.ReadyCondition
	switch addon.GroupVersionKind() {
	case plan.Secret:
		// It only holds objects for a ClusterResourceSet.
		return "", nil
	case plan.ResourceSet:
		conditionType = addonsv1.ClusterResourceSetResourcesAppliedCondition
	}
	name := addon.GetKind() + " " + addon.GetName()
	read, err := owned.As[addonStatus](addon)
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", name, err)
	}
	installed := meta.FindStatusCondition(read.Status.Conditions, conditionType)
	if installed == nil || read.Status.ObservedGeneration != addon.GetGeneration() {
		return name + " has not been acted on yet", nil
	}
	if installed.Status != metav1.ConditionTrue {
		return fmt.Sprintf("%s is at %s: %s", name, installed.Reason, installed.Message), nil
	}
	return "", nil
}

package plan

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// origin says that an object's field, with all below it, comes from a field of the plan. A field that starts with a dot
// is below the object's source, and an empty one means that the plan has none for it.
type origin struct{ path, field string }

// origins is by the object's kind, and the first that matches applies. Any other kind comes from its source as a whole.
var origins = map[string][]origin{
	Cluster.Kind: {{"spec.clusterNetwork", "spec.network"}},
	LatheCluster.Kind: {
		{"spec.controlPlaneEndpoint", "spec.endpoint"},
		{"spec.site", "spec.site"},
		{"spec.scope", "spec.scope"},
	},
	KubeadmControlPlane.Kind: {
		{"spec.replicas", ".replicas"},
		{"spec.version", "spec.version"},
		{"spec.rollout.before", ".rollout.before"},
		{"spec.rollout", ".rollout"},
		{"spec.kubeadmConfigSpec.users", "spec.sshKeys or spec.controlPlane.kubeadm"},
		{"spec.kubeadmConfigSpec.ntp", "spec.ntpServers or spec.controlPlane.kubeadm"},
		{"spec.kubeadmConfigSpec.clusterConfiguration.apiServer.certSANs", ".certSANs"},
		{"spec.kubeadmConfigSpec", ".kubeadm"},
		{"spec.machineTemplate.spec.infrastructureRef", ".machine"},
		{"spec.machineTemplate.spec.deletion.nodeDeletionTimeoutSeconds", ""},
		{"spec.machineTemplate.spec.deletion", ".deletion"},
	},
	MachineDeployment.Kind: {
		{"metadata.annotations." + clusterv1.AutoscalerMinSizeAnnotation, ".autoscale.min"},
		{"metadata.annotations." + clusterv1.AutoscalerMaxSizeAnnotation, ".autoscale.max"},
		{"metadata.annotations." + capacityAnnotationPrefix + "labels", ".labels"},
		{"metadata.annotations." + capacityAnnotationPrefix + "taints", ".taints"},
		{"spec.replicas", ".replicas"},
		{"spec.rollout", ".rollout"},
		{"spec.template.metadata.labels", ".labels"},
		{"spec.template.spec.version", "spec.version"},
		{"spec.template.spec.failureDomain", ".failureDomain"},
		{"spec.template.spec.bootstrap", ".kubeadm"},
		{"spec.template.spec.infrastructureRef", ".machine"},
		{"spec.template.spec.deletion.nodeDeletionTimeoutSeconds", ""},
		{"spec.template.spec.deletion", ".deletion"},
	},
	MachineTemplate.Kind: {{"spec", ".machine"}},
	ConfigTemplate.Kind: {
		{"spec.template.spec.joinConfiguration.nodeRegistration.taints", ".taints"},
		{"spec", ".kubeadm"},
	},
	MachineHealthCheck.Kind: {
		{"spec.checks.nodeStartupTimeoutSeconds", ".healthCheck.nodeStartupTimeoutSeconds"},
		{"spec.checks.unhealthyNodeConditions", ".healthCheck.unhealthyNodeConditions"},
		{"spec.remediation.triggerIf", ".healthCheck.unhealthyLessThanOrEqualTo"},
		{"spec.remediation.templateRef", "spec.remediation"},
	},
}

// FieldFor returns the field of the plan that sets a field of one of its objects, or "" if there is none. path has the
// keys that lead to that field, with dots between them.
func (o *Objects) FieldFor(object *unstructured.Unstructured, path string) string {
	source := o.SourceOf(object)
	known, hasOrigins := origins[object.GetKind()]
	i := slices.IndexFunc(known, func(from origin) bool { return strings.HasPrefix(path+".", from.path+".") })
	switch {
	case i < 0 && strings.HasPrefix(path, "metadata."):
		return ""
	case !hasOrigins:
		return source
	case i < 0 && object.GroupVersionKind() == LatheCluster:
		// The backend's block is at the same path in the plan.
		return path
	case i < 0:
		return ""
	case known[i].field == ".failureDomain" && object.GetLabels()[groupLabel] != "":
		return source + ".failureDomains"
	case strings.HasPrefix(known[i].field, "."):
		return source + known[i].field
	default:
		return known[i].field
	}
}

// SourceOf returns the part of the plan that one of its objects is made from, such as spec.workers[0].
func (o *Objects) SourceOf(object *unstructured.Unstructured) string {
	kind, name := object.GroupVersionKind(), object.GetName()
	isObject := func(other *unstructured.Unstructured) bool {
		return other.GroupVersionKind() == kind && other.GetName() == name
	}
	suffix := strings.TrimPrefix(name, o.Infrastructure.GetName())
	for _, g := range o.workerGroups {
		if slices.ContainsFunc(g.objects, isObject) || (kind == MachineHealthCheck && suffix == "-"+g.Name) {
			return g.path
		}
	}
	if slices.ContainsFunc(o.Addons, isObject) {
		return addonSource(suffix)
	}
	switch {
	case kind == Cluster, kind == LatheCluster:
		return "spec"
	case kind == RemediationTemplate:
		return "spec.remediation"
	case kind == Secret:
		return "spec.registryMirrors"
	case isObject(o.workerHealthChecks[0].object):
		return "spec.workers[*]"
	default:
		return "spec.controlPlane"
	}
}

// addonSource goes by what follows the plan's name in the name of an add-on's object.
func addonSource(suffix string) string {
	switch {
	case strings.HasPrefix(suffix, "-cloud-controller"):
		return "spec.cloudController"
	case strings.HasPrefix(suffix, "-csi"):
		return "spec.csi"
	default:
		return "spec.cni"
	}
}

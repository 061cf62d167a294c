package operator

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

// clusterctlLabel is on everything that clusterctl has installed. It finds nothing else when it upgrades or deletes a provider.
const clusterctlLabel = "clusterctl.cluster.x-k8s.io"

// enforcedFields must be exactly as in the manifests. Those spell out every default, so any difference is drift.
var enforcedFields = []string{"rules", "aggregationRule", "subjects", "roleRef", "webhooks", "automountServiceAccountToken"}

// allocatedFields are the fields of a Service's spec that the API server fills in.
var allocatedFields = []string{"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"}

// observedInstallation is what the repairer has read for one object. A field is nil if there is no such object.
type observedInstallation struct {
	// deployment is the operator's own.
	deployment *metav1.PartialObjectMetadata
	namespace  *corev1.Namespace
	live       *unstructured.Unstructured
}

// isBeingUninstalled reports whether the operator's Deployment is gone or going. The operator's pod outlives it for a
// moment, and must not bring back what the uninstall deletes meanwhile.
func (o observedInstallation) isBeingUninstalled() bool {
	return o.deployment == nil || o.deployment.DeletionTimestamp != nil
}

type repairAction int

const (
	leaveAlone repairAction = iota
	waitForDeployment
	createObject
	updateObject
	// replaceObject deletes the object and creates it again.
	replaceObject
)

// repairDecision has an object to write, and an event to record after that, if its action is a write.
type repairDecision struct {
	action repairAction
	object *unstructured.Unstructured
	event  *event
}

// decideRepair says how to make one object match the manifests.
func decideRepair(m *manifests, desired *unstructured.Unstructured, observed observedInstallation) repairDecision {
	if observed.isBeingUninstalled() {
		return repairDecision{action: waitForDeployment}
	}
	// The namespace stands for the whole installation: a newer release may have removed the object on purpose.
	if isOffLimits(m, observed.namespace) {
		return repairDecision{action: leaveAlone}
	}

	desired = desired.DeepCopy()
	if value, found := observed.deployment.Labels[clusterctlLabel]; found {
		desired.SetLabels(labels.Merge(desired.GetLabels(), labels.Set{clusterctlLabel: value}))
	}
	repaired := func(how string) *event {
		return warning("Repaired", "%s %s %s", desired.GetKind(), desired.GetName(), how)
	}
	live := observed.live
	if live == nil {
		return repairDecision{action: createObject, object: desired, event: repaired("was missing, and has been made again")}
	}
	if isOffLimits(m, live) {
		return repairDecision{action: leaveAlone}
	}

	corrected := withoutDrift(live, desired)
	if equality.Semantic.DeepEqual(live, corrected) {
		return repairDecision{action: leaveAlone}
	}
	if differsInImmutableField(live, desired) {
		desired.SetLabels(corrected.GetLabels())
		desired.SetAnnotations(corrected.GetAnnotations())
		return repairDecision{action: replaceObject, object: desired, event: repaired("differed in a field that cannot change, and has been replaced")}
	}
	return repairDecision{action: updateObject, object: corrected, event: repaired("had changed, and has been put back")}
}

// isOffLimits reports whether an object is being deleted, or belongs to a newer release.
func isOffLimits(m *manifests, object metav1.Object) bool {
	return object.GetDeletionTimestamp() != nil || m.isFromNewerRelease(object)
}

// withoutDrift returns the live object as it should be. It keeps the labels and annotations that others have added.
func withoutDrift(live, desired *unstructured.Unstructured) *unstructured.Unstructured {
	corrected := live.DeepCopy()
	corrected.SetLabels(labels.Merge(live.GetLabels(), desired.GetLabels()))
	corrected.SetAnnotations(labels.Merge(live.GetAnnotations(), desired.GetAnnotations()))
	desiredFields := desired.DeepCopy().Object
	for _, key := range enforcedFields {
		if desiredFields[key] == nil {
			delete(corrected.Object, key)
		} else {
			corrected.Object[key] = desiredFields[key]
		}
	}
	if desired.GetKind() == "Service" {
		spec := desiredFields["spec"].(map[string]any)
		for _, key := range allocatedFields {
			value, found, _ := unstructured.NestedFieldCopy(live.Object, "spec", key)
			if found && spec[key] == nil {
				spec[key] = value
			}
		}
		corrected.Object["spec"] = spec
	}
	// The manifests have no caBundle. The issuer or cert-manager injects it, so it is not drift.
	for _, config := range webhookClientConfigs(live) {
		if bundle, found := config["caBundle"].(string); found {
			setCABundle(corrected, bundle)
			break
		}
	}
	return corrected
}

// differsInImmutableField looks at whether a Service is headless, and at a binding's role.
func differsInImmutableField(live, desired *unstructured.Unstructured) bool {
	return isHeadless(live) != isHeadless(desired) || !equality.Semantic.DeepEqual(live.Object["roleRef"], desired.Object["roleRef"])
}

func isHeadless(service *unstructured.Unstructured) bool {
	address, _, _ := unstructured.NestedString(service.Object, "spec", "clusterIP")
	return address == corev1.ClusterIPNone
}

// webhookClientConfigs returns each webhook's clientConfig, not a copy of it. It returns none for other kinds.
func webhookClientConfigs(configuration *unstructured.Unstructured) []map[string]any {
	var configs []map[string]any
	hooks, _ := configuration.Object["webhooks"].([]any)
	for _, hook := range hooks {
		configs = append(configs, hook.(map[string]any)["clientConfig"].(map[string]any))
	}
	return configs
}

func setCABundle(configuration *unstructured.Unstructured, base64PEM string) {
	for _, config := range webhookClientConfigs(configuration) {
		config["caBundle"] = base64PEM
	}
}

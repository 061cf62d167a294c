package operator

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

func TestEachKindOfDrift(t *testing.T) {
	embedded, err := readManifests(usual)
	require.NoError(t, err)
	var (
		role     = embedded.find("ClusterRole", "lathe-system-controller")
		binding  = embedded.find("ClusterRoleBinding", "lathe-system-controller")
		headless = embedded.find("Service", "lathe-workers")
		service  = embedded.find("Service", "lathe-webhooks")
		webhooks = embedded.find("ValidatingWebhookConfiguration", "lathe")
		newer    = map[string]string{revisionAnnotation: "1000"}
		deleted  = &metav1.Time{Time: start}
	)
	set := func(object *unstructured.Unstructured, value string, path ...string) {
		require.NoError(t, unstructured.SetNestedField(object.Object, value, path...))
	}
	for name, test := range map[string]struct {
		desired *unstructured.Unstructured
		// arrange starts from an installation that is as released.
		arrange func(o *observedInstallation)
		action  repairAction
		// extraLabels are those that the written object has besides the manifests' own.
		extraLabels labels.Set
	}{
		"no drift":      {desired: role, arrange: func(*observedInstallation) {}, action: leaveAlone},
		"missing":       {desired: role, arrange: func(o *observedInstallation) { o.live = nil }, action: createObject},
		"rules removed": {desired: role, arrange: func(o *observedInstallation) { delete(o.live.Object, "rules") }, action: updateObject},
		"a field added": {desired: role, arrange: func(o *observedInstallation) { o.live.Object["aggregationRule"] = map[string]any{} }, action: updateObject},
		"another's label in place of Lathe's": {
			desired: role, arrange: func(o *observedInstallation) { o.live.SetLabels(labels.Set{"team": "a"}) },
			action: updateObject, extraLabels: labels.Set{"team": "a"},
		},
		"installed by clusterctl": {
			desired: role, arrange: func(o *observedInstallation) { o.deployment.Labels = labels.Set{clusterctlLabel: ""} },
			action: updateObject, extraLabels: labels.Set{clusterctlLabel: ""},
		},
		"bound to another role": {
			desired: binding,
			arrange: func(o *observedInstallation) {
				set(o.live, "admin", "roleRef", "name")
				set(o.live, "a", "metadata", "labels", "team")
			},
			action: replaceObject, extraLabels: labels.Set{"team": "a"},
		},
		"no longer headless":   {desired: headless, arrange: func(o *observedInstallation) { set(o.live, "10.0.0.1", "spec", "clusterIP") }, action: replaceObject},
		"an allocated address": {desired: service, arrange: func(o *observedInstallation) { set(o.live, "10.0.0.1", "spec", "clusterIP") }, action: leaveAlone},
		"an injected bundle":   {desired: webhooks, arrange: func(o *observedInstallation) { setCABundle(o.live, "YQ==") }, action: leaveAlone},
		"a newer release's":    {desired: role, arrange: func(o *observedInstallation) { o.live.SetAnnotations(newer) }, action: leaveAlone},
		"being deleted": {
			desired: role,
			arrange: func(o *observedInstallation) {
				o.live.SetDeletionTimestamp(deleted)
				o.live.SetLabels(nil)
			},
			action: leaveAlone,
		},
		"removed by an upgrade": {
			desired: role,
			arrange: func(o *observedInstallation) {
				o.namespace.Annotations = newer
				o.live = nil
			},
			action: leaveAlone,
		},
		"removed with the namespace": {
			desired: role,
			arrange: func(o *observedInstallation) {
				o.namespace.DeletionTimestamp = deleted
				o.live = nil
			},
			action: leaveAlone,
		},
		"the Deployment is gone":  {desired: role, arrange: func(o *observedInstallation) { *o = observedInstallation{} }, action: waitForDeployment},
		"the Deployment is going": {desired: role, arrange: func(o *observedInstallation) { o.deployment.DeletionTimestamp = deleted }, action: waitForDeployment},
	} {
		t.Run(name, func(t *testing.T) {
			observed := observedInstallation{deployment: metadataOf(deploymentKind), namespace: &corev1.Namespace{}, live: test.desired.DeepCopy()}
			test.arrange(&observed)
			want := test.desired.DeepCopy()
			want.SetLabels(labels.Merge(want.GetLabels(), test.extraLabels))

			decision := decideRepair(embedded, test.desired, observed)
			require.Equal(t, test.action, decision.action)
			if test.action != leaveAlone && test.action != waitForDeployment {
				assert.Equal(t, want, decision.object)
				assert.Equal(t, "Repaired", decision.event.reason)
			}
		})
	}
}

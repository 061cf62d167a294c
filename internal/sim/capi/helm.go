package capi

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
)

// InstallForeign installs another project's kind: its real CRD if LATHE_TEST_DATA names a folder that has it under
// crds, and otherwise one without a schema.
func (m *Management) InstallForeign(kind schema.GroupVersionKind, plural string) error {
	crd := kube.OpenCRD(kind.Group, kind.Version, kind.Kind, plural, apiextensions.NamespaceScoped)
	crd.Spec.Versions[0].Subresources = &apiextensions.CustomResourceSubresources{Status: &apiextensions.CustomResourceSubresourceStatus{}}
	if data := os.Getenv("LATHE_TEST_DATA"); data != "" {
		crd = &apiextensions.CustomResourceDefinition{}
		text, err := os.ReadFile(filepath.Join(data, "crds", kind.Group+"_"+plural+".yaml"))
		if err != nil {
			return err
		}
		if err := yaml.Unmarshal(text, crd); err != nil {
			return fmt.Errorf("reading the CRD of %s: %w", kind.Kind, err)
		}
	}
	metav1.SetMetaDataLabel(&crd.ObjectMeta, "clusterctl.cluster.x-k8s.io", "")
	return m.Install(crd)
}

// RunHelm stands in for the Helm add-on provider, until Close. Each chart becomes a ready DaemonSet of its name.
func (m *Management) RunHelm(workload client.Client) error {
	if err := m.InstallForeign(plan.HelmChartProxy, "helmchartproxies"); err != nil {
		return err
	}
	return m.Run(func(runner manager.Manager) error {
		kind := &unstructured.Unstructured{}
		kind.SetGroupVersionKind(plan.HelmChartProxy)
		return builder.ControllerManagedBy(runner).For(kind, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
				proxy := kind.DeepCopy()
				err := m.Client.Get(ctx, request.NamespacedName, proxy)
				if err == nil {
					err = m.installChart(ctx, workload, proxy)
				}
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}))
	})
}

func (m *Management) installChart(ctx context.Context, workload client.Client, proxy *unstructured.Unstructured) error {
	set, labels := &appsv1.DaemonSet{}, map[string]string{"app": "stand-in"}
	set.Name, _, _ = unstructured.NestedString(proxy.Object, "spec", "chartName")
	set.Namespace, _, _ = unstructured.NestedString(proxy.Object, "spec", "namespace")
	set.Spec = appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "none", Image: "none"}}},
	}}
	if err := client.IgnoreAlreadyExists(workload.Create(ctx, set)); err != nil {
		return err
	}
	const rolledOut = `{"status": {"observedGeneration": 1, "desiredNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1}}`
	if err := workload.Status().Patch(ctx, set, client.RawPatch(types.MergePatchType, []byte(rolledOut))); err != nil {
		return err
	}
	proxy.Object["status"] = map[string]any{"observedGeneration": proxy.GetGeneration(), "conditions": []any{map[string]any{
		"type": "Ready", "status": "True", "reason": "StandIn", "message": "", "lastTransitionTime": metav1.Now().ToUnstructured(),
	}}}
	return m.Client.Status().Update(ctx, proxy)
}

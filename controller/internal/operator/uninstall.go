package operator

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	deploymentName = "lathe-operator"
	// clusterctlLabel is on all that clusterctl has installed. It finds nothing else when it upgrades or deletes a provider.
	clusterctlLabel = "clusterctl.cluster.x-k8s.io"
)

// ownDeployment returns the operator's Deployment, or nil if that is gone or being deleted. The operator's pod outlives
// it for a moment, and must not bring back what an uninstall deletes meanwhile.
func (o operator) ownDeployment(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
	deployment := metadataOf(appsv1.SchemeGroupVersion.WithKind("Deployment"))
	err := o.live.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: deploymentName}, deployment)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the operator's Deployment: %w", err)
	}
	if deployment.DeletionTimestamp != nil {
		return nil, nil
	}
	return deployment, nil
}

// withClusterctlLabel gives a shipped object clusterctl's label if the operator's Deployment has it.
func withClusterctlLabel(shipped *unstructured.Unstructured, deployment metav1.Object) *unstructured.Unstructured {
	value, found := deployment.GetLabels()[clusterctlLabel]
	if !found {
		return shipped
	}
	labelled := shipped.DeepCopy()
	labelled.SetLabels(merged(shipped.GetLabels(), map[string]string{clusterctlLabel: value}))
	return labelled
}

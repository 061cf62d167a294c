package plan

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// apply leaves the port of an endpoint that Lathe made as the site reported it, which may not be the one asked for.
func (p *pass) apply(ctx context.Context, object *owned.Object, options ...client.ApplyOption) (*owned.Object, error) {
	if endpoint := p.Object.Spec.Endpoint; object == p.wanted.Infrastructure && endpoint.Host == "" && endpoint.Port != 0 {
		infra, err := objects.Find[infrav1.LatheCluster](ctx, p.Client, p.Object.Namespace, object.GetName())
		if infra != nil && infra.Spec.Binding != nil && ptr.Deref(infra.Spec.Binding.MadeEndpointPort, 0) == endpoint.Port {
			err = unstructured.SetNestedField(object.Object, int64(infra.Spec.ControlPlaneEndpoint.Port), "spec", "controlPlaneEndpoint", "port")
		}
		if err != nil {
			return nil, err
		}
	}
	return p.keeper.Apply(ctx, p.Object, object, options...)
}

// applyInfrastructure applies the LatheCluster, which has the failure domains. One that was dropped goes with that.
func (p *pass) applyInfrastructure(ctx context.Context) (condition.Condition, error) {
	if err := p.KeepFinalizer(ctx, true); err != nil {
		return condition.Condition{}, err
	}
	_, err := p.apply(ctx, p.wanted.Infrastructure)
	return condition.Applied.Good("LatheCluster " + p.Object.Name + " has them"), err
}

func (p *pass) applyControlPlane(ctx context.Context) (condition.Condition, error) {
	if err := p.annotateMade(); err != nil {
		return condition.Condition{}, err
	}
	for _, object := range p.wanted.ControlPlane {
		live, err := p.apply(ctx, object)
		if err != nil {
			return condition.Condition{}, err
		}
		if object.GroupVersionKind() == plan.KubeadmControlPlane {
			p.controlPlane = live
		}
	}
	// This comes after the Cluster, so that a crash between the two cannot leave a plan that waits for ever.
	if p.Object.Spec.Made == nil {
		p.Object.Spec.Made = new(plan.Defaults)
	}
	return condition.Applied.Good("KubeadmControlPlane " + p.controlPlane.GetName() + " is as planned"), p.Save(ctx)
}

func (p *pass) awaitControlPlane(ctx context.Context) (condition.Condition, error) {
	plane, err := owned.As[controlplanev1.KubeadmControlPlane](p.controlPlane)
	if err != nil {
		return condition.Condition{}, err
	}
	wanted, status := p.Object.Spec.Version, plane.Status
	available := meta.FindStatusCondition(status.Conditions, clusterv1.AvailableCondition)
	why := ""
	switch {
	case status.ObservedGeneration != plane.Generation || available == nil || available.ObservedGeneration != plane.Generation:
		why = "it has not seen its latest spec"
	case available.Status != metav1.ConditionTrue:
		why = cmp.Or(available.Message, available.Reason)
	case !slices.Equal(versionsOf(plane), []string{wanted}):
		why = "not all of its machines have " + wanted
	default:
		return condition.Ready.Good("the control plane is available at " + wanted), nil
	}
	infra, err := p.Infrastructure(ctx, p.cluster)
	if infra != nil {
		if ready := meta.FindStatusCondition(infra.Status.Conditions, infrav1.ReadyCondition); ready != nil && ready.Status != metav1.ConditionTrue {
			why = "its LatheCluster is at " + ready.Reason + ": " + ready.Message
		}
	}
	return condition.Condition{}, cmp.Or(err, error(condition.BlockedError{Condition: condition.WaitingForControlPlane.Waiting("waiting for the control plane: %s", why)}))
}

// versionsOf has the versions that a control plane's machines have.
func versionsOf(plane controlplanev1.KubeadmControlPlane) (versions []string) {
	for _, counted := range plane.Status.Versions {
		versions = append(versions, counted.Version)
	}
	if lowest := plane.Status.Version; len(versions) == 0 && lowest != "" { //nolint:staticcheck // Earlier managers give only this.
		return []string{lowest}
	}
	return versions
}

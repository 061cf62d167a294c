package liveplan

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// dryRun has the API server and its webhooks judge an edit, as the controller does before it applies one.
type dryRun struct {
	client client.Client
	diff   *Diff
	// wasForbidden is set once the diff has a note on missing rights.
	wasForbidden bool
}

// tryPlan tries to save a plan, and gives it the spec that the API server would store.
func (r *dryRun) tryPlan(ctx context.Context, next *infrav1.LatheClusterPlan) error {
	var stored *infrav1.LatheClusterPlan
	// The controller may write the status between the read and the update.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored = next.DeepCopy()
		if !r.diff.Exists {
			return r.client.Create(ctx, stored, client.DryRunAll)
		}
		if err := r.client.Get(ctx, client.ObjectKeyFromObject(next), stored); err != nil {
			return err
		}
		stored.Spec = *next.Spec.DeepCopy()
		return r.client.Update(ctx, stored, client.DryRunAll)
	})
	if err == nil {
		next.Spec = stored.Spec
	}
	return r.record(err)
}

// tryObjects returns each object as it would be stored, with what others have set on it, or else as it was rendered.
func (r *dryRun) tryObjects(ctx context.Context, owner *infrav1.LatheClusterPlan, rendered []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	var applied []*unstructured.Unstructured
	for _, object := range rendered {
		if object.GroupVersionKind() == plan.Secret {
			continue
		}
		stored, err := r.tryObject(ctx, owner, object)
		// The plan reports a missing Helm provider later, and makes the control plane all the same.
		lacksHelm := meta.IsNoMatchError(err) && object.GroupVersionKind() == plan.HelmChartProxy
		if lacksHelm {
			continue
		}
		if err != nil {
			stored = object
		}
		if err := r.record(err); err != nil {
			return nil, fmt.Errorf("trying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		applied = append(applied, stored)
	}
	return applied, nil
}

func (r *dryRun) tryObject(ctx context.Context, owner *infrav1.LatheClusterPlan, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live := object.DeepCopy()
	err := r.client.Get(ctx, client.ObjectKeyFromObject(object), live)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if err == nil && !manifest.Owns(owner, live) {
		r.refuse(fmt.Sprintf("%s %s exists, and belongs to something else", object.GetKind(), object.GetName()))
		return object, nil
	}
	stored := object.DeepCopy()
	options := []client.ApplyOption{client.DryRunAll, client.ForceOwnership, client.FieldOwner(manifest.FieldOwner)}
	err = r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(stored), options...)
	return stored, err
}

// record adds the API server's refusal to the diff, and returns any other error.
func (r *dryRun) record(err error) error {
	// A webhook and the authorizer both answer Forbidden, and only the message tells them apart.
	isDenied := apierrors.IsForbidden(err) && strings.Contains(err.Error(), "denied the request")
	switch {
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), isDenied:
		r.refuse(err.Error())
	case !apierrors.IsForbidden(err):
		return err
	case !r.wasForbidden:
		r.wasForbidden = true
		r.diff.Notes = append(r.diff.Notes, "The API server could not try the edit, so it may still refuse it: "+err.Error())
	}
	return nil
}

func (r *dryRun) refuse(message string) {
	r.diff.Refusals = append(r.diff.Refusals, infrav1.Finding{Field: "spec", Message: message})
}

package machine

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// evacuationRequest is the value of a remediate-machine annotation that the controller has set for an evacuation.
// Cluster API reads only the key. The value tells this request from a user's, and is stored data.
const evacuationRequest = "lathe.cluster.x-k8s.io/evacuation"

func hasOwnRemediationRequest(machine *clusterv1.Machine) bool {
	return machine.Annotations[clusterv1.RemediateMachineAnnotation] == evacuationRequest
}

func isOwnedByKubeadmControlPlane(machine *clusterv1.Machine) bool {
	owner := metav1.GetControllerOf(machine)
	return owner != nil && owner.Kind == "KubeadmControlPlane"
}

// requestReplacement asks a control plane to replace one of its Machines. It sets the two conditions that a
// MachineHealthCheck would, so none is needed. The annotation keeps a health check that does exist from resetting them.
func (r *reconciler) requestReplacement(ctx context.Context, o *observed) (answer, error) {
	isRollingOut, err := r.rollOutSingleReplica(ctx, o)
	if err != nil {
		return answer{}, err
	}
	if isRollingOut {
		return answer{waitingFor: "the control plane to roll out a new Machine"}, nil
	}
	if err := r.markForEvacuation(ctx, o.machine); err != nil {
		return answer{}, err
	}

	result := answer{waitingFor: "the control plane to replace its Machine"}
	err = r.patchConditions(ctx, o.machine, func(conditions *[]metav1.Condition) {
		if !meta.IsStatusConditionFalse(*conditions, clusterv1.MachineHealthCheckSucceededCondition) {
			meta.SetStatusCondition(conditions, metav1.Condition{
				Type: clusterv1.MachineHealthCheckSucceededCondition, Status: metav1.ConditionFalse, ObservedGeneration: o.machine.Generation,
				Reason: objects.EvacuatingReason, Message: "The machine's host is being drained",
			})
		}
		// From here on this condition is the owner's, which says in it why it holds back.
		remediated := meta.FindStatusCondition(*conditions, clusterv1.MachineOwnerRemediatedCondition)
		switch {
		case remediated == nil || remediated.Status != metav1.ConditionFalse:
			meta.SetStatusCondition(conditions, metav1.Condition{
				Type: clusterv1.MachineOwnerRemediatedCondition, Status: metav1.ConditionFalse, ObservedGeneration: o.machine.Generation,
				Reason: clusterv1.MachineOwnerRemediatedWaitingForRemediationReason, Message: "Waiting for remediation",
			})
		case remediated.Reason != clusterv1.MachineOwnerRemediatedWaitingForRemediationReason:
			result.waitingFor = "the control plane to replace its Machine: " + remediated.Message
		}
	})
	return result, err
}

// rollOutSingleReplica handles a KubeadmControlPlane of one replica, which refuses to remediate. A rollout adds the new
// Machine before it removes the old. It returns false for any other owner.
func (r *reconciler) rollOutSingleReplica(ctx context.Context, o *observed) (bool, error) {
	if !isOwnedByKubeadmControlPlane(o.machine) {
		return false, nil
	}
	owner := metav1.GetControllerOf(o.machine)
	plane := &unstructured.Unstructured{}
	plane.SetAPIVersion("controlplane.cluster.x-k8s.io/v1beta2")
	plane.SetKind(owner.Kind)
	if err := r.APIReader.Get(ctx, client.ObjectKey{Namespace: o.machine.Namespace, Name: owner.Name}, plane); err != nil {
		return false, fmt.Errorf("reading KubeadmControlPlane %s: %w", owner.Name, err)
	}
	replicas, _, _ := unstructured.NestedInt64(plane.Object, "spec", "replicas")
	if replicas != 1 {
		return false, nil
	}

	changed := plane.DeepCopy()
	// A rollout replaces the Machines that are older than this time, which is stored in whole seconds.
	after := o.evacuation.StartedAt.UTC().Format(time.RFC3339)
	if err := unstructured.SetNestedField(changed.Object, after, "spec", "rollout", "after"); err != nil {
		return false, err
	}
	if equality.Semantic.DeepEqual(plane, changed) {
		return true, nil
	}
	if err := r.Client.Patch(ctx, changed, client.MergeFrom(plane)); err != nil {
		return false, fmt.Errorf("starting a rollout of KubeadmControlPlane %s: %w", owner.Name, err)
	}
	return true, nil
}

// markForEvacuation never takes over a request for remediation that a user has made.
func (r *reconciler) markForEvacuation(ctx context.Context, machine *clusterv1.Machine) error {
	return r.patchAnnotations(ctx, machine, func(current *clusterv1.Machine) {
		if !annotations.HasRemediateMachine(current) {
			metav1.SetMetaDataAnnotation(&current.ObjectMeta, clusterv1.RemediateMachineAnnotation, evacuationRequest)
		}
	})
}

// withdrawRemediation undoes requestReplacement and markForEvacuation. Conditions that a health check has taken over
// are left to it.
func (r *reconciler) withdrawRemediation(ctx context.Context, machine *clusterv1.Machine) error {
	err := r.patchConditions(ctx, machine, func(conditions *[]metav1.Condition) {
		checked := meta.FindStatusCondition(*conditions, clusterv1.MachineHealthCheckSucceededCondition)
		if checked != nil && checked.Reason == objects.EvacuatingReason {
			meta.RemoveStatusCondition(conditions, clusterv1.MachineHealthCheckSucceededCondition)
			meta.RemoveStatusCondition(conditions, clusterv1.MachineOwnerRemediatedCondition)
		}
	})
	if err != nil {
		return err
	}
	return r.patchAnnotations(ctx, machine, func(current *clusterv1.Machine) {
		if hasOwnRemediationRequest(current) {
			delete(current.Annotations, clusterv1.RemediateMachineAnnotation)
		}
	})
}

// skipMachineDrain makes Cluster API delete a Machine without waiting any longer for its pods and their volumes.
func (r *reconciler) skipMachineDrain(ctx context.Context, machine *clusterv1.Machine) error {
	return r.patchAnnotations(ctx, machine, func(current *clusterv1.Machine) {
		metav1.SetMetaDataAnnotation(&current.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation, "")
		metav1.SetMetaDataAnnotation(&current.ObjectMeta, clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation, "")
	})
}

func (r *reconciler) patchAnnotations(ctx context.Context, machine *clusterv1.Machine, edit func(*clusterv1.Machine)) error {
	return r.editMachine(ctx, machine, edit, func(changed *clusterv1.Machine, patch client.Patch) error {
		return r.Client.Patch(ctx, changed, patch)
	})
}

func (r *reconciler) patchConditions(ctx context.Context, machine *clusterv1.Machine, edit func(*[]metav1.Condition)) error {
	editStatus := func(current *clusterv1.Machine) { edit(&current.Status.Conditions) }
	return r.editMachine(ctx, machine, editStatus, func(changed *clusterv1.Machine, patch client.Patch) error {
		return r.Client.Status().Patch(ctx, changed, patch)
	})
}

// editMachine edits the API server's latest copy of a Machine, since the cache has only a part of its status. It writes
// nothing if the edit changes nothing, or the Machine is gone.
func (r *reconciler) editMachine(
	ctx context.Context, machine *clusterv1.Machine, edit func(*clusterv1.Machine), write func(*clusterv1.Machine, client.Patch) error,
) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var current clusterv1.Machine
		if err := r.APIReader.Get(ctx, client.ObjectKeyFromObject(machine), &current); err != nil {
			return err
		}
		changed := current.DeepCopy()
		edit(changed)
		if current.UID != machine.UID || equality.Semantic.DeepEqual(&current, changed) {
			return nil
		}
		return write(changed, client.MergeFromWithOptions(&current, client.MergeFromWithOptimisticLock{}))
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing Machine %s: %w", machine.Name, err)
	}
	return nil
}

package machine

import (
	"sigs.k8s.io/cluster-api/util/annotations"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// decideFailed is for a VM that will not recover. It asks for a replacement if one could do better.
func decideFailed(o *observed, failure infrav1.Failure) decision {
	d := decision{failure: &failure}
	if next := replacementAction(o); failure.Replace && next != "" {
		d.schedule(o, next, o.now)
	}
	// The failure matters more than an error that schedule has put there.
	d.provisioned = condition.Reason(failure.Reason).Trouble("%s", failure.Message)
	return d
}

// replacementAction returns the action that gets a Machine replaced, or none if that is under way. The Machine is
// deleted if the user has asked for that. Otherwise it is marked for its MachineHealthCheck to remediate.
func replacementAction(o *observed) action {
	switch {
	case o.machine == nil || o.machine.DeletionTimestamp != nil:
		return ""
	case isDeletedOnFailure(o):
		return deleteOwnerMachine
	case annotations.HasRemediateMachine(o.machine):
		return ""
	default:
		return markForRemediation
	}
}

func isDeletedOnFailure(o *observed) bool {
	return objects.IsAnnotated(o.object, infrav1.DeleteOnFailureAnnotation) || objects.IsAnnotated(o.machine, infrav1.DeleteOnFailureAnnotation)
}

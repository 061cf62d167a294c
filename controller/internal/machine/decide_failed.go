package machine

import (
	"sigs.k8s.io/cluster-api/util/annotations"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// decideFailed is for a VM that will not recover. If a replacement could do better, its Machine is marked for its
// MachineHealthCheck to remediate, or deleted if the user has asked for that.
func decideFailed(o *observed, failure infrav1.Failure) decision {
	d := decision{failure: &failure}
	switch {
	case !failure.Replace || o.machine == nil || o.machine.DeletionTimestamp != nil:
		// There is nothing to replace.
	case objects.IsAnnotated(o.object, infrav1.DeleteOnFailureAnnotation), objects.IsAnnotated(o.machine, infrav1.DeleteOnFailureAnnotation):
		d.schedule(o, deleteOwnerMachine, o.now)
	case !annotations.HasRemediateMachine(o.machine):
		d.schedule(o, markForRemediation, o.now)
	}
	// The failure matters more than an error that schedule has put there.
	d.provisioned = condition.Reason(failure.Reason).Trouble("%s", failure.Message)
	return d
}

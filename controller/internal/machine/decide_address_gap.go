package machine

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// waitingForAddress is a worker's reason for a VM that is on and has no address.
	waitingForAddress = "WAITING_FOR_ADDRESS"
	// maxAddressGap is how long a machine stays Ready without an address. A guest that never gets a network looks like a
	// gap too, because KubeVirt reports the pod's address until the guest's agent answers without one.
	maxAddressGap = 5 * time.Minute
)

// noAddressSince returns the value of status.noAddressSince after a report. The report may be nil.
func noAddressSince(o *observed, vm *lathev1.Machine) metav1.Time {
	stored := o.object.Status.NoAddressSince
	switch {
	case vm == nil:
		return stored
	case vm.GetReason() != waitingForAddress || !hasRun(o, vm):
		return metav1.Time{}
	case stored.IsZero():
		return metav1.NewTime(o.now).Rfc3339Copy()
	default:
		return stored
	}
}

// decideAddressGap keeps a running machine Ready while its platform reports no address, as happens when the guest's
// agent restarts. A worker keeps no history, so it cannot tell that from a first boot. A VM that was stopped or
// restarted has been reported so in between, and stays not Ready until it has an address.
//
// It returns the recheck that ends the gap, if there is one.
func decideAddressGap(o *observed, d *decision) dueAction {
	since := noAddressSince(o, d.vm)
	end := since.Add(maxAddressGap)
	if since.IsZero() || !o.now.Before(end) || d.vm.GetMustLeaveHost() {
		return dueAction{}
	}
	// A VM stays on while its guest reboots or shuts down, so only the power request tells that from a gap.
	if isPowerInProgress(d.vm) || since.Time.Before(endOfPowerEffects(d.vm)) {
		return dueAction{}
	}
	stored := o.object.Status.Conditions
	provisioned := meta.FindStatusCondition(stored, infrav1.ProvisionedCondition)
	switch {
	// After an outage or a move, nobody knows whether the VM has been running all along.
	case provisioned == nil || provisioned.Status == metav1.ConditionUnknown:
		d.provisioned = d.provisioned.AsUnknown()
	case provisioned.Status == metav1.ConditionTrue:
		d.provisioned = condition.Reason(provisioned.Reason).Good("the machine is on, and the platform reports no address for now")
	default:
		return dueAction{}
	}
	// Until a bootstrap is confirmed, its report repeats the machine's reason.
	bootstrapped := meta.FindStatusCondition(stored, infrav1.BootstrappedCondition)
	wasBootstrapped := bootstrapped != nil && bootstrapped.Status == metav1.ConditionTrue
	if wasBootstrapped && d.vm.GetBootstrap().GetReason() == waitingForAddress {
		d.bootstrapped = condition.Reason(bootstrapped.Reason).Good("the guest has started with its data")
	}
	return dueAction{action: recheck, at: end}
}

package machine

import (
	"cmp"

	"k8s.io/utils/ptr"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// withStatus returns the object with the status that a decision gives it, and whether Ready has a new status or reason.
func withStatus(o *observed, d decision) (object *infrav1.LatheMachine, readyChanged bool) {
	object = o.object.DeepCopy()
	status := &object.Status
	objects.SetPausedCondition(object, &status.Progress, o.isPaused())
	if o.isPaused() {
		return object, false
	}

	if hasRun(o, d.vm) {
		status.Initialization.Provisioned = new(true)
	}
	status.Addresses = ownAddresses(reportedAddresses(d.vm), status.Addresses, virtualIP(o.cluster, object.Spec))
	status.NoAddressSince = noAddressSince(o, d.vm)
	status.FailureDomain = cmp.Or(d.vm.GetFailureDomain(), status.FailureDomain)
	status.Failure = cmp.Or(d.failure, status.Failure)

	bootstrapped := d.bootstrapped
	if d.vm == nil && object.Spec.ProviderID == "" {
		// Whatever keeps a VM from being built keeps it from being bootstrapped.
		bootstrapped = d.provisioned
	}
	objects.SetCondition(object, &status.Conditions, infrav1.ProvisionedCondition, d.provisioned)
	objects.SetCondition(object, &status.Conditions, infrav1.BootstrappedCondition, bootstrapped)
	ready := d.ready()
	if ready.IsSet() {
		status.NeedsAttention = ready.Warning
	}
	readyChanged = objects.SetReadyCondition(object, &status.Progress, ready, o.now)
	return object, readyChanged
}

// ready returns the Ready condition, which has the first thing that stands in the machine's way.
func (d *decision) ready() condition.Condition {
	// A held VM is built and off, and only waits for its bootstrap data.
	isHeld := d.vm.GetState() == stateHeld && !d.provisioned.Warning
	switch {
	case isHeld:
		return d.bootstrapped
	case !d.provisioned.IsTrue():
		return d.provisioned
	case !d.bootstrapped.IsTrue():
		return d.bootstrapped
	default:
		return condition.Ready.Good(d.provisioned.Message)
	}
}

// hasRun reports whether the VM has ever been on with an address. The report may be nil.
func hasRun(o *observed, vm *lathev1.Machine) bool {
	providerID := o.object.Spec.ProviderID
	switch {
	case providerID == "":
		return false
	case vm.GetState() == stateRunning, ptr.Deref(o.object.Status.Initialization.Provisioned, false):
		return true
	default:
		// A move loses the status. Cluster API copies the provider ID to the Machine only once the VM has run.
		return o.machine != nil && o.machine.Spec.ProviderID == providerID
	}
}

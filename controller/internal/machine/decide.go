package machine

import (
	"time"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// decide says what the conditions are and what to do next. It reads nothing but its argument, and changes nothing.
func decide(o *observed) decision {
	spec := o.object.Spec
	waiting := waitingForOwners(o)
	switch {
	// Pause comes before deletion, since clusterctl move deletes the objects that it has paused.
	case o.isPaused():
		return decision{}
	case o.isDeleting():
		return decideDelete(o)
	// Someone has taken the finalizer off.
	case spec.Binding != nil && !controllerutil.ContainsFinalizer(o.object, infrav1.Finalizer):
		return save(o, spec.Binding, spec.ProviderID)
	case o.object.Status.Failure != nil:
		return decideFailed(o, *o.object.Status.Failure)
	case waiting.IsSet():
		return blocked(o, waiting)
	}

	d := decideVM(o)
	if d.failure == nil {
		decideNode(o, &d)
	}
	return d
}

// waitingForOwners says what Cluster API still has to do before anything is built. It is unset if that is nothing.
func waitingForOwners(o *observed) condition.Condition {
	switch {
	case o.machine == nil:
		return condition.WaitingForOwner.Waiting("waiting for a Machine to own this object")
	case o.cluster == nil:
		return condition.WaitingForOwner.Waiting("waiting for Cluster %s to exist", o.machine.Spec.ClusterName)
	case o.object.Spec.Binding == nil && !hasInfrastructure(o):
		return condition.WaitingForClusterInfrastructure.Waiting("waiting for the infrastructure of Cluster %s", o.cluster.Name)
	default:
		return condition.Condition{}
	}
}

func hasInfrastructure(o *observed) bool {
	switch {
	case !ptr.Deref(o.cluster.Status.Initialization.InfrastructureProvisioned, false):
		return false
	case objects.LatheClusterName(o.cluster) == "":
		return true
	case o.latheCluster == nil:
		return false
	default:
		// The cache may not have the LatheCluster's binding yet, whose owner id the machine must share.
		return o.latheCluster.Spec.Binding != nil || annotations.IsExternallyManaged(o.latheCluster)
	}
}

// decideVM takes the VM one step towards running with its bootstrap data.
func decideVM(o *observed) decision {
	spec := o.object.Spec
	switch {
	case o.mustClearOldSite():
		return decideChangeSite(o)
	case o.readErr != nil:
		return unreadable(o)
	// No binding is saved for a site that is not known to work, so a mistake in naming it is free to correct.
	case !o.site.Live && !o.site.Outage.IsSet() && spec.Binding == nil:
		return blocked(o, condition.Creating.Waiting("connecting to the site"))
	// Outage is unset during the grace period, so the conditions then stay as they are.
	case !o.site.Live:
		return blocked(o, o.site.Outage)
	case !o.isCreated():
		return decideCreate(o)
	// The user has given a provider ID. The VM is looked for, and nothing is created.
	case spec.Binding == nil:
		return save(o, newBinding(o), spec.ProviderID)
	// The VM exists, so the new site is another way to reach it.
	case o.siteDiffersFromBinding():
		site, _ := o.wantedSite()
		binding := spec.Binding.DeepCopy()
		binding.Site = *site
		return save(o, binding, spec.ProviderID)
	case isConfirmedAbsent(o):
		return decideAbsent(o)
	}

	report := latestReport(o)
	if report.Machine == nil {
		return decideUnreported(o)
	}
	d := decideFromReport(o, report)
	switch {
	// The stream does not show the VM, so the report is the answer to a call. Look again when that expires.
	case !isOwnVM(o.object, o.site.Report.Machine):
		d.alsoConsider(dueAction{action: recheck, at: report.Received.Add(answerLife)})
	// If the handle's VM is gone, Get says so, and the machine has vanished.
	case mayBeLaterVM(o):
		d.alsoConsider(dueAction{action: getVM, at: o.attempts[getVM].Next(maxStreamLag)})
	case disagreesWithStream(o, report):
		askAt := backoff.Later(report.Received.Add(maxStreamLag), o.attempts[getVM].Next(maxStreamLag))
		d.alsoConsider(dueAction{action: getVM, at: askAt})
	}
	return d
}

// decideFromReport follows what a worker says of the VM.
func decideFromReport(o *observed, report sites.Report) decision {
	vm := report.Machine
	hasProviderID := o.object.Spec.ProviderID != ""
	isRecorded := hasProviderID && o.handle() != ""
	if !isRecorded && vm.GetProviderId() != "" {
		return saveReported(o, report)
	}

	d := decision{
		vm:           vm,
		provisioned:  condition.FromMachine(vm),
		bootstrapped: condition.FromBootstrap(vm.GetBootstrap()),
	}
	switch {
	case vm.GetState() == stateFailed && !hasProviderID:
		decideCreateAgain(o, &d, report)
	// In the middle of a stop or a reboot, a platform can show a VM as ended. A failure is stored for good, so it waits.
	case vm.GetState() == stateFailed && isPowerInProgress(vm) && o.now.Before(endOfPowerEffects(vm)):
		decidePower(o, &d, report)
		d.alsoConsider(dueAction{action: recheck, at: endOfPowerEffects(vm)})
	case vm.GetState() == stateFailed:
		// A VM that has never run would fail again from the same spec, unless something outside ended it.
		isExternal := vm.GetSeverity() == lathev1.ReasonSeverity_REASON_SEVERITY_EXTERNAL
		replace := hasRun(o, vm) || isExternal
		failed := decideFailed(o, infrav1.Failure{Reason: d.provisioned.Reason, Message: d.provisioned.Message, Replace: replace})
		failed.vm, failed.bootstrapped = d.vm, d.bootstrapped
		return failed
	case vm.GetState() == stateDeleting:
		// Someone else is deleting it. Once it has gone, it counts as vanished.
	default:
		endOfGap := decideAddressGap(o, &d)
		decideBootstrap(o, &d, report)
		decidePower(o, &d, report)
		decideEvacuation(o, &d, report)
		d.alsoConsider(endOfGap)
	}
	return d
}

// saveReported is the decision to store the handle and the provider ID of a report.
func saveReported(o *observed, report sites.Report) decision {
	binding := o.object.Spec.Binding.DeepCopy()
	binding.Handle = report.Handle
	return save(o, binding, report.Machine.GetProviderId())
}

// decideUnreported asks about a VM that the stream does not show. Only a worker that has just asked the platform can
// call it absent.
func decideUnreported(o *observed) decision {
	call := lastCall(o)
	found := call.Answer.vm
	if isNotOwned(call.Err) || (found != nil && !isOwnVM(o.object, found)) {
		return decideNamesake(o, found, call.Ended)
	}
	var d decision
	d.schedule(o, getVM, o.now)
	return d
}

// decideNamesake is for a VM that has this machine's name, and is not known to be this machine. namesake is nil if
// the controller may not act for its tenant. Nothing about another tenant's VM reaches the status.
func decideNamesake(o *observed, namesake *lathev1.Machine, foundAt time.Time) decision {
	var d decision
	// This comes first, since it shows Get's NOT_OWNED as a problem, and the conditions below say more.
	d.schedule(o, getVM, foundAt.Add(answerLife))
	tenant := namesake.GetRef().GetTenant()
	isAnotherTenants := namesake == nil || (tenant != "" && tenant != o.object.Namespace)
	switch {
	// The worker cannot read the VM's tags for now, so it may be ours after all.
	case !isAnotherTenants && namesake.GetRef().GetOwner() == "" && !hasOtherProviderID(o.object, namesake):
		d.provisioned = condition.FromMachine(namesake).AsUnknown()
	// The user gave the provider ID, and it is not this VM's.
	case o.handle() == "":
		d.provisioned = unknownProviderID(o)
	// Our VM was still being built, so there is nothing to replace.
	case o.object.Spec.ProviderID == "":
		d.provisioned = condition.NotOwned.Trouble("the site's machine of this name has another owner")
	default:
		return vanished(o, "the machine is gone, and another has its name")
	}
	return d
}

// decideAbsent acts on the site's word that there is no VM of this name.
func decideAbsent(o *observed) decision {
	switch {
	case o.object.Spec.ProviderID == "":
		return decideCreate(o)
	// Lathe stores a provider ID together with a handle, so this one is the user's, and Lathe never had the VM.
	case o.handle() == "":
		var d decision
		d.schedule(o, getVM, o.now)
		// This replaces the NOT_FOUND that schedule has put there, which says less.
		d.provisioned = unknownProviderID(o)
		return d
	default:
		return vanished(o, "the site has confirmed that the machine is gone, and Lathe did not delete it")
	}
}

// unknownProviderID is Unknown, since the VM may well be running, and a health check must not replace it.
func unknownProviderID(o *observed) condition.Condition {
	return condition.UnknownProviderID.Trouble(
		"spec.providerID is %q, but Lathe made no such machine under the name %s for this cluster; remove the field to have one built",
		o.object.Spec.ProviderID, o.object.Spec.Binding.Name).AsUnknown()
}

func vanished(o *observed, message string) decision {
	return decideFailed(o, infrav1.Failure{Reason: string(condition.Vanished), Message: message, Replace: true})
}

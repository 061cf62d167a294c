package machine

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/cluster-api/util"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// createPause follows a Create that succeeded and gave no handle, because the VM's tags cannot be read yet.
const createPause = time.Second

// decideCreate takes the steps up to a Create that succeeds.
func decideCreate(o *observed) decision {
	d := decision{provisioned: condition.Creating.Waiting("waiting for a worker to start on the machine")}
	decideCreateAt(o, &d, o.attempts[createVM].Next(createPause))
	return d
}

// decideCreateAgain repeats a build that failed and left no VM. The worker may then try another place.
func decideCreateAgain(o *observed, d *decision, failed sites.Report) {
	creates := o.attempts[createVM]
	last := backoff.Later(creates.Ended, failed.Received)
	first := cmp.Or(creates.Since, last)
	decideCreateAt(o, d, backoff.Long.Next(first, last))
}

func decideCreateAt(o *observed, d *decision, notBefore time.Time) {
	_, invalid := createRequest(o)
	needsData := o.object.Spec.Build == infrav1.BuildWithData || o.site.NeedsDataAtCreate
	switch {
	case o.machine.DeletionTimestamp != nil:
		d.showProblem(o, condition.Deleting.Waiting("its Machine is being deleted, so nothing is built"))
	case invalid != nil:
		d.showProblem(o, condition.InvalidSpec.Trouble("%v", invalid))
	case needsData && !o.hasData:
		waitForData(o, d)
	// The binding is saved before anything is made, so that deletion can find it all, whenever the controller stops.
	// Create saves it itself, so only address claims need a write of its own.
	case o.object.Spec.Binding == nil && len(o.object.Spec.AddressesFromPools) > 0:
		d.binding = newBinding(o)
		d.schedule(o, saveBinding, o.now)
	case o.object.Spec.Binding == nil:
		d.schedule(o, createVM, notBefore)
	case isNameTakenByAnotherNamespace(o):
		d.binding = o.object.Spec.Binding.DeepCopy()
		d.binding.Name = o.distinctName()
		d.schedule(o, saveBinding, o.now)
	case len(unclaimed(o.poolAddresses)) > 0:
		d.schedule(o, claimAddresses, o.now)
	case len(describePending(o.poolAddresses)) > 0:
		pending := strings.Join(describePending(o.poolAddresses), "; ")
		waiting := condition.WaitingForIPAddress.Waiting("waiting for %s", pending)
		waiting.Warning = slices.ContainsFunc(o.poolAddresses, poolAddress.isRefused)
		d.showProblem(o, waiting)
	case isHalfDeleted(o):
		d.schedule(o, deleteVM, deleteDueAt(o))
	default:
		d.schedule(o, createVM, notBefore)
	}
}

func newBinding(o *observed) *infrav1.Binding {
	site, scope := o.wantedSite()
	return &infrav1.Binding{
		Object: o.object.Name,
		Site:   *site,
		Scope:  scope,
		Name:   o.nameAtSite(),
		Owner:  o.newOwnerID,
	}
}

// isNameTakenByAnotherNamespace is true if the machine should take another name at the site. The stream shows only
// this namespace's VMs, so NOT_OWNED without a report means that another namespace has the name. A namesake in this
// namespace is no reason to rename: it may be this very machine, restored without its binding.
func isNameTakenByAnotherNamespace(o *observed) bool {
	binding := o.object.Spec.Binding
	isTaken := isNotOwned(o.attempts[createVM].Err) && o.site.Report.Machine == nil
	isRenamed := binding.Name != o.wantedName()
	mayExist := o.isCreated() || binding.NotAfter.After(o.now)
	return isTaken && !isRenamed && !mayExist
}

// isHalfDeleted is true while a deletion that nobody finishes keeps Create from building. That happens if a change of
// site is taken back midway.
func isHalfDeleted(o *observed) bool {
	create, deletion := o.attempts[createVM], o.attempts[deleteVM]
	isRefused := clients.Reason(create.Err) == lathev1.ErrorReason_ERROR_REASON_MACHINE_DELETING
	isFinished := deletion.Ended.After(create.Ended) && (deletion.Answer.gone || isNotOwned(deletion.Err))
	return isRefused && !isFinished
}

// waitForData says why there is no bootstrap data yet.
func waitForData(o *observed, d *decision) {
	switch name := o.dataSecretName(); {
	case name != "":
		d.showProblem(o, waitingForSecret(name))
		// Bootstrap Secrets are not watched, so that the controller need not cache them.
		d.alsoConsider(recheckSoon(o))
	case !util.IsControlPlaneMachine(o.machine) && !objects.IsControlPlaneInitialized(o.cluster):
		d.showProblem(o, condition.WaitingForControlPlane.Waiting("waiting for the control plane of Cluster %s to be initialised", o.cluster.Name))
	default:
		d.showProblem(o, condition.WaitingForBootstrapData.Waiting("waiting for the bootstrap provider to make the data of Machine %s", o.machine.Name))
	}
}

// decideChangeSite deletes whatever an unsuccessful Create left at the old site. Only then is the binding dropped, and
// the machine starts anew.
func decideChangeSite(o *observed) decision {
	last := o.attempts[deleteVM]
	vm := o.site.Report.Machine
	d := decision{provisioned: condition.ChangingSite.Waiting("deleting what may have been built at the previous site")}
	switch {
	case last.Answer.gone || isNotOwned(last.Err):
		return save(o, nil, "")
	case objects.IsAnnotated(o.object, infrav1.AbandonAnnotation):
		d = save(o, nil, "")
		d.event = abandoned(o.object)
	case o.readErr != nil:
		d = unreadable(o)
		d.provisioned = condition.PreviousSiteOutage(d.provisioned)
	case !o.site.Live && o.site.Outage.IsSet():
		d.provisioned = condition.PreviousSiteOutage(o.site.Outage)
	case !o.site.Live:
		// The stream is still connecting.
	// The Create did succeed, and only its answer was lost. The VM may be a Node by now, so it stays.
	case isOwnVM(o.object, vm) && hasBeenOn(vm):
		return saveReported(o, o.site.Report)
	default:
		d.schedule(o, deleteVM, deleteDueAt(o))
	}
	return d
}

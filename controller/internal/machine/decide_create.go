package machine

import (
	"cmp"
	"strings"
	"time"

	"sigs.k8s.io/cluster-api/util"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

// createPause follows a Create that succeeded and gave no handle, because the VM's marks cannot be read yet.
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
	case needsData && o.bootstrapData == nil:
		waitForData(o, d)
	// The binding is saved before anything is made, so that deletion can find it all, whenever the controller stops.
	case o.object.Spec.Binding == nil:
		d.binding = newBinding(o)
		d.schedule(o, saveBinding, o.now)
	case isNameTakenByAnotherNamespace(o):
		d.binding = o.object.Spec.Binding.DeepCopy()
		d.binding.Name = target.Distinct(o.object.Name, o.object.Namespace+"/"+o.object.Name)
		d.schedule(o, saveBinding, o.now)
	case len(unclaimed(o.poolAddresses)) > 0:
		d.schedule(o, claimAddresses, o.now)
	case len(describePending(o.poolAddresses)) > 0:
		pending := strings.Join(describePending(o.poolAddresses), "; ")
		d.showProblem(o, condition.WaitingForIPAddress.Waiting("waiting for %s", pending))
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
		Name:   target.Name(o.object.Name),
		Owner:  o.newOwnerID,
	}
}

// isNameTakenByAnotherNamespace is true if the machine should take another name at the site. A namesake in its own
// namespace, which the stream shows, is no reason: that may be this very machine, restored without its binding.
func isNameTakenByAnotherNamespace(o *observed) bool {
	binding := o.object.Spec.Binding
	isRefused := isNotOwned(o.attempts[createVM].Err)
	hasFirstName := binding.Name == target.Name(o.object.Name)
	mayStillAppear := binding.NotAfter.After(o.now)
	return isRefused && o.site.Report.Machine == nil && hasFirstName && !o.isCreated() && !mayStillAppear
}

// waitForData says why there is no bootstrap data yet.
func waitForData(o *observed, d *decision) {
	switch name := o.dataSecretName(); {
	case name != "":
		d.showProblem(o, condition.WaitingForBootstrapData.Waiting("waiting for Secret %s to exist with the key value", name))
		// Bootstrap Secrets are not watched, so that the controller need not cache them.
		d.alsoConsider(recheckSoon(o))
	case !util.IsControlPlaneMachine(o.machine) && !objects.HasControlPlane(o.cluster):
		d.showProblem(o, condition.WaitingForControlPlane.Waiting("waiting for the control plane of Cluster %s to be initialised", o.cluster.Name))
	default:
		d.showProblem(o, condition.WaitingForBootstrapData.Waiting("waiting for the bootstrap provider to make the data of Machine %s", o.machine.Name))
	}
}

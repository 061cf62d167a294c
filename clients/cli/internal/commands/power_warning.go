package commands

import (
	"cmp"
	"context"
	"regexp"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const skipRemediation = "cluster.x-k8s.io/skip-remediation"

// controllerOwner matches the owner that the controller gives a cluster's machines: the Cluster's name and UID.
var controllerOwner = regexp.MustCompile(`^[^/]+/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// warnOfHealthChecks says, for each machine that Cluster API manages, that stopping it may get it replaced.
func (a *app) warnOfHealthChecks(ctx context.Context, requests []request) {
	_, machines, _ := inParallel(requests, func(r request) (*lathev1.Machine, error) {
		// Power may work although Get does not, and then the machine has the request's owner and tenant.
		m, _ := a.lookUp(ctx, r)
		return cmp.Or(m, &lathev1.Machine{Ref: r.GetRef()}), nil
	})
	for _, m := range machines {
		if !isManagedByClusterAPI(m) {
			continue
		}
		name := m.GetRef().GetName()
		annotate := []string{"kubectl", "--namespace", m.GetRef().GetTenant(), "annotate", "machines.cluster.x-k8s.io", name}
		a.notef("%s: Cluster API manages this machine, so a health check may replace it while it is stopped. To prevent that, run:", name)
		a.noteCommand(append(annotate, skipRemediation+"=true"))
		a.notef("%s: once its Node is Ready again, run:", name)
		a.noteCommand(append(annotate, skipRemediation+"-"))
		if id := m.GetProviderId(); id != "" {
			a.notef("%s: if no Machine has that name, use the one whose provider ID is %s", name, id)
		}
	}
}

// isManagedByClusterAPI goes by the machine's marks, since the management cluster may be out of the caller's reach.
func isManagedByClusterAPI(m *lathev1.Machine) bool {
	isInTenantsCluster := m.GetRef().GetTenant() != "" && m.GetCluster() != ""
	return isInTenantsCluster || hasControllersMarks(m)
}

// hasControllersMarks reports whether a machine has a tenant, and an owner of the kind that the controller gives.
func hasControllersMarks(m *lathev1.Machine) bool {
	ref := m.GetRef()
	return ref.GetTenant() != "" && controllerOwner.MatchString(ref.GetOwner())
}

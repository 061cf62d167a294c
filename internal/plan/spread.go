package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// groupLabel has the group's name on each MachineDeployment of a spread group.
const groupLabel = "lathe.cluster.x-k8s.io/group"

// maxDeploymentName leaves room, in a machine's host name of 63 characters, for the two suffixes that Cluster API adds.
const maxDeploymentName = 51

// maxDeployments is how many groups of machines one Validate request takes, less the control plane.
const maxDeployments = 63

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// placement is the part of a group that is in one failure domain. A group that is not spread has one.
type placement struct {
	// name is the MachineDeployment's.
	name          string
	failureDomain string
	// field and zone are set only in a spread group. They are the group's field that names the domain, and the value of
	// the Nodes' zone label.
	field, zone string
	// count is the number of machines. With autoscale it is the fewest, and maxCount is the most.
	count, maxCount int32
}

// GroupOf returns the name of the worker group that one of a plan's MachineDeployments, rendered or live, was made for.
func GroupOf(deployment metav1.Object) string {
	labels := deployment.GetLabels()
	return cmp.Or(labels[groupLabel], strings.TrimPrefix(deployment.GetName(), labels[Label]+"-"))
}

// placementsOf shares a group out among its failure domains. It takes them in order of name, so that their order in the
// plan moves no machine.
func placementsOf(name string, wanted infrav1.WorkerGroup) []placement {
	replicas := ptr.Deref(wanted.Replicas, 0)
	bounds := ptr.Deref(wanted.Autoscale, infrav1.Bounds{Min: replicas, Max: replicas})
	if len(wanted.FailureDomains) == 0 {
		return []placement{{name: name, failureDomain: wanted.FailureDomain, count: bounds.Min, maxCount: bounds.Max}}
	}
	domains := slices.Compact(slices.Sorted(slices.Values(wanted.FailureDomains)))
	var placements []placement
	for i, domain := range domains {
		placements = append(placements, placement{
			name:          hashedName(name+"-"+withoutTenancy(domain), name, domain),
			failureDomain: domain,
			field:         fmt.Sprintf("failureDomains[%d]", slices.Index(wanted.FailureDomains, domain)),
			zone:          zoneOf(domain),
			count:         share(bounds.Min, i, len(domains)),
			maxCount:      share(bounds.Max, i, len(domains)),
		})
	}
	return placements
}

// share returns what the part with an index gets of a total. The first parts get the remainder, so a total that grows
// takes nothing from any part.
func share(total int32, index, parts int) int32 {
	return int32((int(total) + parts - 1 - index) / parts)
}

// withoutTenancy drops the prefix of an availability domain's name on Oracle Cloud, as in Uocm:PHX-AD-1. The cloud
// controller there does the same for the zone label.
func withoutTenancy(domain string) string { return domain[strings.LastIndex(domain, ":")+1:] }

// zoneOf returns the value of the zone label for a failure domain.
func zoneOf(domain string) string {
	zone := withoutTenancy(domain)
	if zone == "" || len(validation.IsValidLabelValue(zone)) > 0 {
		return hashedName(zone, domain)
	}
	return zone
}

// hashedName returns a DNS label that starts with as much of some text as fits, and ends in a hash of an identity.
func hashedName(text string, identity ...string) string {
	suffix := "-" + manifest.Digest(identity)[:6]
	readable := notAlphanumeric.ReplaceAllString(strings.ToLower(text), "-")
	readable = readable[:min(len(readable), maxDeploymentName-len(suffix))]
	return strings.TrimLeft(strings.TrimRight(readable, "-")+suffix, "-")
}

// checkSpread finds the mistakes in a group's failureDomains. node has the group's kubelet flags.
func (r renderer) checkSpread(path string, wanted infrav1.WorkerGroup, node *bootstrapv1.NodeRegistrationOptions) {
	domains := wanted.FailureDomains
	if len(domains) == 0 {
		return
	}
	if wanted.FailureDomain != "" {
		r.addFinding(path+".failureDomains", "conflicts with %s.failureDomain", path)
	}
	for i, domain := range domains {
		if slices.Index(domains, domain) < i {
			r.addFinding(fmt.Sprintf("%s.failureDomains[%d]", path, i), "%q is given twice", domain)
		}
	}
	if wanted.Autoscale != nil && int(wanted.Autoscale.Max) < len(domains) {
		r.addFinding(path+".autoscale.max", "must be at least %d, so that each failure domain can have a machine", len(domains))
	}
	const setsZone = "conflicts with %s, since it sets the label " + corev1.LabelTopologyZone + " itself"
	if _, found := wanted.Labels[corev1.LabelTopologyZone]; found {
		r.addFinding(path+".failureDomains", setsZone, path+".labels")
	} else if flag := findArg(node, "node-labels"); flag != nil && strings.Contains(","+ptr.Deref(flag.Value, ""), ","+corev1.LabelTopologyZone+"=") {
		r.addFinding(path+".failureDomains", setsZone, "node-labels in "+path+".kubeadm")
	}
}

func (r renderer) checkDeploymentCount() {
	count := 0
	for _, g := range r.workerGroups {
		count += len(g.deployments)
	}
	if count > maxDeployments {
		r.addFinding("spec.workers", "makes %d MachineDeployments, one for each group and failure domain, and the limit is %d", count, maxDeployments)
	}
}

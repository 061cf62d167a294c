package kubevirt

import (
	"encoding/json"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Everything in this file is stored data, which every later release must read. docs/kubevirt.md describes it.

const (
	keyPrefix = "lathe.cluster.x-k8s.io/"

	// machineLabel has the machine's name, on all that is made for it.
	machineLabel = keyPrefix + "machine"
	ownerLabel   = keyPrefix + "owner"
	// deadLabel is an operator's, on a VM or its instance.
	deadLabel = keyPrefix + "dead"

	// marksKey is an annotation on all that is made for a machine, and the other two are on its VM.
	marksKey    = keyPrefix + "marks"
	planKey     = keyPrefix + "plan"
	progressKey = keyPrefix + "progress"

	// ownClusterLabel has the cluster's name, and serviceKey the rest, on a cluster's Service.
	ownClusterLabel = keyPrefix + "cluster"
	serviceKey      = keyPrefix + "service"

	controlPlaneRole = "control-plane"
	roleLabel        = "cluster.x-k8s.io/role"
	clusterLabel     = "cluster.x-k8s.io/cluster-name"
	zoneLabel        = "topology.kubernetes.io/zone"

	formatVersion = 1
)

// marks never change.
type marks struct {
	Version int `json:"version"`
	backend.Marks
	FailureDomain string `json:"failureDomain,omitempty"`
	// VirtualIP is the control-plane endpoint's address, if the call that made the VM named one.
	VirtualIP netip.Addr `json:"virtualIP,omitzero"`
}

// plan has what starting the VM takes, since later calls carry no spec.
type plan struct {
	Secret      string `json:"secret"`
	RunStrategy string `json:"runStrategy"`
	NoCloud     bool   `json:"noCloud,omitempty"`
	NetworkData string `json:"networkData,omitempty"`
}

// progress is replaced only if it is still what was read, so no worker overwrites another's.
type progress struct {
	Started   bool          `json:"started,omitempty"`
	Confirmed bool          `json:"confirmed,omitempty"`
	Check     backend.Check `json:"check,omitzero"`
}

// serviceMarks are on a cluster's Service.
type serviceMarks struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Owner   string `json:"owner,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
	Host    string `json:"host,omitempty"`
	// Labels and Annotations are the keys that came from the spec, and go when it drops them.
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
}

// serviceName has a hash for a cluster whose name is too long for a Service's, or starts with a digit.
func serviceName(cluster string) string {
	if name := cluster + "-lb"; len(validation.IsDNS1035Label(name)) == 0 {
		return name
	}
	return "lb-" + cluster[:min(len(cluster), 40)] + "-" + backend.Digest(cluster)[:16]
}

func decode[T marks | plan | progress | serviceMarks](object *metav1.ObjectMeta, key string) (value T, ok bool) {
	ok = json.Unmarshal([]byte(object.Annotations[key]), &value) == nil
	return value, ok
}

// ownerLabelValue fits an owner and a tenant in a label's value.
func ownerLabelValue(owner backend.Owner) string {
	return backend.Digest(owner.Tenant + "/" + owner.ID)[:32]
}

package kubevirt

import (
	"encoding/json"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Everything in this file is stored data, which every later release must read. docs/kubevirt.md describes it.

const (
	keyPrefix = "lathe.cluster.x-k8s.io/"

	// machineLabel holds the machine's name. It is on every object created for the machine.
	machineLabel = keyPrefix + "machine"
	ownerLabel   = keyPrefix + "owner"
	// deadLabel is set by an operator, on a VM or its instance, to declare the machine failed.
	deadLabel = keyPrefix + "dead"

	// marksKey is an annotation on every object created for a machine. The others are annotations on its VM.
	marksKey    = keyPrefix + "marks"
	planKey     = keyPrefix + "plan"
	progressKey = keyPrefix + "progress"
	powerKey    = keyPrefix + "power"
	// sizeKey holds a backend.Size, for a VM whose instance type gives its size.
	sizeKey = keyPrefix + "size"
	// ownerAddedKey is an annotation on an object that had no owner until Adopt gave it to the VM.
	ownerAddedKey = keyPrefix + "owner-added"

	// These are on a cluster's Service: ownClusterLabel holds the cluster's name, and the serviceKey annotation holds
	// its serviceMarks.
	ownClusterLabel = keyPrefix + "cluster"
	serviceKey      = keyPrefix + "service"

	controlPlaneRole = "control-plane"
	roleLabel        = "cluster.x-k8s.io/role"
	clusterLabel     = "cluster.x-k8s.io/cluster-name"
	zoneLabel        = "topology.kubernetes.io/zone"

	formatVersion = 1
)

// storedAnnotations are all that Lathe writes on a machine's objects.
var storedAnnotations = []string{marksKey, planKey, progressKey, powerKey, sizeKey, ownerAddedKey}

// marks is the content of the marksKey annotation. It never changes after creation.
type marks struct {
	Version int `json:"version"`
	backend.Marks
	FailureDomain string `json:"failureDomain,omitempty"`
	// VirtualIP is the control-plane endpoint's address, if the call that made the VM named one.
	VirtualIP netip.Addr `json:"virtualIP,omitzero"`
	// Cluster is set only by Adopt, which leaves the VM's clusterLabel as it is, because Services select by that.
	Cluster string `json:"cluster,omitempty"`
}

// plan holds the parts of the spec that are needed to start the VM, since calls after Create carry no spec. That of an
// adopted VM has only a run strategy.
type plan struct {
	Secret      string `json:"secret"`
	RunStrategy string `json:"runStrategy"`
	NoCloud     bool   `json:"noCloud,omitempty"`
	NetworkData string `json:"networkData,omitempty"`
	// Addresses has the static addresses on each network, by the network's name in the template.
	Addresses map[string][]netip.Addr `json:"addresses,omitempty"`
}

// progress is the content of the progressKey annotation. It is replaced only if it is unchanged since it was read, so
// no worker overwrites another's update.
type progress struct {
	Started   bool          `json:"started,omitempty"`
	Confirmed bool          `json:"confirmed,omitempty"`
	Check     backend.Check `json:"check,omitzero"`
	// UID is that of the VM on which Lathe wrote the progress. A restore takes it along, and so gives itself away.
	// Earlier releases did not set it.
	UID types.UID `json:"uid,omitempty"`
	// RootHolder is the instance whose bootstrap was confirmed, if the root disk lasts only as long as that. Earlier
	// releases did not set it.
	RootHolder instanceID `json:"rootHolder,omitzero"`
}

// instanceID identifies one of a VM's instances, which all have the same name.
type instanceID struct {
	UID types.UID `json:"uid"`
	// Created is in Unix seconds.
	Created int64 `json:"created"`
}

// powerRecord is the content of the powerKey annotation. Like progress, it is replaced only if it is unchanged since it
// was read.
type powerRecord struct {
	Request backend.PowerRequest `json:"request"`
	// Instance is the one that the request stops or reboots. It is empty if there was none.
	Instance types.UID `json:"instance,omitempty"`
	// InPlace means that the request is a reboot that keeps Instance.
	InPlace bool `json:"inPlace,omitempty"`
	// HaltDeferred means that the request has not halted the VM yet, because KubeVirt had a start of its own queued.
	HaltDeferred bool `json:"haltDeferred,omitempty"`
	// Call is the last call to a subresource that a worker has claimed for the request. It may not have been sent.
	Call subresource `json:"call,omitempty"`
	// Answered means that KubeVirt has accepted Call.
	Answered bool `json:"answered,omitempty"`
	// Agent is when the guest agent had connected, as of the claim of a reboot. It is empty if it had not.
	Agent string `json:"agent,omitempty"`

	// The other fields pass from one request to the next.

	// RunStrategy is the one that Halted has replaced.
	RunStrategy virt.VirtualMachineRunStrategy `json:"runStrategy,omitempty"`
	// CallEnds is the time, in Unix seconds, until which a claimed call may still reach KubeVirt.
	CallEnds int64 `json:"callEnds,omitempty"`
}

// serviceMarks are on a cluster's Service.
type serviceMarks struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Owner   string `json:"owner,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
	Host    string `json:"host,omitempty"`
	// Labels and Annotations are the keys that came from the spec. They are recorded so that a key can be removed from
	// the Service when the spec drops it.
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
}

// serviceName returns the name of a cluster's Service. It uses a hash if the cluster's name is too long for a Service,
// or starts with a digit.
func serviceName(cluster string) string {
	if name := cluster + "-lb"; len(validation.IsDNS1035Label(name)) == 0 {
		return name
	}
	return "lb-" + cluster[:min(len(cluster), 40)] + "-" + backend.Digest(cluster)[:16]
}

func decode[T marks | plan | progress | powerRecord | backend.Size | serviceMarks](object *metav1.ObjectMeta, key string) (value T, ok bool) {
	ok = json.Unmarshal([]byte(object.Annotations[key]), &value) == nil
	return value, ok
}

// ownerLabelValue hashes an owner and a tenant, so that they fit in a label value.
func ownerLabelValue(owner backend.Owner) string {
	return backend.Digest(owner.Tenant + "/" + owner.ID)[:32]
}

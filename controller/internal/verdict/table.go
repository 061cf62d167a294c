package verdict

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// row is how one of a worker's words shows in a condition.
type row struct {
	status metav1.ConditionStatus
	// trouble is something that a person should look at.
	trouble bool
	// external marks a failure that says nothing about the spec, so that a replacement may work.
	external bool
}

var (
	good    = row{status: metav1.ConditionTrue}
	waiting = row{status: metav1.ConditionFalse}
	trouble = row{status: metav1.ConditionFalse, trouble: true}
	lost    = row{status: metav1.ConditionFalse, trouble: true, external: true}
	unknown = row{status: metav1.ConditionUnknown, trouble: true}
)

// table maps states and reasons to conditions. A reason outranks its state. What is not here is unknown: that is
// every outage, so that none gets a healthy machine replaced.
var table = map[string]row{
	"MACHINE_STATE_PROVISIONING": waiting,
	"MACHINE_STATE_HELD":         waiting,
	"MACHINE_STATE_RUNNING":      good,
	"MACHINE_STATE_STOPPED":      trouble,
	"MACHINE_STATE_FAILED":       trouble,
	"MACHINE_STATE_DELETING":     waiting,

	"BOOTSTRAP_STATE_WAITING":     waiting,
	"BOOTSTRAP_STATE_IN_PROGRESS": waiting,
	"BOOTSTRAP_STATE_SUCCEEDED":   good,
	"BOOTSTRAP_STATE_FAILED":      trouble,

	"CLUSTER_STATE_PROVISIONING": waiting,
	"CLUSTER_STATE_READY":        good,
	"CLUSTER_STATE_DELETING":     waiting,

	"HOST_UNREACHABLE":  unknown,
	"UNKNOWN_STATE":     unknown,
	"DECLARED_DEAD":     lost,
	"TERMINATED":        lost,
	"EVACUATING":        lost,
	"CONFIGURE_FAILED":  trouble,
	"START_FAILED":      trouble,
	"DISK_FAILED":       trouble,
	"IMAGE_PULL_FAILED": trouble,
	"UNSCHEDULABLE":     trouble,
	"CRASH_LOOP":        trouble,
	"JOIN_FAILED":       trouble,
	"REMOVE_FAILED":     trouble,
	"ENDPOINT_FAILED":   trouble,

	// Refusals. A call that ends with one of these has no later effect.
	"INVALID_REQUEST":         trouble,
	"INVALID_SPEC":            trouble,
	"SPEC_MISMATCH":           trouble,
	"NAME_TAKEN":              trouble,
	"NOT_OWNED":               trouble,
	"QUOTA_EXCEEDED":          trouble,
	"NO_CAPACITY":             trouble,
	"CREATE_EXPIRED":          trouble,
	"CLUSTER_IN_USE":          trouble,
	"CLUSTER_NOT_READY":       waiting,
	"MACHINE_DELETING":        waiting,
	"BOOTSTRAP_DATA_REQUIRED": waiting,
	"QUEUE_FULL":              waiting,
}

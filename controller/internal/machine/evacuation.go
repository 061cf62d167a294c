package machine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/nodes"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

const (
	// workloadTimeout bounds one action in a workload cluster.
	workloadTimeout = 10 * time.Second
	// podStatusDelay is how long a VM may have been running before its kubelet has corrected the status of its pods.
	podStatusDelay = 5 * time.Minute
)

// evacuation is the record of a VM's way off a host that is being drained. It is stored data.
type evacuation struct {
	// RequestID is the id of the power request that restarts the VM.
	RequestID string    `json:"requestID"`
	StartedAt time.Time `json:"startedAt"`
	// Node is empty if the machine had none when the evacuation began.
	Node string `json:"node,omitempty"`
	// Addresses are the machine's internal IP addresses when the evacuation began.
	Addresses []string `json:"addresses,omitempty"`
	// Evacuated means that only the Node is left to restore. A VM that must leave its host after that starts anew.
	Evacuated bool `json:"evacuated,omitempty"`
}

// evacuationOf returns nil if there is no record, or it is damaged.
func evacuationOf(object *infrav1.LatheMachine) *evacuation {
	text, found := object.Annotations[objects.EvacuationAnnotation]
	if !found {
		return nil
	}
	var record evacuation
	if err := json.Unmarshal([]byte(text), &record); err != nil || record.RequestID == "" {
		return nil
	}
	return &record
}

// evacuationID is empty if no evacuation is under way.
func (o *observed) evacuationID() string {
	if o.evacuation == nil {
		return ""
	}
	return o.evacuation.RequestID
}

// evacuationAttempt returns the last attempt at an action, unless that was for an earlier evacuation.
func (o *observed) evacuationAttempt(a action) backoff.Attempt[answer] {
	attempt := o.attempts[a]
	if attempt.Answer.evacuationID != o.evacuationID() {
		return backoff.Attempt[answer]{}
	}
	return attempt
}

// nodeName is empty if the machine is not known to have a Node.
func (o *observed) nodeName() string {
	name := o.machine.Status.NodeRef.Name
	if node := o.node.byName; node != nil && node.Spec.ProviderID == o.object.Spec.ProviderID {
		name = cmp.Or(name, node.Name)
	}
	if o.evacuation != nil {
		name = cmp.Or(name, o.evacuation.Node)
	}
	return name
}

// inheritedAnnotation returns an annotation of the LatheMachine, or else of its Machine, or else of its Cluster.
func (o *observed) inheritedAnnotation(key string) string {
	return cmp.Or(o.object.Annotations[key], o.machine.Annotations[key], o.cluster.Annotations[key])
}

func internalIPs(addresses []clusterv1.MachineAddress) (ips []string) {
	for _, address := range addresses {
		if address.Type == clusterv1.MachineInternalIP {
			ips = append(ips, address.Address)
		}
	}
	return ips
}

func (r *reconciler) beginEvacuation(ctx context.Context, o *observed) (answer, error) {
	if util.IsControlPlaneMachine(o.machine) && o.machine.DeletionTimestamp == nil {
		// The lock makes one step of reading the other machines' records and writing this one's. Only the leader runs it.
		r.controlPlaneTurn.Lock()
		defer r.controlPlaneTurn.Unlock()
		waitingFor, err := r.checkControlPlaneTurn(ctx, o)
		if err != nil || waitingFor != "" {
			return answer{waitingFor: waitingFor}, err
		}
	}
	record := evacuation{
		RequestID: "evacuation-" + uuid.NewString(),
		StartedAt: r.Clock.Now().UTC(),
		Node:      o.nodeName(),
		Addresses: internalIPs(o.object.Status.Addresses),
	}
	// The machine has not come back from the last evacuation, so etcd still knows it by the addresses from before that.
	if o.evacuation != nil {
		record.Addresses = o.evacuation.Addresses
	}
	return answer{}, r.saveEvacuation(ctx, o, record)
}

func (r *reconciler) markEvacuated(ctx context.Context, o *observed) error {
	record := *o.evacuation
	record.Evacuated = true
	record.Node = o.nodeName()
	return r.saveEvacuation(ctx, o, record)
}

func (r *reconciler) saveEvacuation(ctx context.Context, o *observed, record evacuation) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	changed := o.object.DeepCopy()
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, objects.EvacuationAnnotation, string(text))
	return r.PatchIfUnchanged(ctx, o.object, changed)
}

func (r *reconciler) endEvacuation(ctx context.Context, o *observed) error {
	changed := o.object.DeepCopy()
	delete(changed.Annotations, objects.EvacuationAnnotation)
	return r.PatchIfUnchanged(ctx, o.object, changed)
}

func (r *reconciler) restartElsewhere(ctx context.Context, o *observed, d decision) (answer, error) {
	// Another control-plane machine may have failed while this one's Node was being drained.
	if util.IsControlPlaneMachine(o.machine) {
		waitingFor, err := r.checkControlPlaneTurn(ctx, o)
		if err != nil || waitingFor != "" {
			return answer{waitingFor: waitingFor}, err
		}
	}
	result, err := r.powerVM(ctx, o, restartElsewhere)
	if err == nil {
		r.RecordEvent(o.object, d.event)
	}
	return result, err
}

func (r *reconciler) drainNode(ctx context.Context, o *observed) (answer, error) {
	if o.nodeName() == "" {
		return answer{waitingFor: "Cluster API to find the Node"}, nil
	}
	return r.onNode(ctx, o, nodes.Drain)
}

func (r *reconciler) restoreNode(ctx context.Context, o *observed) (answer, error) {
	return r.onNode(ctx, o, func(ctx context.Context, workload client.Client, name string) (string, error) {
		if err := nodes.Uncordon(ctx, workload, name); err != nil {
			return "", fmt.Errorf("uncordoning it: %w", err)
		}
		if !util.IsControlPlaneMachine(o.machine) {
			return "", nil
		}
		return nodes.CheckControlPlane(ctx, workload, name, restartTimes(o))
	})
}

func restartTimes(o *observed) nodes.Restart {
	report := latestReport(o)
	restart := nodes.Restart{Ended: report.Received}
	wasRestarted := report.Machine.GetPower().GetRequestId() == o.evacuation.RequestID
	// Later on a container's age is no longer asked for, so that a guest whose clock is slow does not wait for ever.
	if wasRestarted && o.now.Sub(report.Received) < podStatusDelay {
		restart.Began = o.evacuation.StartedAt
	}
	return restart
}

// nodeStep does something to a Node, and returns what it still waits for.
type nodeStep func(ctx context.Context, workload client.Client, name string) (waitingFor string, err error)

func (r *reconciler) onNode(ctx context.Context, o *observed, step nodeStep) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, workloadTimeout)
	defer cancel()
	workload, err := r.workloads.GetUncachedClient(ctx, client.ObjectKeyFromObject(o.cluster))
	if errors.Is(err, clustercache.ErrClusterNotConnected) {
		return answer{waitingFor: "a connection to the workload cluster"}, nil
	}
	if err != nil {
		return answer{}, fmt.Errorf("reaching the workload cluster: %w", err)
	}
	waitingFor, err := step(ctx, workload, o.nodeName())
	if err != nil {
		return answer{}, fmt.Errorf("on Node %s: %w", o.nodeName(), err)
	}
	return answer{waitingFor: waitingFor}, nil
}

package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

// A machine that reports an error is stuck at once. These say how long one may wait without any.
const (
	addressPatience  = 10 * time.Second
	deletionPatience = 5 * time.Minute
	joinPatience     = 15 * time.Minute
)

const (
	maxNamedMachines = 3
	maxProblemLength = 1000
)

// machine is a Machine of the plan. infrastructure is nil while it has no LatheMachine. Both are the cache's own copies.
type machine struct {
	*clusterv1.Machine
	infrastructure *infrav1.LatheMachine
}

// problem is what holds a machine up. The zero value is none.
type problem struct {
	text string
	// from is when a wait becomes a problem. It is zero for an error.
	from time.Time
	// isOutage is true if nothing is known of a machine that was working.
	isOutage bool
}

// problems returns what holds a machine up, or will if it lasts, starting with the most telling.
func (m machine) problems() []problem {
	all := []problem{infrastructureProblem(m.infrastructure), machineProblem(m.Machine), m.delay()}
	return slices.DeleteFunc(all, func(p problem) bool { return p.text == "" })
}

// infrastructureProblem has the platform's words for a machine that needs attention, or the claim that it waits for.
func infrastructureProblem(object *infrav1.LatheMachine) problem {
	ready := readyOf(object)
	switch {
	// Conditions are written before the rest of a status, so needsAttention can outlast its cause for a moment.
	case ready == nil, ready.Status == metav1.ConditionTrue:
		return problem{}
	case object.Status.NeedsAttention:
		wasWorking := ptr.Deref(object.Status.Initialization.Provisioned, false) && object.DeletionTimestamp == nil
		return problem{text: isAt(ready), isOutage: wasWorking && ready.Status == metav1.ConditionUnknown}
	case ready.Reason == string(condition.WaitingForIPAddress):
		return problem{text: isAt(ready), from: object.Status.Since.Add(addressPatience)}
	default:
		return problem{}
	}
}

// machineProblem has an error that Cluster API reports on a Machine.
func machineProblem(object *clusterv1.Machine) problem {
	if object.DeletionTimestamp != nil {
		deleting := meta.FindStatusCondition(object.Status.Conditions, clusterv1.MachineDeletingCondition)
		if reportsError(deleting) {
			return problem{text: "cannot be deleted: " + deleting.Message}
		}
		return problem{}
	}
	bootstrap := meta.FindStatusCondition(object.Status.Conditions, clusterv1.MachineBootstrapConfigReadyCondition)
	if object.Spec.Bootstrap.DataSecretName == nil && reportsError(bootstrap) {
		return problem{text: "gets no bootstrap data: " + bootstrap.Message}
	}
	return problem{}
}

// reportsError goes by the message, because Cluster API gives an error and an ordinary wait the same reason. One that
// is worded otherwise still shows as a delay.
func reportsError(c *metav1.Condition) bool {
	if c == nil {
		return false
	}
	message := strings.ToLower(c.Message)
	phrases := []string{"failed to ", "check controller logs", "cannot evict pod"}
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// delay is the problem of a machine that takes too long to join or to go.
func (m machine) delay() problem {
	var slow problem
	detail := readyOf(m.infrastructure)
	switch {
	case m.DeletionTimestamp != nil:
		slow.text = fmt.Sprintf("has been deleting for over %.0f minutes", deletionPatience.Minutes())
		slow.from = m.DeletionTimestamp.Add(deletionPatience)
		if m.infrastructure == nil || m.infrastructure.DeletionTimestamp == nil {
			detail = meta.FindStatusCondition(m.Status.Conditions, clusterv1.MachineDeletingCondition)
		}
	case !m.Status.NodeRef.IsDefined():
		slow.text = fmt.Sprintf("has had no Node for over %.0f minutes", joinPatience.Minutes())
		slow.from = m.CreationTimestamp.Add(joinPatience)
	default:
		return problem{}
	}
	if detail != nil {
		slow.text += ", and " + isAt(detail)
	}
	return slow
}

func readyOf(object *infrav1.LatheMachine) *metav1.Condition {
	if object == nil {
		return nil
	}
	return meta.FindStatusCondition(object.Status.Conditions, infrav1.ReadyCondition)
}

func isAt(c *metav1.Condition) string { return "is at " + c.Reason + ": " + c.Message }

// stuckMachines has a sentence for each machine that is held up.
type stuckMachines struct{ stuck, outages []string }

func isControlPlane(m machine) bool { return util.IsControlPlaneMachine(m.Machine) }
func isWorker(m machine) bool       { return !isControlPlane(m) }
func isBeingDeleted(m machine) bool { return m.DeletionTimestamp != nil }

// findStuck describes the stuck machines among some, and asks for a reconcile when the next wait becomes too long.
func findStuck(o observed, d *decision, among func(machine) bool) (found stuckMachines) {
	for _, m := range o.machines {
		if !among(m) {
			continue
		}
		for _, p := range m.problems() {
			if o.now.Before(p.from) {
				d.requeueBy(p.from)
				continue
			}
			// Cluster API's messages are lists of several lines.
			text := condition.Clip("Machine "+m.Name+" "+strings.Join(strings.Fields(p.text), " "), maxProblemLength)
			if p.isOutage {
				found.outages = append(found.outages, text)
			} else {
				found.stuck = append(found.stuck, text)
			}
			break
		}
	}
	return found
}

// explain returns a phase's condition with the stuck machines in it. An outage only adds to a phase that is waiting,
// since it says nothing against the machines.
func (s stuckMachines) explain(c condition.Condition) condition.Condition {
	switch {
	case len(s.stuck) > 0 && c.IsTrue():
		return condition.MachineStuck.Trouble("%s", nameSome(s.stuck))
	case len(s.stuck) > 0:
		return condition.MachineStuck.Trouble("%s; %s", nameSome(s.stuck), c.Message)
	case len(s.outages) > 0 && !c.IsTrue():
		return c.WithClause(slices.Min(s.outages))
	default:
		return c
	}
}

// nameSome sorts the sentences, so that the cache's order causes no write, and joins the first few.
func nameSome(sentences []string) string {
	slices.Sort(sentences)
	if len(sentences) <= maxNamedMachines {
		return strings.Join(sentences, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(sentences[:maxNamedMachines], "; "), len(sentences)-maxNamedMachines)
}

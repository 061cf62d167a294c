package kubevirt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// diagnosis is a status and its cause. A check that finds nothing returns the zero diagnosis, so that cmp.Or takes the
// next check's.
type diagnosis struct {
	status  backend.Status
	reason  backend.Reason
	message string
}

func pending(reason backend.Reason, message string) diagnosis {
	return diagnosis{status: backend.StatusPending, reason: reason, message: message}
}

func failed(reason backend.Reason, message string) diagnosis {
	return diagnosis{status: backend.StatusFailed, reason: reason, message: message}
}

func unreachable(message string) diagnosis {
	return diagnosis{status: backend.StatusUnknown, reason: backend.ReasonHostUnreachable, message: message}
}

// forReport converts the stored progress to a backend.Progress. A VM is built as soon as it exists, and the write that
// delivers its data also starts it.
func (p progress) forReport() backend.Progress {
	phase := backend.PhaseBuilt
	switch {
	case p.Confirmed:
		phase = backend.PhaseConfirmed
	case p.Started:
		phase = backend.PhaseStarted
	}
	return backend.Progress{Phase: phase, Check: p.Check}
}

func (p parts) report() backend.Machine {
	// Ignore objects of an earlier VM of the same name, which may still exist while the machine is created again.
	p.instance = p.ownInstance()
	p.disks = slices.DeleteFunc(slices.Clone(p.disks), func(disk *dataVolume) bool { return !metav1.IsControlledBy(disk, p.vm) })
	slices.SortFunc(p.disks, func(a, b *dataVolume) int { return strings.Compare(a.Name, b.Name) })

	marked, _ := marksOf(p.vm)
	done, intact := decode[progress](&p.vm.ObjectMeta, progressKey)
	// A VM cannot run without its data, so one that runs has been started, whatever has become of its progress.
	isRunning := p.instance != nil && p.instance.Status.Phase == virt.Running
	isProgressLost := isRunning && !done.Started
	if isProgressLost {
		done.Started = true
	}
	m := backend.Machine{
		Marks:         marked.Marks,
		Progress:      done.forReport(),
		ProviderID:    providerIDPrefix + p.vm.Name,
		FailureDomain: marked.FailureDomain,
		ID:            idOf(p.vm),
		UID:           string(p.vm.UID),
		LookupHint:    string(p.vm.UID),

		Cluster:           cmp.Or(marked.Cluster, p.vm.Labels[clusterLabel]),
		Size:              p.size(),
		Power:             p.powerRecord().Request,
		EphemeralRootDisk: p.ephemeralRoot(),
	}
	if p.instance != nil {
		m.Host = p.instance.Status.NodeName
	}
	todo, planned := decode[plan](&p.vm.ObjectMeta, planKey)
	v := cmp.Or(p.ending(), p.lostRoot(done.RootHolder))
	switch {
	case v != diagnosis{}:
	case !intact && !isProgressLost:
		v = failed(backend.ReasonConfigureFailed, "the VM's "+progressKey+" annotation is damaged")
	case !done.Started && !planned:
		v = failed(backend.ReasonConfigureFailed, "the VM's "+planKey+" annotation is damaged")
	case !done.Started:
		v = cmp.Or(p.refusal(), p.diskTrouble(), p.importing(), diagnosis{status: backend.StatusOff})
	case isRunning:
		m.Addresses = p.addresses(marked.VirtualIP, todo.Addresses)
		// Other eviction strategies also set evacuationNodeName, but with those KubeVirt migrates the instance itself.
		m.MustLeaveHost = p.instance.Status.EvacuationNodeName != "" && p.instance.Spec.EvictionStrategy == virt.EvictionStrategyExternal
		v = p.running()
		if v.status == backend.StatusOn {
			v.message = todo.describeMissingAddress(m.Addresses)
		}
	default:
		v = cmp.Or(p.finished(), p.stopped(), p.refusal(), p.diskTrouble(), p.startTrouble(), p.importing(),
			pending(backend.ReasonStarting, "KubeVirt is starting the VM"))
	}
	m.SetStatus(v.status, v.reason, v.message)
	if isProgressLost && !m.Status.Final() {
		m.Step = backend.Step{State: backend.StepDue, Reason: backend.ReasonStarting, Message: "recording that the VM has started"}
	}
	return m
}

func (p parts) ending() diagnosis {
	_, dead := p.vm.Labels[deadLabel]
	if p.instance != nil && !dead {
		_, dead = p.instance.Labels[deadLabel]
	}
	switch {
	case p.vm.DeletionTimestamp != nil && p.instance != nil:
		return diagnosis{status: backend.StatusDeleting, reason: backend.ReasonShuttingDown, message: "KubeVirt is shutting the VM down"}
	case p.vm.DeletionTimestamp != nil:
		return diagnosis{status: backend.StatusDeleting, reason: backend.ReasonRemoving, message: "waiting for the VM's finalizers: " + strings.Join(p.vm.Finalizers, ", ")}
	case dead:
		return failed(backend.ReasonDeclaredDead, "an operator has set the label "+deadLabel)
	}
	return diagnosis{}
}

// running diagnoses a VM whose instance is in phase Running.
func (p parts) running() diagnosis {
	paused := p.instance.Status.Conditions.find(string(virt.VirtualMachineInstancePaused), metav1.ConditionTrue)
	// On a lost node the phase stays Running for as long as the pod exists, and only Ready changes. Kubernetes's node
	// controller first clears it without a reason, and later deletes the pod. A failing readiness probe also clears it,
	// but the kubelet gives a reason.
	unready := p.instanceCondition(string(virt.VirtualMachineInstanceReady))
	node := p.instance.Status.NodeName
	switch {
	case p.instance.DeletionTimestamp != nil:
		return diagnosis{status: backend.StatusOff, message: "the VM's instance is being stopped"}
	case unready != condition{} && unready.Reason == "":
		return unreachable("Kubernetes has lost touch with the VM's node " + node)
	case unready.Reason == virt.PodTerminatingReason:
		return unreachable("the VM's pod is terminating, and its node " + node + " has not reported that the VM stopped")
	case paused != condition{}:
		return diagnosis{status: backend.StatusPaused, message: withWords("the VM is paused", paused.Message)}
	}
	return diagnosis{status: backend.StatusOn}
}

func (p parts) strategy() virt.VirtualMachineRunStrategy {
	if running := p.vm.Spec.Running; running != nil && *running {
		return virt.RunStrategyAlways
	}
	return cmp.Or(p.vm.Spec.RunStrategy, virt.RunStrategyHalted)
}

// finished detects a VM that has stopped, and that its run strategy will not start again.
func (p parts) finished() diagnosis {
	var phase virt.VirtualMachineInstancePhase
	status := p.vm.Status
	strategy := p.strategy()
	if p.instance != nil && p.instance.DeletionTimestamp == nil {
		phase = p.instance.Status.Phase
	}
	// Under RerunOnFailure, KubeVirt removes an instance that shut down, and leaves only these signs.
	removed := p.instance == nil && !status.Created && status.RunStrategy == strategy && status.PrintableStatus == virt.VirtualMachineStatusStopped &&
		len(status.StateChangeRequests) == 0 && status.StartFailure == nil && p.refusal() == diagnosis{}
	switch {
	case strategy == virt.RunStrategyOnce && phase == virt.Failed:
		return failed(backend.ReasonEnded, withWords("the VM failed, and run strategy Once does not start it again", p.instance.Status.Reason))
	case strategy == virt.RunStrategyOnce && phase == virt.Succeeded, strategy == virt.RunStrategyRerunOnFailure && (phase == virt.Succeeded || removed):
		return failed(backend.ReasonEnded, fmt.Sprintf("the VM shut down, and run strategy %s does not start it again", strategy))
	}
	return diagnosis{}
}

func (p parts) stopped() diagnosis {
	off := p.instance == nil || p.instance.Status.Phase == virt.Succeeded || p.instance.Status.Phase == virt.Failed
	switch strategy := p.strategy(); {
	case strategy == virt.RunStrategyHalted, strategy == virt.RunStrategyManual && off:
		return diagnosis{status: backend.StatusOff, message: fmt.Sprintf("the VM is off, and its run strategy is now %s", strategy)}
	case p.instance != nil && p.instance.Status.Phase == virt.Unknown:
		// KubeVirt's API defines this phase, though v1.9 never sets it.
		return unreachable("KubeVirt has lost touch with the VM's node")
	}
	return diagnosis{}
}

// refusal detects an instance, disk or pod that KubeVirt was not allowed to create. It reads conditions, because the
// VM's printableStatus does not show this.
func (p parts) refusal() diagnosis {
	refused := p.vm.Status.Conditions.find(string(virt.VirtualMachineFailure), metav1.ConditionTrue)
	unsynced := p.instanceCondition(string(virt.VirtualMachineInstanceSynchronized))
	if refused == (condition{}) && unsynced.Reason == "FailedCreate" {
		refused = unsynced
	}
	switch {
	case refused == condition{}:
		return diagnosis{}
	case strings.Contains(refused.Message, "exceeded quota"):
		return trouble(backend.ReasonQuotaExceeded, "the namespace's quota has no room", refused.Message)
	}
	return trouble(backend.ReasonStartFailed, "KubeVirt cannot set the VM up", cmp.Or(refused.Message, refused.Reason))
}

// instanceCondition returns the instance's condition of a type, if it is false.
func (p parts) instanceCondition(kind string) condition {
	if p.instance == nil {
		return condition{}
	}
	return p.instance.Status.Conditions.find(kind, metav1.ConditionFalse)
}

func (p parts) startTrouble() diagnosis {
	unsynced := p.instanceCondition(string(virt.VirtualMachineInstanceSynchronized))
	switch p.vm.Status.PrintableStatus {
	case virt.VirtualMachineStatusUnschedulable:
		return trouble(backend.ReasonUnschedulable, "no node can take the VM", p.instanceCondition("PodScheduled").Message)
	case virt.VirtualMachineStatusErrImagePull, virt.VirtualMachineStatusImagePullBackOff:
		return trouble(backend.ReasonImagePullFailed, "an image cannot be pulled", unsynced.Message)
	case virt.VirtualMachineStatusCrashLoopBackOff:
		return trouble(backend.ReasonCrashLoop, "the VM keeps failing as it starts, and KubeVirt waits before the next try", "")
	}
	if unsynced.Message != "" {
		return trouble(backend.ReasonStartFailed, "KubeVirt cannot start the VM", unsynced.Message)
	}
	return diagnosis{}
}

// trouble reports a problem as pending and not as failed, because KubeVirt keeps retrying.
func trouble(reason backend.Reason, what, words string) diagnosis {
	return pending(reason, withWords(what, words))
}

func withWords(what, words string) string {
	if words == "" {
		return what
	}
	return what + ": " + words
}

package kubevirt

import (
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// guestState is what no object shows of a VM's guest, whether that is simulated or real.
type guestState struct {
	mu    sync.Mutex
	boots int
	// evacuated is the node that the VM's last instance had to leave.
	evacuated string

	// The other fields are about the latest instance.
	instance types.UID
	// bootBegan is zero once the guest is up, and shutdownBegan until its instance is deleted.
	bootBegan, shutdownBegan time.Time
	// cameUp is when the last boot ended, in whole seconds.
	cameUp time.Time
	log    []byte
}

// guestOf returns the state of a VM's guest. The VM is known by its name, until it has been deleted.
func (c *Cluster) guestOf(vm client.Object) *guestState {
	return c.guestNamed(vm.GetNamespace(), vm.GetName())
}

func (c *Cluster) guestNamed(namespace, name string) *guestState {
	state, _ := c.guests.LoadOrStore(client.ObjectKey{Namespace: namespace, Name: name}, &guestState{})
	return state.(*guestState)
}

// Boots counts how often a VM's guest has begun to boot: once for each instance that ran, and once for each reboot.
func (c *Cluster) Boots(namespace, name string) int {
	g := c.guestNamed(namespace, name)
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.boots
}

// switchOn begins the first boot of an instance, unless that has had it.
func (g *guestState) switchOn(instance types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.instance == instance {
		return
	}
	g.instance = instance
	g.shutdownBegan = time.Time{}
	g.log = nil
	g.beginBoot()
}

// reboot begins another boot of an instance.
func (g *guestState) reboot(instance types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.instance == instance {
		g.beginBoot()
	}
}

// beginBoot needs g.mu.
func (g *guestState) beginBoot() {
	g.boots++
	g.bootBegan = time.Now()
	g.log = fmt.Appendf(g.log, "[    0.000000] Linux version 6.8.0 (simulated), boot %d\r\n", g.boots)
}

// bootingFor returns how long the current boot has taken so far, and false if the guest is up.
func (g *guestState) bootingFor() (time.Duration, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.bootBegan), !g.bootBegan.IsZero()
}

// comeUp ends the current boot, if there is one.
func (g *guestState) comeUp(instance types.UID, hostname string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.instance != instance || g.bootBegan.IsZero() {
		return
	}
	g.bootBegan = time.Time{}
	// No real guest boots twice within a second, which is the precision of a condition's times.
	earliest := g.cameUp.Add(time.Second)
	g.cameUp = time.Now().Truncate(time.Second)
	if g.cameUp.Before(earliest) {
		g.cameUp = earliest
	}
	g.log = fmt.Appendf(g.log, "Cloud-init finished.\r\n\r\n%s login: \r\n", hostname)
}

// upSince returns when an instance's guest came up, and false if it is not up.
func (g *guestState) upSince(instance types.UID) (time.Time, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.cameUp, g.instance == instance && g.bootBegan.IsZero()
}

func (g *guestState) bootLog(instance types.UID) []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.instance != instance {
		return nil
	}
	return slices.Clone(g.log)
}

// graceLeft returns how much longer the guest of a deleted instance may take to shut down. As hasGracePeriodExpired in
// KubeVirt's pkg/virt-handler/vm.go does, it reads the instance's grace period anew each time.
func (g *guestState) graceLeft(instance *virt.VirtualMachineInstance) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shutdownBegan.IsZero() {
		g.shutdownBegan = time.Now()
	}
	grace := time.Duration(ptr.Deref(instance.Spec.TerminationGracePeriodSeconds, virt.DefaultGracePeriodSeconds)) * time.Second
	return max(0, grace-time.Since(g.shutdownBegan))
}

// setAgent writes the instance's AgentConnected condition, as updateGuestAgentConditions in KubeVirt's
// pkg/virt-handler/vm.go does. It is added with the time at which the agent connects, and removed when that disconnects.
func (p *scope) setAgent() {
	status := &p.instance.Status
	since, isUp := p.guestOf(p.vm).upSince(p.instance.UID)
	_, lacksAgent := p.vm.Annotations[NoAgentKey]
	if !isUp || lacksAgent || !p.instance.IsRunning() {
		removeCondition(p.instance, virt.VirtualMachineInstanceAgentConnected)
		return
	}
	connected := virt.VirtualMachineInstanceCondition{
		Type: virt.VirtualMachineInstanceAgentConnected, Status: corev1.ConditionTrue, LastProbeTime: metav1.NewTime(since),
	}
	if i := conditionIndex(p.instance, connected.Type); i >= 0 {
		status.Conditions[i] = connected
		return
	}
	status.Conditions = append(status.Conditions, connected)
}

// conditionIndex returns -1 if the instance has no condition of a type.
func conditionIndex(instance *virt.VirtualMachineInstance, kind virt.VirtualMachineInstanceConditionType) int {
	return slices.IndexFunc(instance.Status.Conditions, func(condition virt.VirtualMachineInstanceCondition) bool { return condition.Type == kind })
}

func hasCondition(instance *virt.VirtualMachineInstance, kind virt.VirtualMachineInstanceConditionType) bool {
	return conditionIndex(instance, kind) >= 0
}

func removeCondition(instance *virt.VirtualMachineInstance, kind virt.VirtualMachineInstanceConditionType) {
	if i := conditionIndex(instance, kind); i >= 0 {
		instance.Status.Conditions = slices.Delete(instance.Status.Conditions, i, i+1)
	}
}

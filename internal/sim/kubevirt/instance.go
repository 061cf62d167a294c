package kubevirt

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (p *scope) makeInstance(ctx context.Context) error {
	template := p.vm.Spec.Template.DeepCopy()
	template.ObjectMeta.Name = p.vm.Name
	p.instance = &virt.VirtualMachineInstance{ObjectMeta: p.owned(template.ObjectMeta), Spec: template.Spec}
	p.instance.Finalizers = []string{virt.VirtualMachineInstanceFinalizer}
	p.setDefaults(p.instance)
	if err := p.applyInstanceType(ctx); err != nil {
		return err
	}
	p.instance.Status.Phase = virt.Pending
	return p.Client.Create(ctx, p.instance)
}

func (p *scope) advanceInstance(ctx context.Context) error {
	if p.instance == nil || p.requeueAfter != 0 {
		return nil
	}
	before, status := p.instance.DeepCopy(), &p.instance.Status
	switch {
	case p.instance.DeletionTimestamp != nil && p.realGuests.diskOf(p.instance.UID) != "":
		p.stopRealGuest()
	case p.instance.DeletionTimestamp != nil:
		if err := p.removeInstance(ctx); err != nil {
			return err
		}
	case p.instance.IsFinal():
	case status.Phase != virt.Running:
		if err := p.schedule(ctx); err != nil {
			return err
		}
	case p.options.Guests != nil:
		if err := p.startRealGuest(ctx); err != nil {
			return err
		}
	case p.trouble == NoAddress:
		p.withholdAddresses()
	default:
		if err := p.runSimulatedGuest(ctx); err != nil {
			return err
		}
	}
	p.setAgent()
	p.setReady()
	p.setMigratable()
	if equality.Semantic.DeepEqual(before, p.instance) {
		return nil
	}
	return client.IgnoreNotFound(p.Client.Patch(ctx, p.instance, changesSince(before)))
}

// removeInstance lets a deleted instance go, once its guest is off.
func (p *scope) removeInstance(ctx context.Context) error {
	if slices.Contains([]Trouble{SlowShutdown, HostLost, HostLostLong}, p.trouble) {
		return nil
	}
	guest := p.guestOf(p.vm)
	if p.trouble == Hung && p.instance.IsRunning() {
		p.requeueAfter = guest.graceLeft(p.instance)
		if p.requeueAfter > 0 {
			return nil
		}
	}
	if err := p.Client.Delete(ctx, launcherPod(p.instance)); client.IgnoreNotFound(err) != nil {
		return err
	}
	guest.leaveNode(p.instance)
	p.instance.Finalizers = nil
	p.withheld.Delete(p.instance.UID)
	// Reconcile again anyway: a watch that is reconnecting misses an instance that came and went meanwhile.
	p.requeueAfter = time.Second
	return nil
}

// runSimulatedGuest has the guest come up after its boot time. An instance keeps its addresses through a reboot.
func (p *scope) runSimulatedGuest(ctx context.Context) error {
	guest := p.guestOf(p.vm)
	guest.switchOn(p.instance.UID)
	if elapsed, isBooting := guest.bootingFor(); isBooting {
		p.requeueAfter = max(0, p.options.bootTime(p.vm.Name)-elapsed)
		if p.requeueAfter > 0 {
			return nil
		}
		guest.comeUp(p.instance.UID, p.vm.Name)
		if p.options.OnBoot != nil {
			p.options.OnBoot(p.vm.Name, string(p.vm.UID))
		}
	}
	status := &p.instance.Status
	withheld, hasWithheld := p.withheld.Load(p.instance.UID)
	switch {
	case len(status.Interfaces) == 0:
		return p.giveAddresses(ctx)
	case hasWithheld && status.Interfaces[0].IP == "":
		status.Interfaces = slices.Clone(withheld.([]virt.VirtualMachineInstanceNetworkInterface))
	}
	return nil
}

func (p *scope) schedule(ctx context.Context) error {
	status := &p.instance.Status
	stall := func(kind virt.VirtualMachineInstanceConditionType, reason, message string) {
		status.Conditions = []virt.VirtualMachineInstanceCondition{{Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: message}}
	}
	status.Phase, status.Conditions = virt.Scheduling, nil
	_, held := p.held.Load(p.vm.Namespace)
	data, err := p.UserData(ctx, p.vm)
	switch {
	case err != nil:
		return err
	case p.trouble == PodQuota:
		stall(virt.VirtualMachineInstanceSynchronized, "FailedCreate",
			`failed to create virtual machine pod: pods "virt-launcher" is forbidden: exceeded quota: compute`)
	case p.trouble == Unschedulable:
		stall(virt.VirtualMachineInstanceConditionType(corev1.PodScheduled), "Unschedulable", "0/3 nodes are available: 3 Insufficient memory.")
	case p.trouble == ImagePull:
		stall(virt.VirtualMachineInstanceSynchronized, "ImagePullBackOff", "Back-off pulling image")
	case held, data == nil:
		// A pod whose Secret is missing waits, and says nothing.
		p.requeueAfter = 50 * time.Millisecond
	default:
		guest := p.guestOf(p.vm)
		status.Phase, status.NodeName = virt.Running, guest.nextNode()
		if err := p.Client.Create(ctx, launcherPod(p.instance)); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
		guest.switchOn(p.instance.UID)
	}
	return nil
}

// UserData returns what a guest of the VM would read: nil if its Secret is missing, and empty if it has none.
func (c *Cluster) UserData(ctx context.Context, vm *virt.VirtualMachine) ([]byte, error) {
	for _, volume := range vm.Spec.Template.Spec.Volumes {
		reference := cmp.Or(
			cmp.Or(volume.CloudInitConfigDrive, &virt.CloudInitConfigDriveSource{}).UserDataSecretRef,
			cmp.Or(volume.CloudInitNoCloud, &virt.CloudInitNoCloudSource{}).UserDataSecretRef)
		if reference != nil {
			secret := &corev1.Secret{}
			err := c.Client.Get(ctx, client.ObjectKey{Namespace: vm.Namespace, Name: reference.Name}, secret)
			if apierrors.IsNotFound(err) {
				return nil, nil
			}
			return append(secret.Data["userdata"], secret.Data["userData"]...), err
		}
	}
	return []byte{}, nil
}

// withholdAddresses leaves each interface without addresses. KubeVirt's pkg/network/setup/netstat.go does that when the
// guest agent reports none, or is silent about a network whose addresses only it knows.
func (p *scope) withholdAddresses() {
	cards := p.instance.Status.Interfaces
	if len(cards) == 0 || cards[0].IP == "" {
		return
	}
	p.withheld.Store(p.instance.UID, slices.Clone(cards))
	for i := range cards {
		cards[i].IP, cards[i].IPs = "", nil
	}
}

// podAddress returns the nth address of the cluster's pod network.
func podAddress(n int32) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 244, byte(n / 250), byte(n%250 + 2)})
}

func (p *scope) giveAddresses(ctx context.Context) error {
	status := &p.instance.Status
	for _, network := range p.instance.Spec.Networks {
		n := p.addresses.Add(1)
		ips := []string{fmt.Sprintf("fe80::%x", n), podAddress(n).String(), fmt.Sprintf("fd00:10:244::%x", n)}
		if chosen := p.vm.Annotations[AddressKey]; chosen != "" {
			ips = []string{chosen}
		}
		static, err := p.guestsOwnAddresses(ctx, network.Name)
		if err != nil {
			return err
		}
		if len(static) > 0 {
			ips = static
		}
		card := virt.VirtualMachineInstanceNetworkInterface{Name: network.Name, IP: ips[0], IPs: ips}
		if _, lacksAgent := p.vm.Annotations[NoAgentKey]; lacksAgent && len(static) > 0 {
			card.IP, card.IPs = "", nil
		}
		status.Interfaces = append(status.Interfaces, card)
	}
	// A CNI's bridge, which only the guest agent knows of.
	status.Interfaces = append(status.Interfaces, virt.VirtualMachineInstanceNetworkInterface{
		InterfaceName: "cni0", InfoSource: "guest-agent", IP: "10.85.0.1", IPs: []string{"10.85.0.1"},
	})
	return nil
}

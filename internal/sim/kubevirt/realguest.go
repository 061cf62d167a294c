package kubevirt

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// This file joins instances to Options.Guests.

// realGuests maps each instance to its guest's disk while the guest is on, and to "" once it is off again.
type realGuests struct {
	mu    sync.Mutex
	disks map[types.UID]string
}

// diskOf returns "" for an instance whose guest is not on.
func (g *realGuests) diskOf(instance types.UID) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.disks[instance]
}

// hasHad reports whether an instance's guest has ever been switched on.
func (g *realGuests) hasHad(instance types.UID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, had := g.disks[instance]
	return had
}

func (g *realGuests) setOn(instance types.UID, disk string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.disks == nil {
		g.disks = map[types.UID]string{}
	}
	g.disks[instance] = disk
}

func (g *realGuests) setOff(instance types.UID) { g.setOn(instance, "") }

// diskID names a guest's disk after the instance or DataVolume with which it is deleted.
func diskID(owner client.Object) string { return "kubevirt-" + string(owner.GetUID()) }

// watchDisks removes a container disk with its instance, and any other with its DataVolume.
func (c *Cluster) watchDisks(ctx context.Context, runner manager.Manager) error {
	onDelete := func(object any) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		owner := object.(client.Object)
		// An instance whose finalizer was removed by hand may still run, from a disk that outlasts it.
		c.options.Guests.PowerOff(c.realGuests.diskOf(owner.GetUID()))
		c.options.Guests.Delete(diskID(owner))
	}
	for _, kind := range []client.Object{&virt.VirtualMachineInstance{}, &cdi.DataVolume{}} {
		informer, err := runner.GetCache().GetInformer(ctx, kind)
		if err != nil {
			return err
		}
		if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: onDelete}); err != nil {
			return err
		}
	}
	return nil
}

// startRealGuest switches an instance's guest on, which happens only once.
func (p *scope) startRealGuest(ctx context.Context) error {
	if p.realGuests.hasHad(p.instance.UID) {
		return nil
	}
	instance := p.instance.DeepCopy()
	machine := guest.Machine{Name: instance.Name}
	var err error
	machine.Disk, machine.Image, err = p.rootDisk(ctx)
	if err != nil {
		return err
	}
	machine.Data, err = p.guestData(ctx)
	if err != nil {
		return err
	}
	machine.Cards, err = p.realCards(ctx)
	if err != nil {
		return err
	}
	p.realGuests.setOn(instance.UID, machine.Disk)
	state := p.guestOf(p.vm)
	machine.OnReport = func(report guest.Report) {
		if report.Links == nil {
			state.reboot(instance.UID)
		} else {
			state.comeUp(instance.UID, report.Hostname)
		}
		p.patchStatus(instance, "interfaces", interfaces(instance, machine.Cards, report))
		p.wake(instance)
	}
	machine.OnHalt = func() {
		p.realGuests.setOff(instance.UID)
		p.patchStatus(instance, "phase", virt.Succeeded)
	}
	// The address of the instance's pod is known before the guest says anything.
	p.patchStatus(instance, "interfaces", interfaces(instance, machine.Cards, guest.Report{}))
	if err := p.options.Guests.PowerOn(machine); err != nil {
		p.realGuests.setOff(instance.UID)
		p.patchStatus(instance, "phase", virt.Failed)
	}
	return nil
}

// realCards returns the instance's cards. One on a network that gives the pod no address has no lease of KubeVirt's, and
// is left to the DHCP server of the guests' link.
func (p *scope) realCards(ctx context.Context) (cards []guest.Card, err error) {
	for _, wanted := range p.instance.Spec.Domain.Devices.Interfaces {
		var card guest.Card
		card.MAC, err = net.ParseMAC(wanted.MacAddress)
		if err != nil {
			// A card without a MAC address gets its pod's, so every instance has another.
			sum := sha256.Sum256(fmt.Append(nil, p.instance.UID, wanted.Name))
			card.MAC = append(net.HardwareAddr{2}, sum[:5]...)
		}
		hasAddress, err := p.podHasAddress(ctx, wanted.Name)
		if err != nil {
			return nil, err
		}
		if hasAddress {
			card.Lease = podAddress(p.addresses.Add(1))
		}
		cards = append(cards, card)
	}
	return cards, nil
}

// stopRealGuest asks the guest of a deleted instance to shut down, and cuts its power after the grace period.
func (p *scope) stopRealGuest() {
	disk := p.realGuests.diskOf(p.instance.UID)
	p.requeueAfter = time.Second
	if p.guestOf(p.vm).graceLeft(p.instance) > 0 {
		if p.trouble != Hung {
			p.options.Guests.Shutdown(disk)
		}
		return
	}
	p.options.Guests.PowerOff(disk)
	p.realGuests.setOff(p.instance.UID)
}

// rootDisk returns the first volume that can be booted.
func (p *scope) rootDisk(ctx context.Context) (id, image string, err error) {
	for _, volume := range p.instance.Spec.Volumes {
		var name string
		switch {
		case volume.ContainerDisk != nil:
			return diskID(p.instance), volume.ContainerDisk.Image, nil
		case volume.DataVolume != nil:
			name = volume.DataVolume.Name
		case volume.PersistentVolumeClaim != nil:
			// Every claim here is a DataVolume's, and has its name.
			name = volume.PersistentVolumeClaim.ClaimName
		default:
			continue
		}
		disk := &cdi.DataVolume{}
		if err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.instance.Namespace, Name: name}, disk); err != nil {
			return "", "", err
		}
		// Whichever kind of source it has, the image's name is in there.
		source, err := json.Marshal(disk.Spec)
		return diskID(disk), string(source), err
	}
	return "", "", fmt.Errorf("instance %s has no disk to boot from", p.instance.Name)
}

// interfaces has an entry for each card, and one for each link that only the guest agent knows of.
func interfaces(instance *virt.VirtualMachineInstance, cards []guest.Card, report guest.Report) []virt.VirtualMachineInstanceNetworkInterface {
	var all []virt.VirtualMachineInstanceNetworkInterface
	for i, card := range cards {
		entry := virt.VirtualMachineInstanceNetworkInterface{Name: instance.Spec.Domain.Devices.Interfaces[i].Name, InfoSource: "domain"}
		if card.Lease.IsValid() {
			entry.IP, entry.IPs = card.Lease.String(), []string{card.Lease.String()}
		}
		all = append(all, entry)
	}
	for _, link := range report.Links {
		entry := virt.VirtualMachineInstanceNetworkInterface{InterfaceName: link.Name, MAC: link.MAC.String(), InfoSource: "guest-agent"}
		entry.IPs = addressTexts(link.Addresses)
		if len(entry.IPs) > 0 {
			entry.IP = entry.IPs[0]
		}
		if link.Card < 0 {
			all = append(all, entry)
			continue
		}
		entry.Name, entry.InfoSource = all[link.Card].Name, "domain, guest-agent"
		entry.IP = cmp.Or(all[link.Card].IP, entry.IP)
		all[link.Card] = entry
	}
	return all
}

func addressTexts(addresses []netip.Prefix) []string {
	var texts []string
	for _, address := range addresses {
		texts = append(texts, address.Addr().String())
	}
	return texts
}

// patchStatus sets one field of an instance's status. The UID keeps it from a later instance of the same name.
func (c *Cluster) patchStatus(instance *virt.VirtualMachineInstance, field string, value any) {
	patch, _ := json.Marshal(map[string]any{ // The API's types can all be encoded.
		"metadata": map[string]types.UID{"uid": instance.UID},
		"status":   map[string]any{field: value},
	})
	// The instance may have gone, or the API server may be stopping.
	_ = c.Client.Patch(context.Background(), instance.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
}

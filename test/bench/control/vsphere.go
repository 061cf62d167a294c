package main

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	"golang.org/x/time/rate"
)

type vSphereSite struct{ URL, Username, Password, CA string }

type vSphereSpec struct {
	Template string `json:"template"`
}

// vSphere makes two calls to create a machine, and two to delete it. One property collector shows how each has ended.
type vSphere struct {
	inventory
	client *vim25.Client
	// limiter does not count the wait for updates, and neither does a worker's.
	limiter *rate.Limiter
	finder  *find.Finder
	folder  *object.Folder
	pool    types.ManagedObjectReference
	// macAddresses counts those that have been given out.
	macAddresses atomic.Uint32

	templatesMu sync.Mutex
	templates   map[string]*template
}

type template struct {
	*object.VirtualMachine
	card types.BaseVirtualDevice
}

func openVSphere(ctx context.Context, site vSphereSite) (platform, error) {
	address, err := soap.ParseURL(site.URL)
	if err != nil {
		return nil, err
	}
	transport := soap.NewClient(address, false)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(site.CA))
	transport.DefaultTransport().TLSClientConfig.RootCAs = roots
	transport.DefaultTransport().MaxIdleConnsPerHost = idleConnections
	client, err := vim25.NewClient(ctx, transport)
	if err != nil {
		return nil, err
	}
	if err := session.NewManager(client).Login(ctx, url.UserPassword(site.Username, site.Password)); err != nil {
		return nil, err
	}
	v := &vSphere{client: client, limiter: newLimiter(vSphereRequestsPerSecond), finder: find.NewFinder(client), templates: map[string]*template{}}
	if err := v.findPlacement(ctx); err != nil {
		return nil, err
	}
	go func() { exitOn(v.watch(ctx)) }()
	return v, nil
}

func (v *vSphere) findPlacement(ctx context.Context) error {
	datacenter, err := v.finder.DefaultDatacenter(ctx)
	if err != nil {
		return err
	}
	v.finder.SetDatacenter(datacenter)
	pool, err := v.finder.DefaultResourcePool(ctx)
	if err != nil {
		return err
	}
	v.pool = pool.Reference()
	v.folder, err = v.finder.DefaultFolder(ctx)
	return err
}

func (v *vSphere) watch(ctx context.Context) error {
	filter := new(property.WaitFilter).Add(v.folder.Reference(), "VirtualMachine", []string{"name", "runtime.host", "runtime.powerState", "guest.net"},
		&types.TraversalSpec{Type: "Folder", Path: "childEntity"})
	filter.Spec.ObjectSet[0].Skip = new(true)
	names := map[types.ManagedObjectReference]string{}
	return property.WaitForUpdates(ctx, property.DefaultCollector(v.client), filter, func(updates []types.ObjectUpdate) bool {
		for _, update := range updates {
			for _, change := range update.ChangeSet {
				if change.Name == "name" {
					names[update.Obj] = change.Val.(string)
				}
			}
			v.update(names[update.Obj], func(vm *vmState) { applyUpdate(vm, update) })
		}
		return false
	})
}

func applyUpdate(vm *vmState, update types.ObjectUpdate) {
	vm.isGone = update.Kind == types.ObjectUpdateKindLeave
	for _, change := range update.ChangeSet {
		switch value := change.Val.(type) {
		case types.ManagedObjectReference:
			// A VM has no host until its clone has ended.
			vm.id = update.Obj.Value
		case types.VirtualMachinePowerState:
			vm.isOn = value == types.VirtualMachinePowerStatePoweredOn
		case types.ArrayOfGuestNicInfo:
			if len(value.GuestNicInfo) > 0 {
				vm.address = firstRoutable(value.GuestNicInfo[0].IpAddress)
			}
		}
	}
}

// template looks each name up once.
func (v *vSphere) template(ctx context.Context, name string) (*template, error) {
	v.templatesMu.Lock()
	defer v.templatesMu.Unlock()
	if known := v.templates[name]; known != nil {
		return known, nil
	}
	vm, err := v.finder.VirtualMachine(ctx, name)
	if err != nil {
		return nil, err
	}
	devices, err := vm.Device(ctx)
	if err != nil {
		return nil, err
	}
	v.templates[name] = &template{vm, devices.SelectByType((*types.VirtualEthernetCard)(nil))[0]}
	return v.templates[name], nil
}

// providerID has the BIOS UUID that create chooses.
func (v *vSphere) providerID(m *machine) string { return "vsphere://" + string(m.uid) }

// create chooses the MAC address too, so that the guest's network settings can go in the clone.
func (v *vSphere) create(ctx context.Context, m *machine, data []byte) error {
	source, err := v.template(ctx, m.spec.VSphere.Template)
	if err != nil {
		return err
	}
	n := v.macAddresses.Add(1)
	card := &types.VirtualVmxnet3{}
	card.Key = -1
	card.Backing = source.card.GetVirtualDevice().Backing
	card.AddressType = string(types.VirtualEthernetCardMacTypeManual)
	card.MacAddress = fmt.Sprintf("00:50:56:00:%02x:%02x", byte(n>>8), byte(n))
	metadata := fmt.Appendf(nil, "{instance-id: %s, local-hostname: %s, network: {version: 2, ethernets: {id0: {match: {macaddress: %q}, dhcp4: true}}}}",
		m.uid, m.Name, card.MacAddress)
	config := &types.VirtualMachineConfigSpec{
		Uuid:        string(m.uid),
		ExtraConfig: append(guestInfo("userdata", data), guestInfo("metadata", metadata)...),
		DeviceChange: []types.BaseVirtualDeviceConfigSpec{
			&types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationRemove, Device: source.card},
			&types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationAdd, Device: card},
		},
	}
	return v.startTask(ctx, func(ctx context.Context) (*object.Task, error) {
		return source.Clone(ctx, v.folder, m.Name, types.VirtualMachineCloneSpec{Location: types.VirtualMachineRelocateSpec{Pool: &v.pool}, Config: config})
	})
}

func guestInfo(key string, value []byte) []types.BaseOptionValue {
	return []types.BaseOptionValue{
		&types.OptionValue{Key: "guestinfo." + key, Value: base64.StdEncoding.EncodeToString(value)},
		&types.OptionValue{Key: "guestinfo." + key + ".encoding", Value: "base64"},
	}
}

// start switches the VM on with a call of its own, because the simulator ignores a clone's powerOn.
func (v *vSphere) start(ctx context.Context, m *machine) (string, error) {
	v.awaitID(m.Name)
	if err := v.startTask(ctx, v.vmOf(m).PowerOn); err != nil {
		return "", err
	}
	return v.awaitAddress(m), nil
}

func (v *vSphere) delete(ctx context.Context, m *machine) error {
	if err := v.startTask(ctx, v.vmOf(m).PowerOff); err != nil {
		return err
	}
	v.await(m.Name, func(vm vmState) bool { return !vm.isOn })
	return v.startTask(ctx, v.vmOf(m).Destroy)
}

func (v *vSphere) vmOf(m *machine) *object.VirtualMachine {
	return object.NewVirtualMachine(v.client, types.ManagedObjectReference{Type: "VirtualMachine", Value: v.get(m.Name).id})
}

func (v *vSphere) startTask(ctx context.Context, call func(context.Context) (*object.Task, error)) error {
	if err := v.limiter.Wait(ctx); err != nil {
		return err
	}
	_, err := call(ctx)
	return err
}

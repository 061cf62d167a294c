package main

import (
	"net/netip"
	"sync"
)

// vmState is what a watch or a poll has last seen of a VM.
type vmState struct {
	// id is the platform's. It is empty for a VM that is not there yet.
	id      string
	isOn    bool
	isGone  bool
	address string
}

// inventory has the state of each VM by its name, and lets a machine's goroutine wait for a change.
type inventory struct {
	mu  sync.Mutex
	vms map[string]*inventoryEntry
}

type inventoryEntry struct {
	vmState
	changed *sync.Cond
}

// entry needs i.mu.
func (i *inventory) entry(name string) *inventoryEntry {
	if i.vms == nil {
		i.vms = map[string]*inventoryEntry{}
	}
	if i.vms[name] == nil {
		i.vms[name] = &inventoryEntry{changed: sync.NewCond(&i.mu)}
	}
	return i.vms[name]
}

func (i *inventory) get(name string) vmState {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.entry(name).vmState
}

func (i *inventory) update(name string, change func(*vmState)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	vm := i.entry(name)
	change(&vm.vmState)
	vm.changed.Broadcast()
}

func (i *inventory) await(name string, holds func(vmState) bool) vmState {
	i.mu.Lock()
	defer i.mu.Unlock()
	vm := i.entry(name)
	for !holds(vm.vmState) {
		vm.changed.Wait()
	}
	return vm.vmState
}

func (i *inventory) awaitID(name string) {
	i.await(name, func(vm vmState) bool { return vm.id != "" })
}

func (i *inventory) awaitAddress(m *machine) string {
	return i.await(m.Name, func(vm vmState) bool { return vm.address != "" }).address
}

func (i *inventory) awaitGone(m *machine) {
	i.await(m.Name, func(vm vmState) bool { return vm.isGone })
}

// firstRoutable returns the first address that is not link-local, or "".
func firstRoutable(addresses []string) string {
	for _, text := range addresses {
		if address, err := netip.ParseAddr(text); err == nil && address.IsGlobalUnicast() {
			return text
		}
	}
	return ""
}

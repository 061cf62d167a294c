package containers

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// These signals ask systemd to switch off and to reboot. They are SIGRTMIN+4 and SIGRTMIN+5.
const (
	shutdownSignal = syscall.Signal(38)
	rebootSignal   = syscall.Signal(39)
)

// Host is a guest.Host. An isolated process has at most one at a time.
type Host struct {
	options Options
	logDir  string
	// dir has the disks, and runc's state.
	dir       string
	network   *network
	balancers balancers

	mu      sync.Mutex
	disks   map[string]*disk
	running map[string]*container
	closed  bool
}

var _ guest.Host = (*Host)(nil)

// Start makes the guests' network.
func Start(options Options) (*Host, error) {
	if err := Enter(); err != nil {
		return nil, err
	}
	logDir, err := os.MkdirTemp(SharedDir(), "boot-logs-")
	if err != nil {
		return nil, err
	}
	h := &Host{
		options: options, logDir: logDir, dir: filepath.Join(ownRecord().privateDir(), "guests"),
		balancers: balancers{logger: options.Logger, byAddress: map[netip.AddrPort]*balancer{}},
		disks:     map[string]*disk{}, running: map[string]*container{},
	}
	if err := makeSearchableDir(h.dir); err != nil {
		return nil, err
	}
	h.network, err = startNetwork()
	if err != nil {
		return nil, fmt.Errorf("making the guests' network: %w", err)
	}
	return h, nil
}

// Close deletes every guest, and their network. No guest can be switched on afterwards.
func (h *Host) Close() {
	h.mu.Lock()
	wasClosed := h.closed
	h.closed = true
	disks := slices.Collect(maps.Keys(h.disks))
	h.mu.Unlock()
	if wasClosed {
		return
	}
	for _, id := range disks {
		h.Delete(id)
	}
	h.balancers.close()
	h.warn("could not remove the guests' network", h.network.close())
}

// PowerOn implements guest.Host.
func (h *Host) PowerOn(machine guest.Machine) error {
	err := h.powerOn(machine)
	if err != nil {
		err = fmt.Errorf("switching on guest %s: %w", machine.Name, err)
	}
	h.warn("could not start a guest", err)
	return err
}

func (h *Host) powerOn(machine guest.Machine) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return errors.New("the sandbox is stopping")
	}
	if c := h.running[machine.Disk]; c != nil && !c.hasEnded() {
		return nil
	}
	if h.disks[machine.Disk] == nil {
		made, err := newDisk(filepath.Join(h.dir, machine.Disk), h.options.Image, machine)
		if err != nil {
			return err
		}
		if log, err := os.Stat(h.LogFile(machine.Name)); err == nil {
			made.logStart = log.Size()
		}
		h.disks[machine.Disk] = made
	}
	started, err := startContainer(h, h.disks[machine.Disk], machine)
	if err != nil {
		return err
	}
	h.running[machine.Disk] = started
	return nil
}

// SetData implements guest.Host.
func (h *Host) SetData(id string, data guest.Data) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running[id] != nil {
		h.warn("could not change a guest's data", h.disks[id].setData(data))
	}
}

// Shutdown implements guest.Host.
func (h *Host) Shutdown(id string) { h.signal(id, shutdownSignal) }

// Reboot implements guest.Host.
func (h *Host) Reboot(id string) { h.signal(id, rebootSignal) }

func (h *Host) signal(id string, signal syscall.Signal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.running[id]; c != nil {
		c.signal(signal)
	}
}

// Reset implements guest.Host.
func (h *Host) Reset(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.running[id]; c != nil {
		c.reset()
	}
}

// PowerOff implements guest.Host.
func (h *Host) PowerOff(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.powerOff(id)
}

func (h *Host) powerOff(id string) {
	if c := h.running[id]; c != nil {
		c.kill()
		delete(h.running, id)
	}
}

// Delete implements guest.Host.
func (h *Host) Delete(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.powerOff(id)
	if d := h.disks[id]; d != nil {
		h.warn("could not remove a guest's disk", d.remove())
		h.warn("could not end a guest's leases", h.network.leases.release(id))
		delete(h.disks, id)
	}
}

// Console implements guest.Host.
func (h *Host) Console(id string) []byte {
	h.mu.Lock()
	d := h.disks[id]
	h.mu.Unlock()
	if d == nil {
		return nil
	}
	output, err := readLogEnd(h.LogFile(d.machineName), d.logStart)
	h.warn("could not read a guest's boot log", err)
	return output
}

// SetBalancers implements guest.Host.
func (h *Host) SetBalancers(platform string, wanted []guest.Balancer) {
	h.balancers.set(platform, wanted)
}

// Disks returns the names of the machines that have a disk, in order.
func (h *Host) Disks() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var names []string
	for _, d := range h.disks {
		names = append(names, d.machineName)
	}
	slices.Sort(names)
	return names
}

// Command returns a command that runs as root in the guest of the machine with a name.
func (h *Host) Command(name string, args ...string) (*exec.Cmd, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, c := range h.running {
		if c.machine.Name == name && !c.hasEnded() {
			return h.runc(append([]string{"exec", id}, args...)...), nil
		}
	}
	return nil, fmt.Errorf("no guest named %s is running", name)
}

// LogDir has a boot log for each machine's name. A log is kept when its machine is deleted, until the process ends.
func (h *Host) LogDir() string { return h.logDir }

// LogFile returns the path of a machine's boot log.
func (h *Host) LogFile(name string) string {
	return filepath.Join(h.logDir, url.PathEscape(name)+".log")
}

// runc is the guest image's own, so that the host needs none.
func (h *Host) runc(args ...string) *exec.Cmd {
	program := filepath.Join(h.options.Image, "debian/usr/sbin/runc")
	return exec.Command(program, append([]string{"--root", filepath.Join(h.dir, "runc")}, args...)...) //nolint:gosec // The Makefile installs it.
}

func (h *Host) warn(message string, err error) {
	if err != nil {
		h.options.Logger.Warn(message, "error", err)
	}
}

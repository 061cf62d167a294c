package containers

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

var errKilled = errors.New("the guest was switched off")

// container is a guest from the time it is switched on until it is off, through any reboots.
type container struct {
	host    *Host
	disk    *disk
	machine guest.Machine
	console *console
	// ended is closed once the guest is off and runc has forgotten it.
	ended chan struct{}

	mu sync.Mutex
	// init is the guest's first process, and ports are the sandbox's ends of its network cards. A reboot replaces them.
	init   *os.Process
	ports  []string
	killed bool
	// resetting means that init was ended so that the guest boots again.
	resetting bool
}

func startContainer(h *Host, d *disk, machine guest.Machine) (*container, error) {
	if err := d.setData(machine.Data); err != nil {
		return nil, fmt.Errorf("writing its data: %w", err)
	}
	var err error
	machine.Cards, err = h.network.leases.reserve(machine.Disk, machine.Cards)
	if err != nil {
		return nil, err
	}
	c := &container{host: h, disk: d, machine: machine, ended: make(chan struct{})}
	c.console, err = openConsole(h.LogFile(machine.Name))
	if err != nil {
		return nil, fmt.Errorf("opening its console: %w", err)
	}
	if err := c.boot(); err != nil {
		return nil, errors.Join(err, c.console.close())
	}
	go c.supervise()
	return c, nil
}

// boot starts the guest's first process, or leaves nothing.
func (c *container) boot() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.killed {
		return errKilled
	}
	c.resetting = false
	if err := c.create(); err != nil {
		return err
	}
	if err := c.start(); err != nil {
		_ = c.init.Kill() // It may have ended by itself.
		_, _ = c.init.Wait()
		return errors.Join(err, c.cleanUp())
	}
	return nil
}

// create makes the guest's namespaces and cgroups, with a first process that waits.
func (c *container) create() error {
	cgroup := filepath.Join(ownRecord().cgroup(), c.machine.Disk)
	config, err := json.Marshal(runtimeSpec(c.disk, cgroup, c.console.terminal.Name()))
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(c.disk.dir, "config.json"), config, 0o600); err != nil {
		return err
	}
	pidFile := filepath.Join(c.disk.dir, "pid")
	command := c.host.runc("create", "--no-new-keyring", "--bundle", c.disk.dir, "--pid-file", pidFile, c.machine.Disk)
	command.Stdout, command.Stderr = c.console.terminal, c.console.terminal
	if err := command.Run(); err != nil {
		return fmt.Errorf("runc create: %w: see %s", err, c.host.LogFile(c.machine.Name))
	}
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	// runc has ended, so the process is now a child of this one, which is the first of its PID namespace.
	c.init, err = os.FindProcess(pid)
	return err
}

func (c *container) start() error {
	cgroups, err := c.cgroups()
	if err != nil {
		return err
	}
	for _, cgroup := range cgroups {
		if err := delegateCgroup(cgroup); err != nil {
			return err
		}
	}
	for i, card := range c.machine.Cards {
		port, err := c.host.network.plug(c.init.Pid, fmt.Sprint("eth", i), card.MAC)
		if err != nil {
			return fmt.Errorf("adding network card %d: %w", i, err)
		}
		c.ports = append(c.ports, port)
	}
	if output, err := c.host.runc("start", c.machine.Disk).CombinedOutput(); err != nil {
		return fmt.Errorf("runc start: %w: %s", err, output)
	}
	return nil
}

func (c *container) cgroups() ([]string, error) {
	dirs, err := ownRecord().cgroups()
	for i := range dirs {
		dirs[i] = filepath.Join(dirs[i], c.machine.Disk)
	}
	return dirs, err
}

// cleanUp removes what is left of one boot, once its first process has ended.
func (c *container) cleanUp() error {
	var errs []error
	for _, port := range c.ports {
		errs = append(errs, c.host.network.unplug(port))
	}
	c.ports = nil
	cgroups, err := c.cgroups()
	errs = append(errs, err)
	for _, cgroup := range cgroups {
		errs = append(errs, removeCgroup(cgroup))
	}
	if output, err := c.host.runc("delete", c.machine.Disk).CombinedOutput(); err != nil {
		errs = append(errs, fmt.Errorf("runc delete: %w: %s", err, output))
	}
	return errors.Join(errs...)
}

// supervise boots the guest again each time that it asks for it, and returns when it is off.
func (c *container) supervise() {
	agent := startAgent(c.machine)
	for {
		stopWatching := agent.watch(c.init.Pid)
		state, err := c.init.Wait()
		stopWatching()
		c.host.warn("could not clean up after a guest", errors.Join(err, c.cleanUp()))
		bootsAgain := err == nil && (askedToReboot(state) || c.isResetting())
		if !bootsAgain {
			break
		}
		agent.report(guest.Report{})
		err = c.boot()
		if errors.Is(err, errKilled) {
			break
		}
		if err != nil {
			c.host.warn("could not reboot a guest", err)
			break
		}
	}
	c.host.warn("could not close a guest's console", c.console.close())
	close(c.ended)
	agent.stop()
	if !c.wasKilled() && c.machine.OnHalt != nil {
		c.machine.OnHalt()
	}
}

// askedToReboot reads how the kernel reports a call of reboot(2) in a PID namespace.
func askedToReboot(state *os.ProcessState) bool {
	status := state.Sys().(syscall.WaitStatus)
	return status.Signaled() && status.Signal() == syscall.SIGHUP
}

func (c *container) signal(signal syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.init.Signal(signal) // It may have ended.
}

func (c *container) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resetting = true
	_ = c.init.Kill() // It may have ended.
}

func (c *container) isResetting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.resetting
}

// kill returns once the guest is off.
func (c *container) kill() {
	c.mu.Lock()
	c.killed = true
	_ = c.init.Kill() // It may have ended.
	c.mu.Unlock()
	<-c.ended
}

func (c *container) wasKilled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.killed
}

func (c *container) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

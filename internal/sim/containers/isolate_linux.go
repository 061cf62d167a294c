package containers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// recordVariable gives the isolated process the directory of its record.
	recordVariable = "LATHE_SANDBOX_RECORD"
	// hostNetworkFD is the host's network namespace in the isolated process, where it is the first extra file.
	hostNetworkFD = 3
)

// IsIsolated reports whether this process was started by Isolate.
func IsIsolated() bool { return os.Getenv(recordVariable) != "" && os.Getpid() == 1 }

// Isolate runs this program again, with arguments, in new namespaces. It returns the program's exit code once
// nothing of it is left. The first signal asks the program to stop, and a second kills it.
func Isolate(args []string) (code int, err error) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)

	record, err := newRecord()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, record.close()) }()
	hostNetwork, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return 0, err
	}
	defer func() { _ = hostNetwork.Close() }()

	command := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{os.Args[0]}, args...), Env: append(os.Environ(), recordVariable+"="+record.dir),
		Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{hostNetwork},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET,
			// With this flag, Go also makes every mount private, so that none reaches the host.
			Unshareflags: syscall.CLONE_NEWNS,
			Setsid:       true,
			Pdeathsig:    syscall.SIGKILL,
		},
	}
	// The kernel sends Pdeathsig when the thread that started the process ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := command.Start(); err != nil {
		return 0, fmt.Errorf("making the sandbox's namespaces: %w", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for next := syscall.SIGTERM; ; next = syscall.SIGKILL {
		select {
		case <-signals:
			_ = command.Process.Signal(next) // It may just have ended.
		case err := <-ended:
			if command.ProcessState == nil || !command.ProcessState.Exited() {
				return 0, fmt.Errorf("the sandbox: %w", err)
			}
			return command.ProcessState.ExitCode(), nil
		}
	}
}

// SharedDir returns a directory that the host can see, and that is removed when the isolated process ends. Its
// temporary directory is not such a place. For any other process it returns "".
func SharedDir() string {
	if !IsIsolated() {
		return ""
	}
	return ownRecord().sharedDir()
}

// Enter prepares the namespaces of an isolated process, which calls it before it starts any other.
func Enter() error { return enterOnce() }

var enterOnce = sync.OnceValue(enter)

func enter() error {
	if !IsIsolated() {
		return errors.New("guests run only in a process that Isolate has started")
	}
	syscall.CloseOnExec(hostNetworkFD)
	record := ownRecord()
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	if err := unix.Mount("tmpfs", record.privateDir(), "tmpfs", 0, "mode=711"); err != nil {
		return fmt.Errorf("mounting a temporary directory: %w", err)
	}
	if err := os.Setenv("TMPDIR", record.privateDir()); err != nil {
		return err
	}
	// The host's proxy cannot be reached from here, and would keep programs from reaching the guests.
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"} {
		if err := errors.Join(os.Unsetenv(name), os.Unsetenv(strings.ToLower(name))); err != nil {
			return err
		}
	}
	for key, value := range map[string]string{
		"ip_forward": "1",
		// A guest that calls a closed port or an unknown address is told at once, however often it tries.
		"icmp_ratemask": "0",
		// These ports are above those that the host hands out, so Publish finds the same port free there.
		"ip_local_port_range": "61000 65535",
	} {
		if err := os.WriteFile("/proc/sys/net/ipv4/"+key, []byte(value), 0); err != nil {
			return err
		}
	}
	if err := netlink.LinkSetUp(loopbackLink); err != nil {
		return fmt.Errorf("bringing up the loopback: %w", err)
	}
	return nil
}

// inNamespace runs work on a thread that is in another namespace. kind is the namespace's name in /proc/self/ns.
func inNamespace(fd int, kind string, work func() error) error {
	runtime.LockOSThread()
	own, err := os.Open("/proc/thread-self/ns/" + kind)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() { _ = own.Close() }()
	if err := unix.Setns(fd, 0); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("entering a %s namespace: %w", kind, err)
	}
	workErr := work()
	if err := unix.Setns(int(own.Fd()), 0); err != nil {
		// Whatever ran on this thread next would act on the wrong namespace.
		panic(fmt.Sprintf("leaving a %s namespace: %v", kind, err))
	}
	runtime.UnlockOSThread()
	return workErr
}

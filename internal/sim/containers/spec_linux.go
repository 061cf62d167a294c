package containers

import (
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const (
	// firstHostID is the user and group of the host that is root in a guest. tools/guest/lib.sh has the same number.
	firstHostID = 1_000_000_000
	idCount     = 65536

	memoryLimit  = 6 << 30
	processLimit = 4096
)

// capabilities count only in the guest's user namespace. Those for modules, raw I/O and the clock are left out even so.
var capabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_IPC_LOCK",
	"CAP_IPC_OWNER", "CAP_KILL", "CAP_LEASE", "CAP_LINUX_IMMUTABLE", "CAP_MKNOD", "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE",
	"CAP_NET_BROADCAST", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_ADMIN",
	"CAP_SYS_BOOT", "CAP_SYS_CHROOT", "CAP_SYS_NICE", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE", "CAP_SYS_TTY_CONFIG",
}

// runtimeSpec describes a guest to runc.
func runtimeSpec(d *disk, cgroup, console string) *specs.Spec {
	ids := []specs.LinuxIDMapping{{ContainerID: 0, HostID: firstHostID, Size: idCount}}
	return &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: d.root()},
		// This is the name until cloud-init sets one.
		Hostname: "localhost",
		Process: &specs.Process{
			Args:         []string{"/usr/local/sbin/boot"},
			Env:          []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "container=lathe", "TERM=dumb"},
			Cwd:          "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
		},
		Mounts: mounts(d, console),
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.UserNamespace},
				{Type: specs.MountNamespace},
				{Type: specs.PIDNamespace},
				{Type: specs.NetworkNamespace},
				{Type: specs.UTSNamespace},
				{Type: specs.IPCNamespace},
				{Type: specs.CgroupNamespace},
			},
			UIDMappings: ids,
			GIDMappings: ids,
			CgroupsPath: cgroup,
			Resources: &specs.LinuxResources{
				Memory: &specs.LinuxMemory{Limit: new(int64(memoryLimit))},
				Pids:   &specs.LinuxPids{Limit: processLimit},
				// runc adds the harmless devices, such as /dev/null and terminals.
				Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}},
			},
			MaskedPaths: []string{"/proc/sysrq-trigger", "/proc/kcore", "/sys/firmware"},
		},
	}
}

func mounts(d *disk, console string) []specs.Mount {
	special := func(kind, path string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: path, Options: append(options, "nosuid")}
	}
	bind := func(source, path string, options ...string) specs.Mount {
		return specs.Mount{Type: "bind", Source: source, Destination: path, Options: append(options, "bind")}
	}
	all := []specs.Mount{
		special("proc", "/proc", "nodev", "noexec"),
		special("sysfs", "/sys", "nodev", "noexec"),
		special("cgroup", "/sys/fs/cgroup", "nodev", "noexec"),
		special("tmpfs", "/dev", "mode=755"),
		special("devpts", "/dev/pts", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
		special("tmpfs", "/dev/shm", "nodev", "mode=1777"),
		special("tmpfs", "/run", "nodev", "mode=755"),
		bind(console, "/dev/console"),
		bind(d.platform(), "/platform", "ro"),
	}
	for _, name := range volumes {
		all = append(all, bind(d.volume(name), filepath.Join("/var/lib", name)))
	}
	if config := kernelConfig(); config != "" {
		all = append(all, bind(config, config, "ro"))
	}
	return all
}

// kernelConfig returns the file in which kubeadm looks up the kernel's features, if the host has it.
func kernelConfig() string {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return ""
	}
	path := "/boot/config-" + unix.ByteSliceToString(system.Release[:])
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

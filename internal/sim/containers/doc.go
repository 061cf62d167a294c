// Package containers runs each guest as a Linux system container, with runc. It needs Linux and root.
//
// Two walls keep a guest from its host. The program first runs itself again in PID, mount and network namespaces of
// its own (Isolate), so that the kernel removes every process, mount and link when it ends, however it ends. Each
// guest then has a user namespace, in which root has no right to the host's sysctls, devices, modules or clock.
//
// Only cgroups and a directory in /run can outlast a SIGKILL. They are recorded, and the next start removes them.
package containers

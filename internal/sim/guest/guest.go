// Package guest is what the simulators need in order to run a real guest for each machine that is switched on.
package guest

import (
	"net"
	"net/netip"
	"time"
)

// Host runs guests, and the load balancers in front of them.
//
// A guest is known by the id of its root disk. A call for a guest that is off, or unknown, does nothing. No call waits
// for one of a Machine's callbacks, so a simulator may hold its own lock.
type Host interface {
	// PowerOn boots a guest from its disk, which is made from the image if it is new.
	PowerOn(Machine) error
	// SetData changes what the platform shows a running guest.
	SetData(disk string, data Data)
	// Shutdown and Reboot ask the guest's operating system, and do not wait.
	Shutdown(disk string)
	Reboot(disk string)
	// Reset boots a guest again at once, without asking its operating system.
	Reset(disk string)
	// PowerOff ends a guest at once, and keeps its disk.
	PowerOff(disk string)
	// Delete ends a guest at once, and removes its disk.
	Delete(disk string)
	// Console returns the last megabyte that a guest has printed since its disk was made, also if it is off.
	Console(disk string) []byte
	// SetBalancers replaces all of one platform's load balancers.
	SetBalancers(platform string, balancers []Balancer)
}

// Machine is what a platform switches on.
type Machine struct {
	// Disk is unique among all platforms, and can be part of a file's name.
	Disk string
	// Name is the machine's name at the platform.
	Name string
	// Image is the name of what a new disk is made from. A version in it, such as v1.33.4, chooses the version of
	// Kubernetes. Any other name gets the newest.
	Image string
	Cards []Card
	Data  Data
	// OnReport, if set, is called whenever the guest's name or addresses change, and with an empty Report when it reboots.
	OnReport func(Report)
	// OnHalt, if set, is called when the guest has switched itself off.
	OnHalt func()
}

// Card is a network card.
type Card struct {
	// MAC is made up if it is empty.
	MAC net.HardwareAddr
	// Lease is the address that DHCP offers, for a platform that assigns them. Otherwise one comes from a pool.
	Lease netip.Addr
}

// Report is what an agent in the guest would tell the platform.
type Report struct {
	Hostname string
	// Links are all but the loopback, and so include those that the guest made itself.
	Links []Link
}

// Link is a network interface in a guest.
type Link struct {
	Name string
	// Card is the link's index in Machine.Cards, or -1.
	Card      int
	MAC       net.HardwareAddr
	Addresses []netip.Prefix
}

// Balancer passes each TCP connection to one of its members, in turn.
type Balancer struct {
	Address netip.AddrPort
	Members []Member
}

// Member is one of a Balancer's backends.
type Member struct {
	Address netip.AddrPort
	// Check, if set, keeps connections from the member until it passes, and while it fails.
	Check *HealthCheck
}

// HealthCheck is how a Balancer tests a member.
type HealthCheck struct {
	// Protocol is TCP, HTTP or HTTPS. The last two ask for Path, and expect Status.
	Protocol string
	Path     string
	Status   int
	// Port is the member's own if it is zero.
	Port              uint16
	Interval, Timeout time.Duration
	// Retries is how many checks in a row must fail before a member is taken out. One that passes puts it back.
	Retries int
}

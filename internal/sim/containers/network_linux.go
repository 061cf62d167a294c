package containers

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Gateway is the sandbox's address on the guests' link, with the subnet in which vSphere's guests are. The sandbox
// routes between its guests and its load balancers, and has no route to anything else.
var Gateway = netip.MustParsePrefix("192.0.2.254/24")

// loopbackLink has this index in every network namespace.
var loopbackLink = &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}

// network is one bridge that every card of every guest is on.
type network struct {
	bridge *netlink.Bridge
	leases *leases
	ports  atomic.Int32
}

func startNetwork() (*network, error) {
	attributes := netlink.NewLinkAttrs()
	attributes.Name = "guests"
	// Otherwise the bridge takes a port's address, and changes it as guests come and go.
	attributes.HardwareAddr = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	n := &network{bridge: &netlink.Bridge{LinkAttrs: attributes}}
	if err := netlink.LinkAdd(n.bridge); err != nil {
		return nil, err
	}
	subnet := &net.IPNet{IP: Gateway.Addr().AsSlice(), Mask: net.CIDRMask(Gateway.Bits(), 32)}
	if err := netlink.AddrAdd(n.bridge, &netlink.Addr{IPNet: subnet}); err != nil {
		return nil, err
	}
	if err := netlink.LinkSetUp(n.bridge); err != nil {
		return nil, err
	}
	var err error
	n.leases, err = serveDHCP(n.bridge)
	return n, err
}

func (n *network) close() error {
	return errors.Join(n.leases.server.Close(), netlink.LinkDel(n.bridge))
}

// plug adds a network card to the guest whose first process is pid. It returns the name of the card's port on the bridge.
func (n *network) plug(pid int, name string, mac net.HardwareAddr) (port string, err error) {
	attributes := netlink.NewLinkAttrs()
	attributes.Name = fmt.Sprint("port", n.ports.Add(1))
	attributes.MasterIndex = n.bridge.Index
	attributes.Flags = net.FlagUp
	card := netlink.NewVeth(attributes)
	card.PeerName, card.PeerHardwareAddr, card.PeerNamespace = name, mac, netlink.NsPid(pid)
	return attributes.Name, netlink.LinkAdd(card)
}

// unplug removes a card at once. The kernel would too, but only some time after the guest has ended.
func (n *network) unplug(port string) error {
	link, err := netlink.LinkByName(port)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	isGone := errors.As(err, &netlink.LinkNotFoundError{}) || errors.Is(err, unix.ENODEV)
	if isGone {
		return nil
	}
	return err
}

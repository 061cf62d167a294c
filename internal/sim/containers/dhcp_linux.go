package containers

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"
	"github.com/vishvananda/netlink"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

const leaseTime = 24 * time.Hour

// The pool leaves the lower addresses of the subnet for endpoints and static addresses.
var (
	firstInPool = netip.MustParseAddr("192.0.2.100")
	lastInPool  = netip.MustParseAddr("192.0.2.249")
)

// leases is the guests' DHCP server. A card keeps its address for as long as its guest has a disk.
type leases struct {
	bridge netlink.Link
	server *server4.Server

	mu    sync.Mutex
	byMAC map[string]lease
	// last is the address that the pool gave out last. The pool goes round, so that none is used again soon.
	last netip.Addr
}

type lease struct {
	disk    string
	address netip.Addr
}

func serveDHCP(bridge netlink.Link) (*leases, error) {
	l := &leases{bridge: bridge, byMAC: map[string]lease{}, last: lastInPool}
	var err error
	l.server, err = server4.NewServer(bridge.Attrs().Name, &net.UDPAddr{Port: dhcpv4.ServerPort}, l.answer)
	if err != nil {
		return nil, fmt.Errorf("starting DHCP: %w", err)
	}
	go func() { _ = l.server.Serve() }() // It fails when it is closed.
	return l, nil
}

// reserve returns the cards, each with a MAC address and the address that it will be offered.
func (l *leases) reserve(disk string, cards []guest.Card) ([]guest.Card, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cards = slices.Clone(cards)
	for i := range cards {
		card := &cards[i]
		if card.MAC == nil {
			sum := sha256.Sum256(fmt.Append(nil, disk, i))
			card.MAC = append(net.HardwareAddr{2}, sum[:5]...)
		}
		if !card.Lease.IsValid() {
			card.Lease = l.byMAC[card.MAC.String()].address
		}
		if !card.Lease.IsValid() {
			card.Lease = l.nextFree()
		}
		if !card.Lease.IsValid() {
			return nil, fmt.Errorf("every address from %s to %s is taken", firstInPool, lastInPool)
		}
		if holder, taken := l.holder(card.Lease); taken && holder != disk {
			return nil, fmt.Errorf("another guest has %s, and all guests share one link", card.Lease)
		}
		if err := netlink.RouteReplace(l.routeTo(card.Lease)); err != nil {
			return nil, fmt.Errorf("adding a route to %s: %w", card.Lease, err)
		}
		l.byMAC[card.MAC.String()] = lease{disk: disk, address: card.Lease}
	}
	return cards, nil
}

func (l *leases) release(disk string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for mac, held := range l.byMAC {
		if held.disk == disk {
			delete(l.byMAC, mac)
			errs = append(errs, netlink.RouteDel(l.routeTo(held.address)))
		}
	}
	return errors.Join(errs...)
}

func (l *leases) routeTo(address netip.Addr) *netlink.Route {
	return &netlink.Route{LinkIndex: l.bridge.Attrs().Index, Dst: netlink.NewIPNet(address.AsSlice()), Scope: netlink.SCOPE_LINK}
}

func (l *leases) holder(address netip.Addr) (disk string, taken bool) {
	for _, held := range l.byMAC {
		if held.address == address {
			return held.disk, true
		}
	}
	return "", false
}

// nextFree returns the zero address if the pool has none.
func (l *leases) nextFree() netip.Addr {
	for range 256 {
		l.last = l.last.Next()
		if lastInPool.Less(l.last) {
			l.last = firstInPool
		}
		if _, taken := l.holder(l.last); !taken {
			return l.last
		}
	}
	return netip.Addr{}
}

func (l *leases) answer(conn net.PacketConn, peer net.Addr, request *dhcpv4.DHCPv4) {
	l.mu.Lock()
	held, known := l.byMAC[request.ClientHWAddr.String()]
	l.mu.Unlock()
	kind, isAnswered := map[dhcpv4.MessageType]dhcpv4.MessageType{
		dhcpv4.MessageTypeDiscover: dhcpv4.MessageTypeOffer,
		dhcpv4.MessageTypeRequest:  dhcpv4.MessageTypeAck,
	}[request.MessageType()]
	if !known || !isAnswered {
		return
	}
	// An address from another platform's range has no neighbours, and reaches everything through the gateway.
	bits := 32
	if Gateway.Contains(held.address) {
		bits = Gateway.Bits()
	}
	gateway := net.IP(Gateway.Addr().AsSlice())
	reply, err := dhcpv4.NewReplyFromRequest(request,
		dhcpv4.WithMessageType(kind),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gateway)),
		dhcpv4.WithYourIP(held.address.AsSlice()),
		dhcpv4.WithNetmask(net.CIDRMask(bits, 32)),
		dhcpv4.WithRouter(gateway),
		dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(leaseTime)))
	if err == nil {
		_, _ = conn.WriteTo(reply.ToBytes(), peer) // The guest asks again.
	}
}

package containers

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// balancers are every platform's load balancers. Each has its address on the sandbox's loopback.
type balancers struct {
	logger *slog.Logger

	mu        sync.Mutex
	byAddress map[netip.AddrPort]*balancer
	closed    bool
}

func (all *balancers) set(platform string, wanted []guest.Balancer) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.closed {
		return
	}
	for address, b := range all.byAddress {
		isWanted := slices.ContainsFunc(wanted, func(one guest.Balancer) bool { return one.Address == address })
		if b.platform == platform && !isWanted {
			all.remove(address)
		}
	}
	for _, one := range wanted {
		if all.byAddress[one.Address] == nil {
			started, err := startBalancer(platform, one.Address)
			if err != nil {
				all.logger.Warn("could not start a load balancer", "address", one.Address, "error", err)
				continue
			}
			all.byAddress[one.Address] = started
		}
		all.byAddress[one.Address].setMembers(one.Members)
	}
}

func (all *balancers) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.closed = true
	for address := range all.byAddress {
		all.remove(address)
	}
}

func (all *balancers) remove(address netip.AddrPort) {
	all.byAddress[address].stop()
	delete(all.byAddress, address)
	for other := range all.byAddress {
		if other.Addr() == address.Addr() {
			return
		}
	}
	if err := netlink.AddrDel(loopbackLink, hostAddress(address.Addr())); err != nil {
		all.logger.Warn("could not remove a load balancer's address", "address", address, "error", err)
	}
}

func hostAddress(address netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice())}
}

// balancer serves one port of one address. A connection outlasts the removal of its member, as on the platforms.
type balancer struct {
	platform string
	// ctx ends with the balancer.
	ctx  context.Context
	stop context.CancelFunc

	mu      sync.Mutex
	members []*member
	turn    int
}

func startBalancer(platform string, address netip.AddrPort) (*balancer, error) {
	if err := netlink.AddrReplace(loopbackLink, hostAddress(address.Addr())); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return nil, errors.Join(err, netlink.AddrDel(loopbackLink, hostAddress(address.Addr())))
	}
	b := &balancer{platform: platform}
	b.ctx, b.stop = context.WithCancel(context.Background())
	go proxy(b.ctx, listener, b.choose)
	return b, nil
}

func (b *balancer) setMembers(wanted []guest.Member) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var kept []*member
	for _, m := range b.members {
		if slices.ContainsFunc(wanted, m.is) {
			kept = append(kept, m)
		} else {
			m.stopChecks()
		}
	}
	for _, one := range wanted {
		if !slices.ContainsFunc(kept, func(m *member) bool { return m.is(one) }) {
			kept = append(kept, newMember(b.ctx, one.Address, one.Check))
		}
	}
	b.members = kept
}

// choose returns the next healthy member, or "" if there is none.
func (b *balancer) choose() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	for range b.members {
		b.turn = (b.turn + 1) % len(b.members)
		if m := b.members[b.turn]; m.healthy.Load() {
			return m.address.String()
		}
	}
	return ""
}

package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/vishvananda/netlink"
)

const announceEvery = 3 * time.Second

// virtualIP is an IPv4 address that moves between machines.
type virtualIP struct {
	ip     netip.Addr
	card   *net.Interface
	link   netlink.Link
	onLink *netlink.Addr
}

func newVirtualIP(address, cardName string) (*virtualIP, error) {
	ip, err := netip.ParseAddr(address)
	if err != nil {
		return nil, fmt.Errorf("address: %w", err)
	}
	card, err := net.InterfaceByName(cmp.Or(cardName, "eth0"))
	if err != nil {
		return nil, fmt.Errorf("vip_interface: %w", err)
	}
	link, err := netlink.LinkByIndex(card.Index)
	if err != nil {
		return nil, err
	}
	return &virtualIP{ip: ip, card: card, link: link, onLink: &netlink.Addr{IPNet: netlink.NewIPNet(ip.AsSlice())}}, nil
}

// hold adds the address, and tells the network where it is until ctx ends.
func (v *virtualIP) hold(ctx context.Context) error {
	client, err := arp.Dial(v.card)
	if err != nil {
		return fmt.Errorf("opening an ARP socket: %w", err)
	}
	defer func() { _ = client.Close() }()
	announcement, err := arp.NewPacket(arp.OperationRequest, v.card.HardwareAddr, v.ip, ethernet.Broadcast, v.ip)
	if err != nil {
		return err
	}
	log.Print("holding the address")
	for ctx.Err() == nil {
		if err := netlink.AddrReplace(v.link, v.onLink); err != nil {
			return fmt.Errorf("adding %s: %w", v.ip, err)
		}
		if err := client.WriteTo(announcement, ethernet.Broadcast); err != nil {
			return fmt.Errorf("announcing %s: %w", v.ip, err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(announceEvery):
		}
	}
	return nil
}

func (v *virtualIP) release() {
	_ = netlink.AddrDel(v.link, v.onLink) // This machine may not have it.
}

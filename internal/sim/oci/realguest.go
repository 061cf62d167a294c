package oci

import (
	"cmp"
	"encoding/base64"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// This file joins instances and load balancers to Options.Guests.

// addRealGuest notes how to switch an instance's guest on. The guest has the primary VNIC alone.
//
// No guest may use a metadata address. So it gets as a NoCloud volume the values that cloud-init's Oracle source would
// take from the metadata service.
func (c *Cloud) addRealGuest(instance, attachment *resource, launch Doc) {
	if c.options.Guests == nil {
		return
	}
	primary := c.where("privateIps", "vnicId", attachment.Text("vnicId"))[0]
	userData, _ := base64.StdEncoding.DecodeString(instance.At("metadata").Text("user_data")) // The launch has checked it.
	metadata := Doc{
		"instance-id":       instance.id(),
		"local-hostname":    hostname(launch),
		"name":              instance.Text("displayName"),
		"availability-zone": instance.Text("availabilityDomain"),
	}
	if keys := instance.At("metadata").Text("ssh_authorized_keys"); keys != "" {
		metadata["public-keys"] = keys
	}
	machine := guest.Machine{
		Disk:  instance.id(),
		Name:  instance.Text("displayName"),
		Cards: []guest.Card{{Lease: netip.MustParseAddr(primary.Text("ipAddress"))}},
		Data:  guest.NoCloud(metadata.encode(), userData, nil),
		// An instance whose guest halts unasked stays RUNNING, as on OCI.
		OnHalt: func() {
			c.locked(func() {
				c.guestOf(instance.id()).halted = true
				c.finishStop(instance)
			})
		},
	}
	if image := c.get("images", launch.At("sourceDetails").Text("imageId")); image != nil {
		machine.Image = image.Text("displayName")
	}
	c.machines[instance.id()] = machine
}

// deleteRealGuest removes the disk even if the boot volume is kept, since no instance here can be launched from one.
func (c *Cloud) deleteRealGuest(instance *resource) {
	if c.options.Guests != nil {
		c.options.Guests.Delete(instance.id())
		delete(c.machines, instance.id())
	}
}

func (c *Cloud) updateRealBalancers() {
	if c.options.Guests == nil {
		return
	}
	var all []guest.Balancer
	for _, lb := range slices.Concat(c.resources[Network], c.resources[Classic]) {
		if !lb.live() {
			continue
		}
		for name := range lb.At("listeners") {
			listener := lb.At("listeners").At(name)
			set := lb.At("backendSets").At(listener.Text("defaultBackendSetName"))
			var members []guest.Member
			for _, backend := range set.Items("backends") {
				members = append(members, guest.Member{Address: addressAndPort(backend, backend), Check: healthCheck(set.At("healthChecker"))})
			}
			for _, address := range lb.Items("ipAddresses") {
				all = append(all, guest.Balancer{Address: addressAndPort(address, listener), Members: members})
			}
		}
	}
	c.options.Guests.SetBalancers("oci", all)
}

// addressAndPort returns the zero value, to which nothing can connect, for what is no address.
func addressAndPort(withAddress, withPort Doc) netip.AddrPort {
	address, _ := netip.ParseAddr(withAddress.Text("ipAddress"))
	return netip.AddrPortFrom(address, uint16(number(withPort, "port")))
}

// healthCheck has the defaults that the SDK's HealthChecker documents.
func healthCheck(checker Doc) *guest.HealthCheck {
	return &guest.HealthCheck{
		Protocol: checker.Text("protocol"),
		Path:     checker.Text("urlPath"),
		Status:   number(checker, "returnCode"),
		Port:     uint16(number(checker, "port")),
		Interval: time.Duration(cmp.Or(number(checker, "intervalInMillis"), 10_000)) * time.Millisecond,
		Timeout:  time.Duration(cmp.Or(number(checker, "timeoutInMillis"), 3000)) * time.Millisecond,
		Retries:  cmp.Or(number(checker, "retries"), 3),
	}
}

// number returns 0 for a key that is absent.
func number(doc Doc, key string) int {
	value, _ := strconv.Atoi(doc.Text(key))
	return value
}

package vcenter

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
	"go.yaml.in/yaml/v3"
)

// This file has what simulated guests make of guestinfo.metadata. A guest is Talos, CoreOS or Flatcar if its template
// has that word in its name, Flatcar too if it has an Ignition config, and otherwise an image with cloud-init.

// metadata is the part of guestinfo.metadata that a guest here acts on.
type metadata struct {
	Hostname string `yaml:"local-hostname"`
	Network  struct{ Ethernets map[string]ethernet }
}

// ethernet is an interface in netplan's format.
type ethernet struct {
	Match              struct{ MACAddress string }
	SetName            string `yaml:"set-name"`
	DHCP4, DHCP6       bool
	AcceptRA           *bool `yaml:"accept-ra"`
	Addresses          []string
	Gateway4, Gateway6 string
	Routes             []route
}

type route struct {
	To, Via string
	Metric  int
	OnLink  bool `yaml:"on-link"`
}

// readMetadata returns as much of a VM's metadata as its guest would understand.
func (v *VCenter) readMetadata(vm *simulator.VirtualMachine) metadata {
	text := guestInfo(vm.Config, "guestinfo.metadata")
	var meta metadata
	_ = yaml.Unmarshal(text, &meta) // A guest boots without what it cannot parse.
	image := v.images[vm.Self]
	ignition := string(guestInfo(vm.Config, "guestinfo.ignition.config.data"))
	switch {
	case strings.Contains(image, "talos"):
		reduceToTalos(meta.Network.Ethernets)
	case strings.Contains(image, "coreos"):
		meta = metadata{}
		meta.Network.Ethernets = readNetworkArgs(vm, extraConfig(vm.Config)["guestinfo.afterburn.initrd.network-kargs"])
	case strings.Contains(image, "flatcar") || ignition != "":
		meta.Hostname = flatcarHostname(string(text))
		// Afterburn can hand the network to netplan (https://github.com/coreos/afterburn/pull/888), if something runs the
		// two. Otherwise Flatcar uses DHCP: https://github.com/kubernetes-sigs/cluster-api-provider-vsphere/issues/2684.
		if !strings.Contains(image+ignition, "netplan") {
			meta.Network.Ethernets = readNetworkArgs(vm, "")
		}
	}
	return meta
}

// staticNetworkArg is dracut.cmdline(7)'s ip=<client>::<gateway>:<netmask>:<host name>:<interface>:none.
var staticNetworkArg = regexp.MustCompile(`^ip=(\[.+?\]|[\d.]+)::(\[.+?\]|[\d.]*):[\d.]+:[^:]*:([^:]*):(?:none|off)$`)

// readNetworkArgs returns the network that CoreOS makes of Afterburn's arguments, and keeps after its first boot
// (propagate_initramfs_networking in coreos-teardown-initramfs.sh). An argument selects a card by its MAC address with
// hyphens (test_if_mac_ifname in NetworkManager), or else takes the first. A card without a static address uses DHCP.
func readNetworkArgs(vm *simulator.VirtualMachine, args string) map[string]ethernet {
	ethernets := map[string]ethernet{}
	for _, device := range vm.Config.Hardware.Device {
		card, isCard := device.(types.BaseVirtualEthernetCard)
		if !isCard {
			continue
		}
		isFirst := len(ethernets) == 0
		set := ethernet{SetName: fmt.Sprint("eth", len(ethernets)), AcceptRA: new(false)}
		set.Match.MACAddress = strings.ToLower(card.GetVirtualEthernetCard().MacAddress)
		for arg := range strings.FieldsSeq(args) {
			parts := staticNetworkArg.FindStringSubmatch(arg)
			if parts == nil {
				continue
			}
			address, gateway, mac := strings.Trim(parts[1], "[]"), strings.Trim(parts[2], "[]"), strings.ReplaceAll(parts[3], "-", ":")
			isSelected := mac == set.Match.MACAddress || (mac == "" && isFirst)
			if !isSelected {
				continue
			}
			set.Addresses = append(set.Addresses, address)
			if strings.Contains(address, ":") {
				set.Gateway6 = gateway
			} else {
				set.Gateway4 = gateway
			}
		}
		set.DHCP4 = len(set.Addresses) == 0
		ethernets[set.SetName] = set
	}
	return ethernets
}

// flatcarHostname takes the second word of each line that has the key, without its double quotes. That is what the unit
// coreos-metadata.service does in cluster-api-provider-vsphere's templates/cluster-template-ignition.yaml.
func flatcarHostname(text string) string {
	var names []string
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if strings.Contains(line, "local-hostname") && len(words) > 1 {
			names = append(names, strings.ReplaceAll(words[1], `"`, ""))
		}
	}
	return strings.Join(names, "\n")
}

// reduceToTalos removes what Talos does not act on: routes, accept-ra, and any interface whose name does not start with
// "eth". See ApplyNetworkConfigV2 in platform/vmware/metadata.go of siderolabs/talos.
func reduceToTalos(ethernets map[string]ethernet) {
	for id, wanted := range ethernets {
		if !strings.HasPrefix(wanted.SetName, "eth") {
			delete(ethernets, id)
			continue
		}
		wanted.Routes = nil
		wanted.AcceptRA = nil
		ethernets[id] = wanted
	}
}

// bringUp configures a network card from the guest's metadata, and returns its static routes too. A card that the
// metadata does not match gets only a link-local address.
func (v *VCenter) bringUp(card *types.VirtualEthernetCard, meta metadata) (nic types.GuestNicInfo, routes []string) {
	v.leases++
	nic = types.GuestNicInfo{
		DeviceConfigId: card.Key, MacAddress: card.MacAddress, Connected: true,
		IpAddress: []string{fmt.Sprintf("fe80::%x", v.leases%0x10000)},
	}
	for _, wanted := range meta.Network.Ethernets {
		if wanted.Match.MACAddress != strings.ToLower(card.MacAddress) {
			continue
		}
		for _, prefix := range wanted.Addresses {
			address, _, _ := strings.Cut(prefix, "/")
			nic.IpAddress = append(nic.IpAddress, address)
		}
		if wanted.DHCP4 {
			nic.IpAddress = append(nic.IpAddress, fmt.Sprintf("10.0.%d.%d", v.leases/250%256, v.leases%250+2))
		}
		if wanted.DHCP6 {
			nic.IpAddress = append(nic.IpAddress, fmt.Sprintf("2001:db8::%x", v.leases%0x10000))
		}
		// Every network here has a router that advertises a prefix. cloud-init turns advertisements off only if
		// accept-ra says so (parse_subnets in cloudinit/net/networkd.py), and otherwise the guest takes an address.
		if wanted.AcceptRA == nil || *wanted.AcceptRA {
			nic.IpAddress = append(nic.IpAddress, fmt.Sprintf("2001:db8:aa::%x", v.leases%0x10000))
		}
		for _, each := range wanted.staticRoutes() {
			routes = append(routes, each.describe(wanted.SetName))
		}
	}
	return nic, routes
}

// staticRoutes returns the routes through the gateways, and then the others. Nothing merges two that are equal.
func (e ethernet) staticRoutes() []route {
	isIPv6 := func(address string) bool { return strings.Contains(address, ":") }
	isIPv4 := func(address string) bool { return !isIPv6(address) }
	// Unless the image has netplan, cloud-init attaches a gateway to a static address of its family, and drops one
	// that has no such address (_v2_to_v1_ipcfg in cloudinit/net/network_state.py).
	var routes []route
	if e.Gateway4 != "" && slices.ContainsFunc(e.Addresses, isIPv4) {
		routes = append(routes, route{To: "0.0.0.0/0", Via: e.Gateway4})
	}
	if e.Gateway6 != "" && slices.ContainsFunc(e.Addresses, isIPv6) {
		routes = append(routes, route{To: "::/0", Via: e.Gateway6})
	}
	return append(routes, e.Routes...)
}

func (r route) describe(device string) string {
	text := fmt.Sprintf("%s via %s dev %s", r.To, r.Via, device)
	if r.Metric != 0 {
		text += fmt.Sprintf(" metric %d", r.Metric)
	}
	if r.OnLink {
		text += " onlink"
	}
	return text
}

// GuestRoutes returns the static routes that a simulated guest set up at its last boot, each in the form
// "10.0.0.0/8 via 192.0.2.1 dev eth0 metric 7".
func (v *VCenter) GuestRoutes(name string) (routes []string) {
	v.locked(func() { routes = v.lastBoots[name].routes })
	return routes
}

// GuestHostname returns the host name that a simulated guest took at its last boot.
func (v *VCenter) GuestHostname(name string) (hostname string) {
	v.locked(func() { hostname = v.lastBoots[name].hostname })
	return hostname
}

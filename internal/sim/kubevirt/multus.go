package kubevirt

import (
	"context"
	"encoding/json"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// podHasAddress reports whether the instance's pod has an address on a network. KubeVirt offers that address to the guest
// by DHCP, and reports it whatever the guest takes. Without one it runs no DHCP server, and only the guest agent knows the
// guest's addresses (pkg/network/setup/netpod/discoverbridge.go and pkg/network/setup/netstat.go).
//
// A NetworkAttachmentDefinition that does not exist counts as one that assigns addresses.
func (p *scope) podHasAddress(ctx context.Context, name string) (bool, error) {
	var multus *virt.MultusNetwork
	for _, network := range p.instance.Spec.Networks {
		if network.Name == name {
			multus = network.Multus
		}
	}
	if multus == nil || multus.Default {
		return true, nil
	}
	key := client.ObjectKey{Namespace: p.instance.Namespace, Name: multus.NetworkName}
	if namespace, name, isQualified := strings.Cut(multus.NetworkName, "/"); isQualified {
		key = client.ObjectKey{Namespace: namespace, Name: name}
	}
	attachment := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition"}}
	if err := p.Client.Get(ctx, key, attachment); err != nil {
		return true, client.IgnoreNotFound(err)
	}
	text, _, _ := unstructured.NestedString(attachment.Object, "spec", "config")
	var config struct{ IPAM struct{ Type string } }
	_ = json.Unmarshal([]byte(text), &config) // Without a config, the network assigns nothing.
	return config.IPAM.Type != "", nil
}

// staticAddresses returns the addresses that a guest's network data gives to the card with a MAC address. It reads
// version 1 of cloud-init's network config from a NoCloud volume, and OpenStack's format from a config drive.
func staticAddresses(data guest.Data, mac string) (addresses []string) {
	var noCloud struct {
		Config []struct {
			MAC     string `json:"mac_address"`
			Subnets []struct{ Address netip.Prefix }
		}
	}
	var drive struct {
		Links []struct {
			ID  string
			MAC string `json:"ethernet_mac_address"`
		}
		Networks []struct {
			Link    string
			Address string `json:"ip_address"`
		}
	}
	// A guest takes no address from data that it cannot read.
	_ = yaml.Unmarshal(data.Files[guest.NoCloudNetworkFile], &noCloud)
	_ = json.Unmarshal(data.Files[guest.ConfigDriveNetworkFile], &drive)
	isCard := func(other string) bool {
		return mac != "" && strings.EqualFold(strings.ReplaceAll(mac, "-", ":"), other)
	}
	for _, card := range noCloud.Config {
		for _, subnet := range card.Subnets {
			if isCard(card.MAC) && subnet.Address.IsValid() {
				addresses = append(addresses, subnet.Address.Addr().String())
			}
		}
	}
	for _, link := range drive.Links {
		for _, network := range drive.Networks {
			if isCard(link.MAC) && network.Link == link.ID && network.Address != "" {
				addresses = append(addresses, network.Address)
			}
		}
	}
	return addresses
}

// guestsOwnAddresses returns the static addresses of a simulated guest on a network. It returns none where KubeVirt reports
// the pod's address instead.
func (p *scope) guestsOwnAddresses(ctx context.Context, network string) ([]string, error) {
	hasAddress, err := p.podHasAddress(ctx, network)
	if err != nil || hasAddress {
		return nil, err
	}
	data, err := p.guestData(ctx)
	if err != nil {
		return nil, err
	}
	for _, card := range p.instance.Spec.Domain.Devices.Interfaces {
		if card.Name == network {
			return staticAddresses(data, card.MacAddress), nil
		}
	}
	return nil, nil
}

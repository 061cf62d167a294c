// Package oci makes machines as compute instances in Oracle Cloud.
package oci

import (
	"cmp"
	"crypto/x509"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Driver is the Oracle Cloud backend.
var Driver = backend.Driver{
	Name:              "oci",
	Capabilities:      &lathev1.Capabilities{Scopes: true, StaticAddresses: true},
	RequestsPerSecond: 10,
	// Oracle states no bound on how long a new instance may be missing from lists.
	SettleTime:          time.Minute,
	ConfirmationCanWait: true,
	Configure:           backend.Typed(configure),
	Named: map[string][]string{
		"templates":       {"OCIMachine.image"},
		"storage":         {"OCIVolume.volume_id"},
		"subnets":         {"OCIVnic.subnet", "OCISubnet.subnet"},
		"security_groups": {"OCIVnic.network_security_groups", "OCISubnet.network_security_groups"},
		"load_balancers":  {"OCILoadBalancerMember.id", "OCIClusterLoadBalancer.id", "OCIClusterLoadBalancer.reserved_ip_id"},
		// checkOptionalLists has these.
		"instance_types": nil, "pools": nil, "tags": nil, "fields": nil, "encryption_keys": nil, "backend_sets": nil,
	},
	CheckOptionalLists: checkOptionalLists,
}

// settings is a site's block, checked and with its files read.
type settings struct {
	region string
	keys   keySource
	// hasIdentityPerNode means that each worker signs as the instance on which it runs.
	hasIdentityPerNode bool
	// endpoints maps the name of each field of OCIEndpoints to the service's URL.
	endpoints    map[string]string
	roots        *x509.CertPool
	pollInterval time.Duration
}

func configure(wanted *lathev1.OCISite, source backend.Source) (backend.Target, error) {
	var bad fault.Fields
	checked := settings{pollInterval: cmp.Or(wanted.GetPollInterval().AsDuration(), 30*time.Second)}
	checked.roots, _ = source.Roots(wanted.GetCa(), wanted.GetCaFile(), &bad)
	checked.keys, checked.region = readCredentials(wanted, source, &bad)
	checked.hasIdentityPerNode = wanted.GetAuth() == "InstancePrincipal"
	var hosts []string
	checked.endpoints, hosts = readEndpoints(wanted.GetEndpoints(), checked.region, &bad)
	return backend.Target{
		Endpoint: checked.endpoints["core"], Hosts: hosts, Scope: wanted.GetCompartmentId(),
		Open: func(env backend.Env) backend.Backend { return open(checked, env) },
	}, bad.Err(fault.InvalidRequest)
}

func readEndpoints(wanted *lathev1.OCIEndpoints, regionName string, bad *fault.Fields) (endpoints map[string]string, hosts []string) {
	region := common.StringToRegion(regionName)
	iaas := region.EndpointForTemplate("iaas", "https://iaas.{region}.{secondLevelDomain}")
	endpoints = map[string]string{
		"core":          cmp.Or(wanted.GetCore(), wanted.GetAll(), iaas),
		"load_balancer": cmp.Or(wanted.GetLoadBalancer(), wanted.GetAll(), iaas),
		"identity": cmp.Or(wanted.GetIdentity(), wanted.GetAll(),
			region.EndpointForTemplate("identity", "https://identity.{region}.oci.{secondLevelDomain}")),
		"network_load_balancer": cmp.Or(wanted.GetNetworkLoadBalancer(), wanted.GetAll(),
			region.EndpointForTemplate("networkloadbalancer", "https://network-load-balancer-api.{region}.oci.{secondLevelDomain}")),
	}
	for _, field := range slices.Sorted(maps.Keys(endpoints)) {
		address, err := url.Parse(endpoints[field])
		if err != nil || address.Hostname() == "" || strings.TrimSuffix(endpoints[field], "/") != "https://"+address.Host {
			if endpoints[field] == wanted.GetAll() {
				field = "all"
			}
			bad.Add("endpoints."+field, "must be an https URL without credentials or a path")
			return nil, nil
		}
		endpoints[field] = "https://" + address.Host
		hosts = append(hosts, backend.HostPort(address))
	}
	return endpoints, hosts
}

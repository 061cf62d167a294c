// Package vsphere makes machines by cloning templates in a vCenter.
package vsphere

import (
	"errors"
	"net/url"
	"strings"
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Driver is the vSphere backend.
var Driver = backend.Driver{
	Name: "vsphere",
	Capabilities: &lathev1.Capabilities{
		HeldMachines:        true,
		ErasesBootstrapData: true,
		StaticAddresses:     true,
		UniqueNames:         true,
	},
	RequestsPerSecond: 100,
	SettleTime:        5 * time.Second,
	IDInHint:          vmInHint,
	Configure:         backend.Typed(configure),
	Named: map[string][]string{
		"templates": {"VSphereMachine.template"},
		"folders":   {"VSphereMachine.folder", "VSphereFailureDomain.folder"},
		"pools":     {"VSphereMachine.resource_pool", "VSphereFailureDomain.resource_pool", "VSphereFailureDomain.compute_cluster"},
		"storage":   {"VSphereMachine.datastore", "VSphereMachine.storage_policy", "VSphereFailureDomain.datastore"},
		"networks":  {"VSphereInterface.network", "VSphereFailureDomain.networks"},

		"datacenters": {"VSphereFailureDomain.datacenter"},
		// checkOptionalLists has these.
		"snapshots": nil, "tags": nil, "extra_config": nil, "devices": nil, "mac_addresses": nil, "host_groups": nil,
	},
	CheckOptionalLists: checkOptionalLists,
}

// settings is a site's vSphere configuration, validated and with the files that it names already read.
type settings struct {
	url      *url.URL
	username string
	password string
	trust    trust

	datacenter       string
	otherDatacenters []string
	defaults
}

func configure(site *lathev1.VSphereSite, source backend.Source) (backend.Target, error) {
	var bad fault.Fields
	address, err := parseURL(site.GetUrl())
	switch {
	case err != nil:
		bad.Add("url", "%v", err)
	case address.User != nil:
		bad.Add("url", "must not hold credentials; use username and password")
	}
	if site.GetUsername() == "" {
		bad.Add("username", "is required")
	}
	checked := settings{
		url:              address,
		username:         site.GetUsername(),
		password:         readPassword(site, source, &bad),
		trust:            readTrust(site, source, &bad),
		datacenter:       site.GetDatacenter(),
		otherDatacenters: site.GetOtherDatacenters(),
		defaults: defaults{
			folder: site.GetFolder(), resourcePool: site.GetResourcePool(), datastore: site.GetDatastore(), network: site.GetNetwork(),
		},
	}
	if err := bad.Err(fault.InvalidRequest); err != nil {
		return backend.Target{}, err
	}
	return backend.Target{
		Endpoint:       address.String(),
		Hosts:          []string{backend.HostPort(address)},
		ProbesEndpoint: !source.Inline && !site.GetSkipEndpointProbe(),
		Open:           func(env backend.Env) backend.Backend { return open(checked, env) },
	}, nil
}

// parseURL takes a host name or an https URL. Its errors never quote the text, which may hold a password.
func parseURL(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	address, err := url.Parse(text)
	switch {
	case err != nil || address.Hostname() == "":
		return nil, errors.New("must be a host name or an https URL")
	case address.Scheme != "https":
		return nil, errors.New("must use https")
	case address.RawQuery != "" || address.Fragment != "":
		return nil, errors.New("must have no query or fragment")
	}
	if path := strings.TrimSuffix(address.Path, "/"); path != "" && path != "/sdk" {
		return nil, errors.New("must have no path other than /sdk")
	}
	return &url.URL{Scheme: "https", User: address.User, Host: strings.ToLower(address.Host), Path: "/sdk"}, nil
}

func readPassword(site *lathev1.VSphereSite, source backend.Source, bad *fault.Fields) string {
	content, field := source.TextOrFile("password", site.GetPassword(), site.GetPasswordFile(), bad)
	if site.GetPasswordFile() == "" {
		if content == nil {
			bad.Add(field, "is required unless password_file is set")
		}
		return string(content)
	}
	password := strings.TrimSuffix(strings.TrimSuffix(string(content), "\n"), "\r")
	if content != nil && password == "" {
		bad.Add(field, "%s is empty", site.GetPasswordFile())
	}
	return password
}

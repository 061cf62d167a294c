// Package addresses finds the static addresses and control-plane endpoints that are given more than once.
package addresses

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Check is the name of the check in a finding.
const Check = "addresses"

const defaultPort = 6443

// Endpoint is a cluster's control-plane endpoint.
type Endpoint struct {
	// Field names the host in findings.
	Field, Host string
	Port        int32
	Site        string
}

// Machines is a number of machines that share one spec.
type Machines struct {
	Addresses []Static
	Count     int
	Site      string
	// MayServe is the endpoint of the cluster whose only control-plane machine this is, if any. Such a machine can serve
	// the endpoint at its own address.
	MayServe *Endpoint
}

// Static is a static address, with its prefix length, and the name of its field in findings.
type Static struct{ Field, Address string }

// holder is the first endpoint or machine that was given an address.
type holder struct {
	field, site string
	endpoint    *Endpoint
	machines    *Machines
}

type checker struct {
	findings []*lathev1.Finding
	// holders has, for each address, its first holder at each site.
	holders map[netip.Addr][]holder
}

// Conflicts returns a finding for each address and endpoint that is not one holder's alone. It passes over a group of
// no machines, and over an address that does not parse, which other checks report.
func Conflicts(endpoints []*Endpoint, groups []*Machines) []*lathev1.Finding {
	c := &checker{holders: map[netip.Addr][]holder{}}
	c.checkEndpoints(endpoints)
	for _, group := range groups {
		for _, static := range group.Addresses {
			prefix, err := netip.ParsePrefix(static.Address)
			if err == nil && group.Count > 0 {
				c.checkStatic(group, static.Field, prefix.Addr().Unmap())
			}
		}
	}
	return c.findings
}

// checkEndpoints compares endpoints whatever their sites, since one management cluster must reach them all.
func (c *checker) checkEndpoints(endpoints []*Endpoint) {
	fields := map[string]string{}
	for _, endpoint := range endpoints {
		host := strings.ToLower(strings.TrimSuffix(endpoint.Host, "."))
		if host == "" {
			continue
		}
		if ip, err := netip.ParseAddr(host); err == nil {
			host = ip.Unmap().String()
			c.holders[ip.Unmap()] = append(c.holders[ip.Unmap()], holder{field: endpoint.Field, site: endpoint.Site, endpoint: endpoint})
		}
		hostPort := net.JoinHostPort(host, fmt.Sprint(cmp.Or(endpoint.Port, defaultPort)))
		if first, taken := fields[hostPort]; taken {
			c.fail(endpoint.Field, "Give each cluster an endpoint of its own.", "%s is also the endpoint in %s", hostPort, first)
			continue
		}
		fields[hostPort] = endpoint.Field
	}
}

func (c *checker) checkStatic(group *Machines, field string, ip netip.Addr) {
	const advice = "Give each machine an address of its own. Machines that share a spec need DHCP or an IPAM pool."
	if group.Count > 1 {
		c.fail(field, advice, "%d machines would all have the address %s", group.Count, ip)
	}
	holders := c.holders[ip]
	for _, other := range holders {
		switch {
		case other.site != group.Site:
			continue
		case other.machines == group:
			// A worker refuses an address that one spec has twice.
		case other.endpoint == nil:
			c.fail(field, advice, "%s is also the address in %s", ip, other.field)
		case other.endpoint == group.MayServe:
			c.warn(field, "Give the endpoint an address that no machine has, unless this one is never to be replaced.",
				"%s is also the endpoint in %s, which works only with one control-plane machine and no virtual IP", ip, other.field)
		default:
			c.fail(field, "Give the endpoint an address that no machine has.", "%s is also the endpoint in %s", ip, other.field)
		}
		return
	}
	if len(holders) > 0 {
		c.warn(field, "Change one of them, unless the two sites' networks are separate.", "%s is also in %s, at another site", ip, holders[0].field)
	}
	c.holders[ip] = append(holders, holder{field: field, site: group.Site, machines: group})
}

func (c *checker) fail(field, advice, format string, args ...any) {
	c.add(lathev1.Severity_SEVERITY_ERROR, field, advice, fmt.Sprintf(format, args...))
}

func (c *checker) warn(field, advice, format string, args ...any) {
	c.add(lathev1.Severity_SEVERITY_WARNING, field, advice, fmt.Sprintf(format, args...))
}

func (c *checker) add(severity lathev1.Severity, field, advice, message string) {
	c.findings = append(c.findings, &lathev1.Finding{Severity: severity, Check: Check, Field: field, Message: message, Advice: advice})
}

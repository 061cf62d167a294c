package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Drivers are the backends that a worker serves, by name.
type Drivers map[string]backend.Driver

// Key identifies a connection by its endpoint, credentials and limits. The site's name is not part of it.
type Key [sha256.Size]byte

// Connection is all that is needed to use a platform.
type Connection struct {
	Key    Key
	Driver backend.Driver
	Target backend.Target
	Limits Limits
}

// Limits are a site's limits with their defaults filled in.
type Limits struct {
	RequestsPerSecond float64
	ConcurrentCreates int
	QueueLength       int
	SettleTime        time.Duration
	CheckNetworks     []netip.Prefix
}

func limitsOf(driver backend.Driver, given *configpb.Limits) Limits {
	limits := Limits{
		RequestsPerSecond: driver.RequestsPerSecond,
		ConcurrentCreates: 16,
		QueueLength:       1000,
		SettleTime:        driver.SettleTime,
	}
	if given == nil {
		return limits
	}
	if given.RequestsPerSecond != nil {
		limits.RequestsPerSecond = given.GetRequestsPerSecond()
	}
	if given.ConcurrentCreates != nil {
		limits.ConcurrentCreates = int(given.GetConcurrentCreates())
	}
	if given.QueueLength != nil {
		limits.QueueLength = int(given.GetQueueLength())
	}
	if given.GetSettleTime() != nil {
		limits.SettleTime = given.GetSettleTime().AsDuration()
	}
	for _, network := range given.GetCheckNetworks() {
		// The proto's rules have checked it, and the zero prefix contains nothing.
		prefix, _ := netip.ParsePrefix(network)
		limits.CheckNetworks = append(limits.CheckNetworks, prefix)
	}
	return limits
}

// connect has the driver check a site's block. The connection's Key is a hash of the block, the limits and every file
// that the driver read.
func connect(driver backend.Driver, block proto.Message, source backend.Source, given *configpb.Limits) (Connection, fault.Fields) {
	limits := limitsOf(driver, given)
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(block)
	if err != nil {
		return Connection{}, fault.Fields{{Problem: err.Error()}}
	}
	digest := sha256.New()
	digest.Write(fmt.Appendf(nil, "%s %t %v %x", driver.Name, source.Inline, limits, sha256.Sum256(encoded)))
	read := source.ReadFile
	source.ReadFile = func(path string) ([]byte, error) {
		data, err := read(path)
		digest.Write(fmt.Appendf(nil, " %x", sha256.Sum256(data)))
		return data, err
	}

	target, err := driver.Configure(block, source)
	if err != nil {
		if fields := fault.From(err).Fields; len(fields) > 0 {
			return Connection{}, fields
		}
		return Connection{}, fault.Fields{{Problem: err.Error()}}
	}
	return Connection{Key: Key(digest.Sum(nil)), Driver: driver, Target: target, Limits: limits}, nil
}

// InlineSite checks a site that a request carried. Only its own credentials restrict such a site, so it allows every
// tenant and scope.
func (c *Config) InlineSite(inline *lathev1.InlineSite, drivers Drivers) (Site, error) {
	if c.Inline == nil {
		return Site{}, fault.New(fault.InlineSiteNotAllowed, "this worker takes no inline sites: its config has no inlineSites")
	}
	kind, block := backend.Block(inline)
	driver, served := drivers[kind]
	if !served {
		return Site{}, fault.New(fault.InlineSiteNotAllowed, "this worker's --backends leaves out %s", kind)
	}
	source := backend.Source{Inline: true, ReadFile: func(string) ([]byte, error) {
		return nil, errors.New("an inline site cannot name a file")
	}}
	connection, bad := connect(driver, block, source, c.Inline.GetLimits())
	if len(bad) > 0 {
		return Site{}, bad.Under("inline_site." + kind).Err(fault.InvalidRequest)
	}
	for _, host := range connection.Target.Hosts {
		if !allowsHost(c.Inline.GetHosts(), host) {
			return Site{}, fault.New(fault.InlineSiteNotAllowed, "this worker's config does not list %s under inlineSites.hosts", host)
		}
	}
	return Site{Connection: connection, Tenants: Patterns{"*"}, Scopes: Patterns{"*"}}, nil
}

// allowsHost matches the host and the port separately, so that a `*` in one cannot match part of the other.
func allowsHost(allowed []string, hostPort string) bool {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return false
	}
	for _, pattern := range allowed {
		hostPattern, portPattern, err := net.SplitHostPort(pattern)
		if err != nil {
			hostPattern = strings.Trim(pattern, "[]")
			portPattern = "*"
		}
		if matches(strings.ToLower(hostPattern), strings.ToLower(host)) && matches(portPattern, port) {
			return true
		}
	}
	return false
}

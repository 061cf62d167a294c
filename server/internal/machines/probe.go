package machines

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const probeTime = 500 * time.Millisecond

var probeTopic = backend.Topic{Name: "endpoint-free", Advice: "Pick an address that nothing else has, outside DHCP's range."}

// probeEndpoint checks, by connecting to it, whether a new cluster's virtual IP is already in use.
func (c *call) probeEndpoint(ctx context.Context, v *backend.Validation) error {
	const field = backend.ClusterPath + "endpoint.host"
	ip, err := netip.ParseAddr(v.Cluster.GetEndpoint().GetHost())
	if !c.ProbesEndpoint || err != nil {
		return nil //nolint:nilerr // A name is no virtual IP.
	}
	if v.Owner.ID != "" {
		if names, err := c.Backend.Machines(ctx, v.Scope, v.Owner); err != nil || len(names) > 0 {
			return err
		}
	}
	v.Ran(probeTopic)
	if !c.mayDial(ip.Unmap()) {
		v.Warn(probeTopic, field, "%s was not probed, since it is outside the site's limits.checkNetworks", ip)
		return nil
	}
	// Try several ports: a firewall may drop the API server's, but a live host seldom drops all of them.
	for _, port := range []int{int(backend.PortOf(v.Cluster)), 22, 80} {
		connection, err := (&net.Dialer{Timeout: probeTime}).DialContext(ctx, "tcp", net.JoinHostPort(ip.String(), strconv.Itoa(port)))
		if err == nil {
			_ = connection.Close()
		}
		if answered(err) {
			v.Fail(probeTopic, field, "%s is in use: something there answered on port %d", ip, port)
			break
		}
	}
	return ctx.Err()
}

// answered reports whether a host is at the dialled address. A refused or reset connection counts, since a host sent
// that.
func answered(err error) bool {
	return err == nil || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET)
}

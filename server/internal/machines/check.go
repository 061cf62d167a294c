package machines

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
	"github.com/cluster-api-lathe/lathe/server/internal/sshcheck"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

const (
	checkDelay = 3 * time.Second
	// maxFailure fits the smallest place in which a backend stores a check.
	maxFailure = 150
)

// checkPending is true of a machine that is on and has a check to pass. The deadline does not run while disks
// are imported or a host is found.
func checkPending(r *watchcache.Report) bool {
	on := hasBooted(r.Machine) || stateOf(r.Machine).reason == backend.ReasonWaitingForAddress
	return on && r.Check.Seconds > 0 && !r.Confirmed()
}

func onlyCheckLeft(r *watchcache.Report) bool {
	return checkPending(r) && !hasStep(r.Machine) && r.Check.By != 0
}

// check makes one attempt, and stores whatever follows from it. It also says why the attempt did not pass. An
// attempt after the deadline can still pass.
func (c *call) check(ctx context.Context, report *watchcache.Report, asked *lathev1.BootstrapCheck) (*watchcache.Report, string, error) {
	why, err := c.attempt(ctx, report, asked)
	if err != nil {
		return nil, "", err
	}
	next := report.Check
	now := c.now().Unix()
	switch {
	case why == "":
	case next.By == 0:
		next.By = now + next.Seconds
	case now > next.By && next.Failure == "":
		next.Failure = storable(why)
	default:
		return report, why, nil
	}
	checked := report.Created
	report, err = c.findAndAdvance(ctx, func(seen *watchcache.Report) backend.Goal {
		switch {
		case !seen.Created.Equal(checked) || !seen.Started() || seen.Confirmed():
			return backend.Goal{}
		case why == "":
			return backend.Goal{Confirm: true}
		default:
			// Another worker may have set the deadline meanwhile.
			next.By = cmp.Or(seen.Check.By, next.By)
			return backend.Goal{Check: &next}
		}
	})
	return report, why, err
}

// attempt returns "" if the guest has finished, and otherwise why that is not known.
func (c *call) attempt(ctx context.Context, report *watchcache.Report, asked *lathev1.BootstrapCheck) (why string, err error) {
	if asked == nil {
		return "the call has no bootstrap.check, and so no key", nil
	}
	key, err := keyOf(asked)
	if err != nil {
		return "", err
	}
	var targets []netip.AddrPort
	why = "the machine has no address"
	for _, address := range report.Addresses {
		ip, err := netip.ParseAddr(address.Value)
		if err != nil {
			continue
		}
		if c.mayDial(ip.Unmap()) {
			targets = append(targets, netip.AddrPortFrom(ip, uint16(cmp.Or(asked.GetSsh().GetPort(), 22))))
		} else {
			why = "the machine has no address in the site's limits.checkNetworks"
		}
	}
	if len(targets) == 0 {
		return why, nil
	}
	err = c.Run(ctx, site.Checks, func(ctx context.Context) error {
		why = ""
		if err := sshcheck.Run(ctx, targets, key); err != nil {
			why = err.Error()
		}
		// The caller's impatience says nothing about the guest.
		return ctx.Err()
	})
	return why, err
}

// mayDial keeps a guest, which reports its own addresses, from aiming the worker at itself or a metadata service.
func (c *call) mayDial(ip netip.Addr) bool {
	if len(c.Limits.CheckNetworks) == 0 {
		return ip.IsGlobalUnicast()
	}
	return slices.ContainsFunc(c.Limits.CheckNetworks, func(network netip.Prefix) bool { return network.Contains(ip) })
}

// storable keeps to characters that JSON leaves as they are.
func storable(why string) string {
	why = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) {
			return -1
		}
		return r
	}, why)
	return why[:min(len(why), maxFailure)]
}

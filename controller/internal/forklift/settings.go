package forklift

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
)

// Settings are the platform's, and no tenant's to choose.
type Settings struct {
	VDDKImage string
	// Addresses has the host names and ranges that a source may name. Empty allows all but loopback and link-local.
	Addresses []string
	// InventoryURL is the service's. CAFile, if set, has what signed its certificate, and TokenFile our token.
	InventoryURL, CAFile, TokenFile string
	// Recheck is how often a source's VMs are listed.
	Recheck time.Duration
}

// Check names the flag that is wrong.
func (s Settings) Check() error {
	if address, err := url.Parse(s.InventoryURL); err != nil || address.Scheme != "https" || address.Host == "" {
		return fmt.Errorf("--inventory-url: %q must be an https URL, since a token is sent there", s.InventoryURL)
	}
	if s.Recheck < time.Second {
		return errors.New("--inventory-recheck must be at least 1s")
	}
	return nil
}

// Allows is true of a host name or address that a tenant may aim Forklift at.
func (s Settings) Allows(host string) bool {
	ip, err := netip.ParseAddr(host)
	if ip = ip.Unmap(); len(s.Addresses) == 0 {
		return err == nil && ip.IsGlobalUnicast() || err != nil && !strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
	}
	return slices.ContainsFunc(s.Addresses, func(allowed string) bool {
		if prefix, err := netip.ParsePrefix(allowed); err == nil {
			return prefix.Contains(ip)
		}
		matched, _ := path.Match(strings.ToLower(allowed), strings.ToLower(host)) // A bad pattern matches nothing.
		return matched
	})
}

// NoVDDK says what its absence rules out.
const NoVDDK = "the controller has no --vddk-image, so warm imports are ruled out, and cold ones copy slowly"

// Poll is for what no watch would show: Forklift being installed, or a namesake going.
const Poll = 5 * time.Second

// Explain is objects.Explain, and also says whether the cause must be polled for.
func Explain(err error) (_ condition.Condition, poll bool, _ error) {
	switch {
	case errors.Is(err, owned.ErrNotInstalled):
		return condition.ForkliftMissing.Trouble("%v; install Forklift in this cluster", err), true, nil
	case errors.Is(err, owned.ErrForeign):
		return condition.NotOwned.Trouble("%v", err), true, nil
	}
	found, err := objects.Explain(err)
	return found, false, err
}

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
	ip = ip.Unmap()
	if len(s.Addresses) == 0 {
		if err == nil {
			return ip.IsGlobalUnicast()
		}
		return !strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
	}
	return slices.ContainsFunc(s.Addresses, func(allowed string) bool {
		if prefix, err := netip.ParsePrefix(allowed); err == nil {
			return prefix.Contains(ip)
		}
		matched, _ := path.Match(strings.ToLower(allowed), strings.ToLower(host)) // A bad pattern matches nothing.
		return matched
	})
}

// NoVDDK is the message for a controller without a VDDK image.
const NoVDDK = "the controller has no --vddk-image, so warm imports are ruled out, and cold ones copy slowly"

package vsphere

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/internal/sitesettings"
)

// maxReportedCA is the limit of an inline site's ca. A larger ca_file is left out of reports, which the controller stores.
const maxReportedCA = 256 << 10

// siteSettings returns what a driver in the cluster needs to reach vCenter and to trust it as the site does.
func (f foundCluster) siteSettings(domains []domain) map[string]string {
	site := f.datacenter.site
	settings := map[string]string{
		sitesettings.Server:      site.url.Hostname(),
		sitesettings.Port:        cmp.Or(site.url.Port(), "443"),
		sitesettings.Datacenters: strings.Join(f.datacenterPaths(domains), "\n"),
	}
	if ca := site.trust.rootsPEM; ca != nil && len(ca) <= maxReportedCA {
		settings[sitesettings.CA] = string(ca)
	}
	// A site has at most one of the two.
	if pin := slices.Concat(site.trust.pin, site.trust.fallbackPin); len(pin) > 0 {
		settings[sitesettings.Thumbprint] = strings.ReplaceAll(fmt.Sprintf("% X", pin), " ", ":")
	}
	if site.trust.insecure {
		settings[sitesettings.Insecure] = "true"
	}
	return settings
}

// datacenterPaths returns the site's main datacenter, and then those of the cluster's failure domains. The site's other
// datacenters may be closed to the cluster's tenant.
func (f foundCluster) datacenterPaths(domains []domain) (paths []string) {
	for i, each := range f.inventory.all {
		hasDomain := slices.ContainsFunc(domains, func(d domain) bool { return d.inventory == each })
		if i == 0 || hasDomain {
			paths = append(paths, each.tree[each.datacenter.ref].path)
		}
	}
	return paths
}

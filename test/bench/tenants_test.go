package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// tenantTarget is how long one tenant may wait because of another.
const tenantTarget = 2 * time.Second

// otherTenantRows has the worst times of the machines that were asked for while a fleet was on its way.
func (f *fleet) otherTenantRows(label string, names []string) {
	var asked, askedOnceOwned samples
	for _, name := range names {
		at := f.platform.askedAt(name)
		asked = append(asked, at.Sub(f.timeline.at(submitted, name)))
		// The watch can tell of the owner later than the provider acts on it.
		askedOnceOwned = append(askedOnceOwned, max(0, at.Sub(f.timeline.at(owned, name))))
	}
	report := func(measure string, took samples) {
		row(fmt.Sprintf("%sone more in another namespace, worst of %d: %s", label, len(names), measure), seconds(took.worst()), "within 2 s", took.worst() <= tenantTarget)
	}
	report("its first status", f.timeline.between(submitted, hasStatus, names))
	report("its VM asked for", asked)
	report("the same, from when Cluster API set its owner", askedOnceOwned)
}

func BenchmarkStuckTenant(b *testing.B) {
	skipUnlessChosen(b, "StuckTenant")
	f := startFleet(b, lathe, "kubevirt")
	f.addCluster(mainCluster)
	f.addCluster(otherCluster)
	stuck := machineNames(120)
	each(b, len(stuck), userRequests, func(i int) error {
		return f.submitMachine(mainCluster, stuck[i], "site: {secretName: missing}, "+rig.Specs["kubevirt"])
	})
	f.await(owned, stuck...)

	require.NoError(b, f.submit(otherCluster, "other"))
	took := f.await(hasStatus, "other").Sub(f.timeline.at(submitted, "other"))
	row("a machine's first status, while 120 in another namespace wait for a Secret", seconds(took), "within 2 s", took <= tenantTarget)
}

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

// untilAsked returns how long after a milestone each machine's VM was asked for.
func (f *fleet) untilAsked(from milestone, names []string) (took samples) {
	for _, name := range names {
		// The benchmark's watch can tell of a milestone later than the provider acts on it.
		took = append(took, max(0, f.platform.askedAt(name).Sub(f.timeline.at(from, name))))
	}
	return took
}

// otherTenantRows has the worst times of the machines that were submitted while a fleet was on its way.
func (f *fleet) otherTenantRows(label string, names []string, controlAsked samples) {
	label += fmt.Sprintf("one more in another namespace, worst of %d: ", len(names))
	report := func(measure string, took samples, besides string) {
		row(label+measure, seconds(took.worst())+besides, "within 2 s", took.worst() <= tenantTarget)
	}
	ofControl := ""
	if len(controlAsked) > 0 {
		ofControl = "; control " + seconds(controlAsked.worst())
	}
	report("its first status", f.timeline.between(submitted, hasStatus, names), "")
	report("its VM asked for", f.untilAsked(submitted, names), ofControl)
	report("its VM asked for, once Cluster API has set its owner", f.untilAsked(owned, names), "")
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

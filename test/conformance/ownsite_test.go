package conformance

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var (
	serverFlag    = flag.String("server", "", "`address` of a running worker, to test a site of your own")
	siteFlag      = flag.String("site", "", "`name` of the site at -server")
	specFlag      = flag.String("spec", "", "`file` with a machine spec that works at -site, in YAML or JSON")
	bootstrapFlag = flag.String("bootstrap", "", "`file` of bootstrap data (default: an empty cloud-config)")
	patienceFlag  = flag.Duration("patience", 15*time.Minute, "how long one machine may take to start or go at -site")
)

// TestSite runs the cases that need only the API. Without -server it aims them at a simulator, by the same path.
func TestSite(t *testing.T) {
	address, site, spec := *serverFlag, *siteFlag, &lathev1.MachineSpec{}
	var data []byte
	if address == "" {
		simulated := newSimulatedEnv(t, startVSphere(t))
		address, site, spec = simulated.api.address, simulated.site, simulated.spec
	} else {
		require.NotEmpty(t, site, "-server needs -site")
		require.NotEmpty(t, *specFlag, "-server needs -spec")
		text, err := os.ReadFile(*specFlag)
		require.NoError(t, err)
		document, err := protofile.Decode(*specFlag, text, spec)
		require.NoError(t, err)
		require.NoError(t, document.Validate())
		if *bootstrapFlag != "" {
			data, err = os.ReadFile(*bootstrapFlag)
			require.NoError(t, err)
		}
	}
	portable := slices.DeleteFunc(slices.Clone(cases), func(c testCase) bool { return c.needs != anySite })
	runCases(t, portable, func(t *testing.T) *env {
		e := newEnv(t, site, spec, data, *patienceFlag)
		e.api = e.dial(address)
		found := e.findSite(site)
		require.NotNil(t, found, "the worker has no site %q", site)
		e.can = found.GetCapabilities()
		t.Cleanup(e.deleteAll)
		return e
	})
}

package upgrade

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/forklift"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// The namespaces.
const (
	// system is where Lathe is installed.
	system = "lathe-system"
	// steady has the objects that the release finishes, and that nothing may change afterwards.
	steady = "steady"
	// busy has the objects that are made and deleted during the upgrade.
	busy = "busy"
	// kubevirtSite has the VMs of the KubeVirt site.
	kubevirtSite = "vms"
)

const bootTime = 100 * time.Millisecond

// backends are also the names of the sites.
var backends = []string{"kubevirt", "oci", "vsphere"}

// lab is the simulated platforms, a management cluster, and the programs of Lathe that are running now.
type lab struct {
	*testing.T
	started time.Time

	vcenter    *vcenter.VCenter
	oci        *oci.Cloud
	kubevirt   *kubevirt.Cluster
	forklift   *forklift.Forklift
	management rig.Management
	// kubevirtAccess is the workers' own route to the API server, which serves as KubeVirt's cluster too.
	kubevirtAccess *kubevirt.Access
	sites          map[string]rig.Site

	worker, controller, operator *rig.Program
	// workerAddress stays the same, as that of the workers' Service does.
	workerAddress string
}

// newLab starts everything but Lathe.
func newLab(t *testing.T) *lab {
	l := &lab{T: t, started: time.Now()}
	guests := capi.NewGuests()
	l.startPlatforms(guests)
	l.management = rig.Manage(t, l.kubevirt, guests, l.kubevirt.Kubeconfig, capi.Bootstrap, capi.ControlPlane)
	require.NoError(t, l.management.RunHelm(l.management.Client))

	var err error
	l.forklift, err = forklift.Start(l.management.Management, l.kubevirt.Client, l.vcenter)
	require.NoError(t, err)
	t.Cleanup(l.forklift.Close)
	require.NoError(t, l.forklift.Install(l.management.Management))

	for _, name := range []string{steady, busy} {
		require.NoError(t, l.management.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	return l
}

func (l *lab) startPlatforms(guests *capi.Guests) {
	l.sites = map[string]rig.Site{}
	l.vcenter, l.sites["vsphere"] = rig.VSphere(l.T, vcenter.Options{BootTime: bootTime, OnBoot: guests.Booted})
	for _, name := range importedVMs {
		require.NoError(l, l.vcenter.Copy(vcenter.Template, name, false))
	}

	l.oci, l.sites["oci"] = rig.OCI(l.T, oci.Options{BootTime: bootTime, WorkTime: bootTime / 4, OnBoot: guests.Booted})
	l.sites["oci"]["oci"].(map[string]any)["pollInterval"] = "250ms"

	l.kubevirt = rig.KubeVirt(l.T, kubevirt.Options{BootTime: bootTime, OnBoot: guests.Booted})
	var err error
	l.kubevirtAccess, err = l.kubevirt.NewAccess(l.Context(), kubevirtSite)
	require.NoError(l, err)
	l.Cleanup(l.kubevirtAccess.Close)
	l.sites["kubevirt"] = rig.KubeVirtSite(l.kubevirtAccess.Kubeconfig())

	for _, site := range l.sites {
		site.With(rig.Limits{"requestsPerSecond": 1000, "settleTime": "1s"})
	}
}

// step logs what comes next, so that a failure can be placed.
func (l *lab) step(what string) {
	l.Helper()
	l.Logf("%3.0fs: %s", time.Since(l.started).Seconds(), what)
}

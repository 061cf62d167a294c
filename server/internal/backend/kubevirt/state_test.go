package kubevirt

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestTroubleIsExplainedAndClears(t *testing.T) {
	l := newLab(t)
	for i, c := range []struct {
		trouble sim.Trouble
		reason  backend.Reason
		words   string
	}{
		{sim.Unschedulable, backend.ReasonUnschedulable, "3 Insufficient memory"},
		{sim.ImagePull, backend.ReasonImagePullFailed, "Back-off pulling image"},
		{sim.DiskError, backend.ReasonDiskFailed, "got 404"},
		{sim.SlowImport, backend.ReasonImportingDisks, "being filled"},
		{sim.SlowClone, backend.ReasonImportingDisks, "being filled"},
		{sim.PodQuota, backend.ReasonQuotaExceeded, "exceeded quota: compute"},
		{sim.InstanceRefused, backend.ReasonStartFailed, "no memory requested"},
		{sim.CrashLoop, backend.ReasonCrashLoop, "keeps failing"},
		{sim.NoAddress, backend.ReasonWaitingForAddress, "no address"},
	} {
		name := fmt.Sprint("m", i)
		require.NoError(t, l.create(name, troubled(c.trouble)))
		watched := l.Await(name, c.reason)
		assert.Equal(t, backend.Provisioning, watched.GetState(), c.trouble)
		// Bootstrap reads the cluster, and not the watch.
		assert.Contains(t, l.Bootstrap(name, nil).GetMessage(), c.words)
		l.endTrouble(name)
		l.Await(name, backend.ReasonRunning)
	}
}

func TestFailureFollowsTheRunStrategy(t *testing.T) {
	l := newLab(t)
	for i, c := range []struct {
		strategy, phase string
		final           bool
	}{
		{"Always", "Failed", false},
		{"Always", "Succeeded", false},
		{"RerunOnFailure", "Failed", false},
		{"RerunOnFailure", "Succeeded", true},
		{"Once", "Failed", true},
		{"Once", "Succeeded", true},
	} {
		name := fmt.Sprint("m", i)
		first := l.run(name, template("", "runStrategy: "+c.strategy, "")).GetAddresses()[0].GetAddress()
		l.patchInstance(name, `{"status": {"phase": "`+c.phase+`"}}`)
		if !c.final {
			l.Until(name, "a new instance", func(m *lathev1.Machine) bool {
				require.NotEqual(t, backend.Failed, m.GetState(), c)
				return m.GetState() == backend.Running && m.GetAddresses()[0].GetAddress() != first
			})
			continue
		}
		wait.For(t, "KubeVirt to settle", func() string {
			status := l.vm(name).Status
			return wait.Unless(!status.Ready && status.Created == (c.strategy == "Once"), status)
		})
		assert.Equal(t, backend.Failed, l.Await(name, backend.ReasonEnded).GetState(), c)
	}
}

func TestOperatorsAndHosts(t *testing.T) {
	l := newLab(t)
	l.run("paused", plainSpec)
	l.patchInstance("paused", `{"status": {"conditions": [{"type": "Paused", "status": "True", "message": "low on disk"}]}}`)
	assert.Contains(t, l.Await("paused", backend.ReasonPaused).GetMessage(), "low on disk")

	const dead = `{"metadata": {"labels": {"lathe.cluster.x-k8s.io/dead": ""}}}`
	for name, patch := range map[string]func(string, string){"dead-vm": l.patchVM, "dead-instance": l.patchInstance} {
		l.run(name, plainSpec)
		patch(name, dead)
		assert.Equal(t, backend.Failed, l.Await(name, backend.ReasonDeclaredDead).GetState())
	}

	for name, strategy := range map[string]string{"moves": "LiveMigrate", "stays": "External"} {
		l.run(name, template("", "", "evictionStrategy: "+strategy))
		l.patchInstance(name, `{"status": {"evacuationNodeName": "node-0"}}`)
	}
	m := l.Await("stays", backend.ReasonEvacuating)
	assert.True(t, m.GetMustLeaveHost())
	assert.Equal(t, backend.Running, m.GetState())
	assert.False(t, l.Bootstrap("moves", nil).GetMustLeaveHost())
}

func (l *lab) countOf(list client.ObjectList) int {
	require.NoError(l.t, l.cluster.Client.List(l.t.Context(), list, client.InNamespace(l.namespace)))
	return meta.LenList(list)
}

func TestHeldMachineImportsWhileOff(t *testing.T) {
	l := newLab(t)
	request := l.request("a", troubled(sim.SlowImport))
	request.Bootstrap = nil
	require.NoError(t, l.send(request))
	l.Await("a", backend.ReasonImportingDisks)
	l.endTrouble("a")
	l.Await("a", backend.ReasonWaitingForData)
	assert.Equal(t, 1, l.countOf(&cdi.DataVolumeList{}))
	assert.False(t, l.vm("a").Status.Created)
}

func TestDataWhoseDeliveryWasCutShortStays(t *testing.T) {
	l := newLab(t)
	l.access.LoseNextAnswer("POST secrets")
	// A worker may try again within the call, so the patch that would start the VM is cut off too.
	l.access.Meddle(func(w http.ResponseWriter, r *http.Request, cluster http.Handler) {
		if r.Method == http.MethodPatch {
			panic(http.ErrAbortHandler)
		}
		cluster.ServeHTTP(w, r)
	})
	workertest.Refused(t, l.create("a", plainSpec), fault.SiteUnreachable)
	l.access.Meddle(nil)
	assert.Equal(t, virt.RunStrategyHalted, *l.vm("a").Spec.RunStrategy)

	l.another().Bootstrap("a", workertest.Text("other"))
	l.Await("a", backend.ReasonRunning)
	data, err := l.cluster.UserData(t.Context(), l.vm("a"))
	require.NoError(t, err)
	assert.Equal(t, userData, string(data))
}

func TestDeleteWaitsForTheGuestAndKeepsItsSecretUntilThen(t *testing.T) {
	l := newLab(t)
	l.run("a", troubled(sim.SlowShutdown))
	for range 3 {
		assert.Equal(t, backend.ReasonShuttingDown.String(), l.Delete("a").GetMachine().GetReason())
	}
	assert.Equal(t, 1, l.countOf(&corev1.SecretList{}))
	l.endTrouble("a")
	l.DeleteUntilGone("a")
	assert.Zero(t, l.countOf(&corev1.SecretList{})+l.countOf(&cdi.DataVolumeList{}))
}

func TestDamagedPlanFailsOnlyAVMThatHasYetToStart(t *testing.T) {
	l := newLab(t)
	const damage = `{"metadata": {"annotations": {"` + planKey + `": "{"}}}`
	request := l.request("held", plainSpec)
	request.Bootstrap = nil
	require.NoError(t, l.send(request))
	l.patchVM("held", damage)
	m := l.Bootstrap("held", workertest.Text(userData))
	assert.Equal(t, backend.Failed, m.GetState())
	assert.Contains(t, m.GetMessage(), planKey)
	l.DeleteUntilGone("held")

	l.run("started", plainSpec)
	l.patchVM("started", damage)
	assert.Equal(t, backend.Running, l.Bootstrap("started", workertest.Text(userData)).GetState())
}

func TestDeleteSweepsOnlyTheOwnersOrphans(t *testing.T) {
	l := newLab(t)
	for name, owner := range map[string]string{"ours": "", "theirs": "someone"} {
		secret := &corev1.Secret{ObjectMeta: l.meta(name)}
		secret.Labels = map[string]string{machineLabel: "a"}
		secret.Annotations = map[string]string{marksKey: backend.Encode(marks{Marks: backend.Marks{Name: "a", Owner: owner}})}
		require.NoError(t, l.cluster.Client.Create(t.Context(), secret))
	}
	assert.True(t, l.Delete("a").GetGone())
	assert.Equal(t, 1, l.countOf(&corev1.SecretList{}))
	read(l, "theirs", &corev1.Secret{})
}

func TestA404ThatIsNotTheAPIServersWordIsNoAbsence(t *testing.T) {
	l := newLab(t)
	l.AwaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
	l.access.Intercept("GET", http.NotFound)
	_, err := l.Get("a")
	workertest.Refused(t, err, fault.SiteMisconfigured)
}

// These values are on users' VMs. A change that needs them edited needs a migration.
func TestAVMOfFormatOneIsStartedAndDeleted(t *testing.T) {
	l := newLab(t)
	vm := &virt.VirtualMachine{ObjectMeta: metav1.ObjectMeta{
		Namespace: l.namespace, Name: "old", Labels: map[string]string{"lathe.cluster.x-k8s.io/machine": "old"},
		Annotations: map[string]string{
			"lathe.cluster.x-k8s.io/marks":    `{"version":1,"name":"old","role":"ControlPlane","specHash":"x","created":"2026-12-01T10:00:00Z","failureDomain":"z"}`,
			"lathe.cluster.x-k8s.io/plan":     `{"secret":"old-bootstrap-abcd","runStrategy":"Once","networkData":"net"}`,
			"lathe.cluster.x-k8s.io/progress": `{}`,
		},
	}}
	vm.Spec = virt.VirtualMachineSpec{RunStrategy: new(virt.RunStrategyHalted), Template: &virt.VirtualMachineInstanceTemplateSpec{}}
	require.NoError(t, l.cluster.Client.Create(t.Context(), vm))
	m := l.Bootstrap("old", workertest.Text(userData))
	assert.Equal(t, []string{"ControlPlane", "z"}, []string{m.GetRole(), m.GetFailureDomain()})
	assert.Equal(t, virt.RunStrategyOnce, *l.vm("old").Spec.RunStrategy)
	assert.Equal(t, "net", string(read(l, "old-bootstrap-abcd", &corev1.Secret{}).Data["networkdata"]))
	l.DeleteUntilGone("old")
}

func TestRequestsPerMachine(t *testing.T) {
	l := newLab(t)
	l.AwaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
	// A site is healthy once it has listed, which is before its watches open.
	wait.For(t, "the three watches", func() string { return wait.Unless(l.access.Requests()["WATCH"] >= 3, l.access.Requests()) })
	l.run("first", plainSpec)
	count := func() (total int) {
		for _, requests := range l.access.Requests() {
			total += requests
		}
		return total
	}
	before := count()
	l.run("second", plainSpec)
	assert.Equal(t, 3, count()-before, "to create a machine: %v", l.access.Requests())

	before = count()
	_, err := l.Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{Ref: workertest.Ref("second"), NodeJoined: true})
	require.NoError(t, err)
	assert.Equal(t, 3, count()-before, "to confirm it: %v", l.access.Requests())

	before = count()
	l.Delete("second")
	assert.Equal(t, 3, count()-before, "to begin deleting it: %v", l.access.Requests())
}

func TestTwoHundredSteadyMachinesCostNoRequest(t *testing.T) {
	l := newLab(t)
	var creates errgroup.Group
	creates.SetLimit(8)
	for i := range 200 {
		request := l.request(fmt.Sprint("m", i), plainSpec)
		creates.Go(func() error { return l.send(request) })
	}
	require.NoError(t, creates.Wait())
	for i := range 200 {
		l.Await(fmt.Sprint("m", i), backend.ReasonRunning)
	}
	before := l.access.Requests()
	assert.Equal(t, 3, before["WATCH"])

	// An hour's timers fire, and callers keep reading.
	l.Clock.Skip(time.Hour)
	for i := range 200 {
		l.Await(fmt.Sprint("m", i), backend.ReasonRunning)
	}
	page, err := l.Machines.List(t.Context(), &lathev1.ListMachinesRequest{Ref: &lathev1.Selector{Site: workertest.SiteName}})
	require.NoError(t, err)
	assert.Len(t, page.GetMachines(), 200)
	assert.Equal(t, before, l.access.Requests())
}

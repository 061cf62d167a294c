package capi

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// loseObjects removes a Machine and its LatheMachine, and leaves the VM.
func (l *lab) loseObjects(name string) {
	patch[infrav1.LatheMachine](l, name, `metadata: {annotations: {lathe.cluster.x-k8s.io/abandon: "true"}}`)
	force[clusterv1.Machine](l, name)
	awaitGone[clusterv1.Machine](l, name)
	awaitGone[infrav1.LatheMachine](l, name)
}

// runPrinted runs the command that the list of orphans gives for a machine, and returns its exit code.
func (l *lab) runPrinted(list, verb, name string) int {
	l.Helper()
	command := regexp.MustCompile(l.expand("lathe machine orphans " + verb + " $/" + name + " .*")).FindString(list)
	require.NotEmpty(l, command, list)
	output, code := l.run("sh", "-c", command)
	l.Log(command, "\n", output)
	return code
}

func TestOrphansAtASiteFromASecret(t *testing.T) {
	l := newLab(t, "--outage-grace", "1s")
	l.addSiteSecret("login", vsphereCredentials())
	l.addCluster("site: {secretName: login, " + vsphereEndpoint() + "}, controlPlaneEndpoint: {host: 192.0.2.10}")
	for _, name := range []string{"$-kept", "$-unwanted"} {
		l.addMachine(name, withData, vsphereVM)
	}
	l.awaitRunning(2)
	vms := l.vms()
	l.loseObjects("$-kept")
	l.loseObjects("$-unwanted")
	l.awaitMatch("the events", "(?s).*orphans adopt $/$-kept", func() string { return l.kubectl("events", "--for", l.expand("lathecluster/$")) })

	list := l.lathe("machine", "orphans", "--site", l.expand("secret:$/login"))
	require.Zero(t, l.runPrinted(list, "adopt", "$-kept"))
	require.Zero(t, l.runPrinted(list, "delete", "$-unwanted"))
	assert.Equal(t, 3, l.runPrinted(list, "delete", "$-kept"), "it is no orphan any more")
	l.awaitRunning(1)
	assert.Equal(t, vms[:1], l.vms())
	l.deleteCluster()
}

func TestARestoredLatheMachineAdoptsALaterVMOfItsName(t *testing.T) {
	t.Parallel()
	for site, spec := range map[string]string{"vsphere": vsphereVM, "kubevirt": virtVM} {
		t.Run(site, func(t *testing.T) {
			l := newLab(t)
			l.addCluster(onVSphere)
			spec := "site: {name: " + site + "}, " + spec
			l.addMachine("$-a", withData, spec)
			l.awaitRunning(1)
			backup := find[infrav1.LatheMachine](l, "$-a")
			remove[clusterv1.Machine](l, "$-a")
			awaitGone[clusterv1.Machine](l, "$-a")
			l.addMachine("$-a", withData, spec)
			l.awaitRunning(1)
			vms := l.vms()
			l.loseObjects("$-a")

			require.NoError(t, l.Create(t.Context(), &infrav1.LatheMachine{ObjectMeta: metav1.ObjectMeta{Name: backup.Name}, Spec: backup.Spec}))
			l.addOwner("$-a", withData)
			l.awaitReady("$-a", "False Vanished")
			list := l.lathe("machine", "orphans", "--site", site)
			require.Zero(t, l.runPrinted(list, "adopt", "$-a"))
			l.awaitRunning(1)
			assert.False(t, l.isMarked("$-a"))

			// This is what a run leaves that is interrupted once it has cleared the failure.
			patch[infrav1.LatheMachine](l, "$-a", `metadata: {annotations: {lathe.cluster.x-k8s.io/adoption-unfinished: "true"}}`)
			patch[clusterv1.Machine](l, "$-a", `metadata: {annotations: {cluster.x-k8s.io/remediate-machine: ""}}`)
			assert.Equal(t, 3, l.runPrinted(list, "delete", "$-a"))
			require.Zero(t, l.runPrinted(list, "adopt", "$-a"))
			l.awaitRunning(1)
			assert.False(t, l.isMarked("$-a"))
			assert.Equal(t, 3, l.runPrinted(list, "adopt", "$-a"), "the adoption is finished")
			assert.Equal(t, vms, l.vms())
			l.deleteCluster()
		})
	}
}

func TestAKubeadmControlPlaneTakesAnOrphanBack(t *testing.T) {
	l := newLab(t)
	l.applyFile(l.writePlan(edit{spec: "workers: []", controlPlane: "replicas: 1"}))
	l.awaitPlan("ControlPlaneAvailable", "True")
	name := l.awaitRunning(1)[0]
	vms := l.vms()
	l.loseObjects(name)
	awaitGone[bootstrapv1.KubeadmConfig](l, name)

	list := l.lathe("machine", "orphans", "--site", "vsphere")
	assert.Contains(t, list, name+" is a control-plane machine and may be a live etcd member")
	assert.Equal(t, 4, l.runPrinted(list, "delete", name))
	require.Zero(t, l.runPrinted(list, "adopt", name))
	l.awaitRunning(1)
	assert.Empty(t, l.outdatedByRealManager())
	assert.True(t, metav1.IsControlledBy(find[clusterv1.Machine](l, name), find[controlplanev1.KubeadmControlPlane](l, "$-control-plane")))
	assert.Equal(t, vms, l.vms())
	l.deletePlan()
}

func TestWhatIsNotAdoptedAsAnOrphan(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	l.addMachine("$-a", withData, vsphereVM)
	l.addMachine("$-held", noData, vsphereVM)
	l.awaitReady("$-a", "True")
	l.awaitMachine("$-held", "Provisioned", "False WaitingForData")
	l.loseObjects("$-held")
	refuses := func(code int, why string, args ...string) {
		l.refusesOrphans(code, why, append([]string{"adopt", "--site", "vsphere"}, args...)...)
	}
	refuses(2, "is not NAMESPACE/NAME", l.expand("$-a"))
	refuses(3, "is not an orphan", l.expand("$/$-a"))
	refuses(4, "never got its bootstrap data", l.expand("$/$-held"))
	require.Zero(t, l.runPrinted(l.lathe("machine", "orphans", "--site", "vsphere"), "delete", "$-held"))

	// A Cluster that is made again without a pause has an owner id of its own.
	l.loseObjects("$-a")
	patch[infrav1.LatheCluster](l, "$", `metadata: {annotations: {lathe.cluster.x-k8s.io/abandon: "true"}}`)
	remove[clusterv1.Cluster](l, "$")
	awaitGone[clusterv1.Cluster](l, "$")
	refuses(4, "again with spec.paused: true", l.expand("$/$-a"))
	l.apply("{" + lathe + ", kind: LatheCluster, metadata: {name: $}, spec: {" + onVSphere + "}}")
	l.apply("{" + core + ", kind: Cluster, metadata: {name: $}, spec: {" + ref("LatheCluster", "$") + "}}")
	l.awaitCluster("True")
	patch[clusterv1.Cluster](l, "$", "spec: {paused: true}")
	refuses(4, "is another cluster than the machine's", l.expand("$/$-a"))
	l.refusesOrphans(4, "another management cluster's", "delete", l.expand("$/$-a"), "--site=vsphere")
	l.refusesOrphans(4, `not "another"`, "delete", l.expand("$/$-a"), "--site=vsphere", "--owner=another")
	require.Zero(t, l.runPrinted(l.lathe("machine", "orphans", "--site", "vsphere"), "delete", "$-a"))
	assert.Empty(t, l.vms())
}

func TestOrphansInATenantsOwnNamespace(t *testing.T) {
	t.Parallel()
	l := bareLab(t, shared)
	l.configure(func(sites map[string]map[string]any) {
		site := sites["kubevirt"]
		delete(site, "scopes")
		site["tenants"] = []string{l.name}
		site["kubevirt"].(map[string]any)["tenantNamespace"] = true
	})
	l.addKubeVirtNamespace(l.name)
	l.startWorker()
	l.startController()
	l.addCluster("site: {name: kubevirt}")
	l.addMachine("$-a", withData, virtVM)
	l.awaitRunning(1)
	l.loseObjects("$-a")

	assert.Contains(t, l.lathe("machine", "list", "--all-sites"), l.expand("$-a"))
	// The list fails for the objects of other tests, whose tenants this worker does not serve.
	list, _ := l.run(filepath.Join(bin, "lathe"), "machine", "orphans")
	assert.Contains(t, list, l.expand("orphans delete $/$-a --site=kubevirt"))
	assert.NotContains(t, list, "SCOPE_NOT_ALLOWED")
	l.refusesOrphans(6, "SCOPE_NOT_ALLOWED", "--site=kubevirt", "--scope=kube-system")
	// An event's command names no site.
	l.lathe("machine", "orphans", "delete", l.expand("$/$-a"))
	assert.Empty(t, l.vms())
	l.deleteCluster()
}

// addKubeVirtNamespace makes a namespace for VMs, unless there is one of that name.
func (l *lab) addKubeVirtNamespace(name string) {
	err := box.KubeVirt.Client.Create(l.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	require.NoError(l, client.IgnoreAlreadyExists(err))
}

// refusesOrphans requires that lathe machine orphans fails with an exit code and a message.
func (l *lab) refusesOrphans(code int, why string, args ...string) {
	l.Helper()
	output, got := l.run(filepath.Join(bin, "lathe"), append([]string{"machine", "orphans"}, args...)...)
	assert.Equal(l, code, got, output)
	assert.Contains(l, output, why)
}

func TestADeletionOfAnOrphanStaysInItsScope(t *testing.T) {
	l := newLab(t)
	l.addKubeVirtNamespace(l.name)
	l.addCluster("site: {name: kubevirt}")
	l.addMachine("$-a", withData, virtVM)
	l.awaitRunning(1)
	l.loseObjects("$-a")
	inDefaultScope := l.vms()
	l.addMachine("$-a", withData, "scope: $, "+virtVM)
	l.addMachine("$-b", withData, "scope: $, "+virtVM)
	l.awaitRunning(2)
	l.loseObjects("$-a")

	// The list may fail for the scopes of other tests' objects.
	list, _ := l.run(filepath.Join(bin, "lathe"), "machine", "orphans", "--site=kubevirt")
	assert.Contains(t, list, "site kubevirt may have machines in scopes that its config does not name")
	assert.Contains(t, list, l.expand("orphans delete $/$-a --site=kubevirt --scope=default"))
	l.refusesOrphans(2, "several orphans", "delete", l.expand("$/$-a"), "--site=kubevirt")

	list = l.lathe("machine", "orphans", "--site=kubevirt", "--scope="+l.name)
	require.Zero(t, l.runPrinted(list, "delete", "$-a"))
	assert.Equal(t, 3, l.runPrinted(list, "delete", "$-a"))
	assert.Subset(t, l.vms(), inDefaultScope)
	l.lathe("machine", "orphans", "delete", l.expand("$/$-a"), "--site=kubevirt", "--scope=default")
	l.deleteCluster()
}

func TestAControlPlaneOrphanIsDeletedOnlyWithItsFlag(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	l.addMachine("$-cp", withData, vsphereVM)
	l.awaitRunning(1)
	l.loseObjects("$-cp")

	l.refusesOrphans(4, "needs --allow-control-plane", "delete", l.expand("$/$-cp"), "--site=vsphere")
	require.Len(t, l.vms(), 1)
	l.lathe("machine", "orphans", "delete", l.expand("$/$-cp"), "--site=vsphere", "--allow-control-plane")
	assert.Empty(t, l.vms())
	l.deleteCluster()
}

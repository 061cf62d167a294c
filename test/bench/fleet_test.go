package bench

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/deploy"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// The providers, as the names of their kinds begin.
const (
	control = "Control"
	lathe   = "Lathe"
)

// bootTime is from 2 to 8 s, and the same for a name in every run.
func bootTime(name string) time.Duration {
	seed := fnv.New64()
	seed.Write([]byte(name))
	return 2*time.Second + time.Duration(rand.New(rand.NewPCG(1, seed.Sum64())).Int64N(int64(6*time.Second)))
}

// fleet is a management cluster with one site, and with Lathe or the control as its provider.
type fleet struct {
	*rig.Rig
	provider, backend string
	management        rig.Management
	platform          platform
	workloads         workloads
	audit             *auditLog
	timeline          *timeline

	// controller and worker are Lathe's, and control is the other provider's one process.
	controller, worker *rig.Program
	control            *process.Process
	// health is the address of the controller's probes.
	health string
}

func startFleet(b *testing.B, provider, backend string) *fleet {
	f := &fleet{provider: provider, backend: backend, audit: newAuditLog(b), timeline: newTimeline()}
	guests := capi.NewGuests()
	guests.Labels = f.workloads.labels
	onBoot := func(name, id string) {
		f.timeline.note(booted, name)
		guests.Booted(name, id)
	}
	cluster := rig.KubeVirt(b, kubevirt.Options{ExtraBootTime: bootTime, OnBoot: onBoot, APIServerFlags: f.audit.flags()})
	user := func(name string) []byte {
		kubeconfig, err := cluster.User(name)
		require.NoError(b, err)
		return kubeconfig
	}
	var site rig.Site
	switch backend {
	case "kubevirt":
		f.platform, site = kubeVirtPlatform{b, cluster, f.audit}, rig.KubeVirtSite(string(user("worker")))
	case "vsphere":
		var sim *vcenter.VCenter
		sim, site = rig.VSphere(b, vcenter.Options{ExtraBootTime: bootTime, OnBoot: onBoot})
		f.platform = vSpherePlatform{b, sim}
	case "oci":
		var sim *oci.Cloud
		sim, site = rig.OCI(b, oci.Options{ExtraBootTime: bootTime, OnBoot: onBoot, PageSize: 1000})
		f.platform = ociPlatform{b, sim}
	}
	f.Rig = newRig(b, map[string]rig.Site{backend: site})
	workload := user("workload")
	f.workloads.serve(b, workload)
	f.management = rig.Manage(b, cluster, guests, workload)
	require.NoError(b, f.management.Install(contractCRD(controlPlaneGroup, controlPlaneKind)))
	if provider == control {
		f.startControl(user("controller"))
	} else {
		f.startLathe(user("controller"))
	}
	f.watchMachines()
	return f
}

func (f *fleet) startLathe(kubeconfig []byte) {
	hooks, err := f.management.InstallWebhooks(f.Context(), deploy.Files, "managed/webhooks.yaml", "")
	require.NoError(f, err)
	f.health = f.FreeAddress()
	f.worker = f.Worker(f.FreeAddress())
	f.controller = f.Controller(kubeconfig, []*rig.Program{f.worker}, "--leader-elect", "--leader-elect-namespace", "default",
		"--webhook-listen", hooks.Address, "--webhook-cert-dir", hooks.CertDir, "--health-listen", f.health)
	require.NoError(f, capi.AwaitReady(f.Context(), f.health))
}

func (f *fleet) startControl(kubeconfig []byte) {
	for _, kind := range []string{"ControlCluster", "ControlMachine"} {
		crd := contractCRD(infrav1.GroupVersion.Group, kind)
		crd.Spec.Versions[0].Subresources = &apiextensions.CustomResourceSubresources{Status: &apiextensions.CustomResourceSubresourceStatus{}}
		require.NoError(f, f.management.Install(crd))
	}
	f.control = process.Start(f.TB, loopback.Fence, filepath.Join(bin, "control"), f.Write(kubeconfig), f.ConfigFile())
	f.control.Await("watching")
}

// contractCRD has no schema, and tells Cluster API that its kind keeps the contract.
func contractCRD(group, kind string) *apiextensions.CustomResourceDefinition {
	crd := kube.OpenCRD(group, "v1alpha1", kind, strings.ToLower(kind)+"s", apiextensions.NamespaceScoped)
	crd.Labels = map[string]string{"cluster.x-k8s.io/v1beta2": "v1alpha1"}
	return crd
}

func (f *fleet) hasCrashed() bool {
	if f.provider == control {
		return f.control.HasExited()
	}
	return f.controller.HasExited() || f.worker.HasExited()
}

// logf prints at once and in full, unlike a benchmark's Logf.
func (f *fleet) logf(format string, args ...any) {
	fmt.Printf("%s: %s\n", strings.TrimPrefix(f.Name(), "Benchmark"), fmt.Sprintf(format, args...))
}

package bench

import (
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/deploy"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

const namespace = "default"

// bootTime is from 2 to 8 s, and the same for a name in every run.
func bootTime(name string) time.Duration {
	seed := fnv.New64()
	seed.Write([]byte(name))
	return 2*time.Second + time.Duration(rand.New(rand.NewPCG(1, seed.Sum64())).Int64N(int64(6*time.Second)))
}

// fleet is one cluster in a management cluster of its own, with Lathe or the control as its provider.
type fleet struct {
	*rig.Rig
	provider, backend  string
	management         rig.Management
	audit              auditLog
	vcenter            *vcenter.VCenter
	cloud              *oci.Cloud
	controller, worker *rig.Program

	mu                       sync.Mutex
	booted, ready, confirmed map[string]time.Time
}

func startFleet(b *testing.B, provider, backend string) *fleet {
	f := &fleet{
		provider: provider, backend: backend, audit: newAuditLog(b),
		booted: map[string]time.Time{}, ready: map[string]time.Time{}, confirmed: map[string]time.Time{},
	}
	guests := capi.NewGuests()
	if provider == "Control" {
		guests.ProviderPrefix = "kubevirt://"
	}
	onBoot := func(name, id string) {
		f.note(f.booted, name)
		guests.Booted(name, id)
	}
	cluster := rig.KubeVirt(b, kubevirt.Options{ExtraBootTime: bootTime, OnBoot: onBoot, APIServerFlags: f.audit.flags()})
	user := func(name string) []byte {
		kubeconfig, err := cluster.User(name)
		require.NoError(b, err)
		return kubeconfig
	}
	sites := map[string]rig.Site{"kubevirt": rig.KubeVirtSite(string(user("worker")))}
	f.vcenter, sites["vsphere"] = rig.VSphere(b, vcenter.Options{ExtraBootTime: bootTime, OnBoot: onBoot})
	f.cloud, sites["oci"] = rig.OCI(b, oci.Options{ExtraBootTime: bootTime, OnBoot: onBoot})
	f.Rig, f.management = newRig(b, sites), rig.Manage(b, cluster, guests, user("workload"))
	if provider == "Control" {
		f.startControl(user("controller"))
	} else {
		f.startLathe(user("controller"))
	}
	wait.For(b, "the cluster's infrastructure", func() string {
		var cluster clusterv1.Cluster
		require.NoError(b, f.management.Client.Get(b.Context(), client.ObjectKey{Namespace: namespace, Name: "fleet"}, &cluster))
		return wait.Unless(cluster.Status.Phase == string(clusterv1.ClusterPhaseProvisioned), cluster.Status.Conditions)
	})
	f.watchMachines()
	return f
}

const endpoint = "controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}"

func (f *fleet) create(objects []string) error {
	return f.management.Create(f.Context(), namespace, "---\n"+strings.Join(objects, "\n---\n"))
}

func (f *fleet) startLathe(kubeconfig []byte) {
	hooks, err := f.management.InstallWebhooks(f.Context(), deploy.Files, "managed/webhooks.yaml", "")
	require.NoError(f, err)
	health := f.FreeAddress()
	f.worker = f.Worker(f.FreeAddress())
	f.controller = f.Controller(kubeconfig, []*rig.Program{f.worker}, "--leader-elect", "--leader-elect-namespace", namespace,
		"--webhook-listen", hooks.Address, "--webhook-cert-dir", hooks.CertDir, "--health-listen", health)
	require.NoError(f, capi.AwaitReady(f.Context(), health))
	spec := "site: {name: " + f.backend + "}, " + endpoint
	if f.backend == "oci" {
		spec += ", oci: {subnets: {controlPlane: {subnet: nodes}, workers: {subnet: nodes}}}"
	}
	require.NoError(f, f.create(rig.ClusterObjects("Lathe", "fleet", spec)))
}

func (f *fleet) startControl(kubeconfig []byte) {
	for _, kind := range []string{"ControlCluster", "ControlMachine"} {
		crd := kube.OpenCRD(infrav1.GroupVersion.Group, "v1alpha1", kind, strings.ToLower(kind)+"s", apiextensions.NamespaceScoped)
		crd.Labels = map[string]string{"cluster.x-k8s.io/v1beta2": "v1alpha1"}
		crd.Spec.Versions[0].Subresources = &apiextensions.CustomResourceSubresources{Status: &apiextensions.CustomResourceSubresourceStatus{}}
		require.NoError(f, f.management.Install(crd))
	}
	process.Start(f.TB, nil, filepath.Join(bin, "control"), f.Write(kubeconfig))
	require.NoError(f, f.create(rig.ClusterObjects("Control", "fleet", endpoint)))
	infra := &unstructured.Unstructured{}
	infra.SetGroupVersionKind(infrav1.GroupVersion.WithKind("ControlCluster"))
	infra.SetNamespace(namespace)
	infra.SetName("fleet")
	require.NoError(f, f.management.Client.Status().Patch(f.Context(), infra,
		client.RawPatch(types.MergePatchType, []byte(`{"status": {"initialization": {"provisioned": true}}}`))))
}

// note keeps the first time that something happened to a machine.
func (f *fleet) note(times map[string]time.Time, name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if times[name].IsZero() {
		times[name] = time.Now()
	}
}

func (f *fleet) watchMachines() {
	seen := func(object any) {
		machine := object.(*unstructured.Unstructured)
		if ready, _, _ := unstructured.NestedBool(machine.Object, "status", "initialization", "provisioned"); ready {
			f.note(f.ready, machine.GetName())
		}
		conditions, _, _ := unstructured.NestedSlice(machine.Object, "status", "conditions")
		if slices.ContainsFunc(conditions, func(c any) bool { return c.(map[string]any)["reason"] == "Confirmed" }) {
			f.note(f.confirmed, machine.GetName())
		}
	}
	kind := schema.GroupVersionResource{Group: infrav1.GroupVersion.Group, Version: "v1alpha1", Resource: strings.ToLower(f.provider) + "machines"}
	informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(f.management.Config), kind, namespace, 0, nil, nil).Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: seen, UpdateFunc: func(_, object any) { seen(object) }})
	require.NoError(f, err)
	go informer.RunWithContext(f.Context())
	require.True(f, cache.WaitForCacheSync(f.Context().Done(), informer.HasSynced))
}

// add makes more machines.
func (f *fleet) add(first, count int) {
	each(f, count, 8, func(i int) error {
		return f.create(rig.MachineObjects(f.provider, "fleet", machineName(first+i), rig.Specs[f.backend]))
	})
}

// await returns the last of the times, once there are so many.
func (f *fleet) await(times map[string]time.Time, count int) (last time.Time) {
	wait.Within(f, 20*time.Minute, fmt.Sprint(count, " machines"), func() string {
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(times) < count {
			return fmt.Sprint(len(times))
		}
		last = slices.MaxFunc(slices.Collect(maps.Values(times)), time.Time.Compare)
		return ""
	})
	return last
}

// lag is the 99th percentile of the time from a guest's being ready to its infrastructure machine's.
func (f *fleet) lag() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	var lags []time.Duration
	for name, ready := range f.ready {
		lags = append(lags, ready.Sub(f.booted[name]))
	}
	slices.Sort(lags)
	return lags[(len(lags)*99+99)/100-1]
}

type timing struct{ lag, all time.Duration }

func (f *fleet) build(count int) timing {
	began := time.Now()
	f.add(0, count)
	all := f.await(f.ready, count).Sub(began)
	return timing{f.lag(), all}
}

// idle counts the requests of two minutes in which nothing changes.
func (f *fleet) idle(label string) {
	// The connection to the workload cluster ends at its next health check.
	time.Sleep(20 * time.Second)
	api, vsphere, cloud := f.audit.requests(), f.vcenter.Calls(), f.cloud.Calls()
	time.Sleep(2 * time.Minute)
	api, vsphere, cloud = since(api, f.audit.requests()), since(vsphere, f.vcenter.Calls()), since(cloud, f.cloud.Calls())
	f.Log("idle:", api, vsphere, cloud)
	row(label+"requests in two idle minutes", fmt.Sprintf("API server %d, vCenter %d, OCI %d", sum(api), sum(vsphere), sum(cloud)),
		"none to the API server but watches and leases", sum(api) == 0)
}

func BenchmarkLoneMachine(b *testing.B) {
	f := startFleet(b, "Lathe", "kubevirt")
	for i := range 10 {
		f.add(i, 1)
		f.await(f.ready, i+1)
		f.await(f.confirmed, i+1)
	}
	row("KubeVirt, one machine at a time: lag, worst of 10", seconds(f.lag()), "under 100 ms", f.lag() < 100*time.Millisecond)
}

func BenchmarkFleet(b *testing.B) {
	backends := map[int][]string{200: {"kubevirt", "vsphere", "oci"}, 1000: {"kubevirt"}}
	for _, count := range []int{200, 1000} {
		var control timing
		b.Run(fmt.Sprint(count, "-control"), func(b *testing.B) { control = startFleet(b, "Control", "kubevirt").build(scaled(count)) })
		for _, backend := range backends[count] {
			b.Run(fmt.Sprint(count, "-", backend), func(b *testing.B) { startFleet(b, "Lathe", backend).measure(scaled(count), control) })
		}
	}
}

var titles = map[string]string{"kubevirt": "KubeVirt", "vsphere": "vSphere", "oci": "OCI"}

func (f *fleet) measure(count int, control timing) {
	label, before := fmt.Sprintf("%s, %d: ", titles[f.backend], count), f.audit.requests()
	took := f.build(count)
	f.await(f.confirmed, count)
	requests := since(before, f.audit.requests())
	f.Log("requests:", requests, f.vcenter.Calls(), f.cloud.Calls())
	f.Logf("CPU seconds: controller %.1f, worker %.1f", f.controller.Metric("process_cpu_seconds_total"), f.worker.Metric("process_cpu_seconds_total"))

	target, limit := "1.5 × the control", control.lag*3/2
	if f.backend == "oci" {
		target, limit = target+", and a poll of 2 s", limit+2*time.Second
	}
	row(label+"lag, p99", seconds(took.lag)+"; control "+seconds(control.lag), target, took.lag <= limit)
	if f.backend == "kubevirt" {
		perMachine := float64(sum(requests)) / float64(count)
		row(label+"all ready", seconds(took.all)+"; control "+seconds(control.all), "1.3 × the control", took.all <= control.all*13/10)
		row(label+"API requests per machine", fmt.Sprintf("%.1f", perMachine), "", true)
	} else {
		row(label+"all ready", seconds(took.all), "", true)
	}
	// The larger fleet speaks for KubeVirt.
	if !testing.Short() && (f.backend != "kubevirt" || count > 200) {
		f.idle(label)
	}
	row(label+"peak memory", fmt.Sprintf("controller %d MiB, worker %d MiB", f.controller.PeakMemory()>>20, f.worker.PeakMemory()>>20),
		"controller under 100 MiB", f.controller.PeakMemory() < 100<<20)
}

package bench

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// original is the one machine that Lathe makes. The rest are copies of it, made in the simulator. They have
// no stamp, so that each counts as a machine.
var original = machineName(0)

// copier returns a site, and what makes a copy there once the original runs.
type copier func(b *testing.B) (site rig.Site, prepare func() (copyAs func(name string) error))

func copyOnKubeVirt(b *testing.B) (rig.Site, func() func(string) error) {
	cluster := rig.KubeVirt(b, kubevirt.Options{})
	return rig.KubeVirtSite(string(cluster.Kubeconfig)), func() func(string) error {
		cluster.Freeze()
		var texts []string
		for _, kind := range []string{"VirtualMachine", "VirtualMachineInstance"} {
			object := &unstructured.Unstructured{}
			object.SetGroupVersionKind(virt.GroupVersion.WithKind(kind))
			require.NoError(b, cluster.Client.Get(b.Context(), client.ObjectKey{Namespace: vmNamespace, Name: original}, object))
			object.SetResourceVersion("")
			text, err := json.Marshal(object)
			require.NoError(b, err)
			texts = append(texts, strings.ReplaceAll(string(text), string(object.GetUID()), ""))
		}
		return func(name string) (err error) {
			var vm, instance unstructured.Unstructured
			if err = vm.UnmarshalJSON([]byte(strings.ReplaceAll(texts[0], original, name))); err == nil {
				err = cluster.Client.Create(b.Context(), &vm)
			}
			if err == nil {
				err = instance.UnmarshalJSON([]byte(strings.ReplaceAll(texts[1], original, name)))
			}
			if err != nil {
				return err
			}
			owners := instance.GetOwnerReferences()
			owners[0].UID = vm.GetUID()
			instance.SetOwnerReferences(owners)
			return cluster.Client.Create(b.Context(), &instance)
		}
	}
}

func copyOnOCI(b *testing.B) (rig.Site, func() func(string) error) {
	sim, site := rig.OCI(b, oci.Options{PageSize: 1000})
	return site.With(rig.Limits{"requestsPerSecond": 10000}), func() func(string) error {
		text, err := json.Marshal(sim.Live("instances", original)[0])
		require.NoError(b, err)
		return func(name string) error {
			var like oci.Doc
			err := json.Unmarshal([]byte(strings.ReplaceAll(string(text), original, name)), &like)
			sim.Launch(like)
			return err
		}
	}
}

func copyOnVSphere(b *testing.B) (rig.Site, func() func(string) error) {
	sim, site := rig.VSphere(b, vcenter.Options{})
	return site, func() func(string) error {
		vm := sim.VMs(original)[0]
		var marks struct{ Datacenter string }
		require.NoError(b, json.Unmarshal([]byte(vm.ExtraConfig()["lathe.marks"]), &marks))
		space := uuid.NewSHA1(uuid.NameSpaceDNS, []byte("lathe.cluster.x-k8s.io"))
		return func(name string) error {
			id := uuid.NewString()
			renamed := strings.NewReplacer(original, name, vm.Config.Uuid, id).Replace(vm.ExtraConfig()["lathe.marks"])
			return sim.RunCopy(vm.ID, name, types.VirtualMachineConfigSpec{
				Uuid: id, InstanceUuid: uuid.NewSHA1(space, []byte(marks.Datacenter+"/"+name)).String(),
				ExtraConfig: []types.BaseOptionValue{&types.OptionValue{Key: "lathe.marks", Value: renamed}, &types.OptionValue{Key: "lathe.id", Value: ""}},
			})
		}
	}
}

// awaitRunning lists every page until so many machines run.
func awaitRunning(t testing.TB, client *clients.Client, site string, count int) {
	wait.For(t, fmt.Sprint(count, " running machines"), func() string {
		reasons, request := map[string]int{}, &lathev1.ListMachinesRequest{Ref: &lathev1.Selector{Site: site}}
		for more := true; more; more = request.PageToken != "" {
			page, err := client.Machines.List(t.Context(), request)
			require.NoError(t, err)
			for _, machine := range page.GetMachines() {
				reasons[machine.GetReason()]++
			}
			request.PageToken = page.GetNextPageToken()
		}
		return wait.Unless(reasons["RUNNING"] == count, reasons)
	})
}

func BenchmarkLargeSite(b *testing.B) {
	copiers := map[string]copier{"kubevirt": copyOnKubeVirt, "vsphere": copyOnVSphere, "oci": copyOnOCI}
	for _, backend := range backends {
		b.Run(backend, func(b *testing.B) {
			skipUnlessChosen(b, "LargeSite/"+backend)
			site, prepare := copiers[backend](b)
			r := newRig(b, map[string]rig.Site{backend: site})
			worker := r.Worker(r.FreeAddress())
			client := r.Client(worker)
			order := rig.Order(backend, original, rig.Specs[backend])
			if vm := order.GetSpec().GetVsphere(); vm != nil {
				// A copy keeps this address, so the original's network settings fit it.
				vm.Interfaces = []*lathev1.VSphereInterface{{Network: vcenter.Network, MacAddress: "00:50:56:00:00:01"}}
			}
			_, err := client.Machines.Create(b.Context(), order)
			require.NoError(b, err)
			awaitRunning(b, client, backend, 1)
			copyAs, have := prepare(), 1
			var cpu, memory []float64
			for _, count := range []int{scaled(1000), scaled(10000)} {
				worker.Stop(syscall.SIGTERM)
				each(b, count-have, 8, func(i int) error { return copyAs(machineName(have + i)) })
				have, worker = count, r.Worker(r.FreeAddress())
				worker.AwaitSites()
				awaitRunning(b, r.Client(worker), backend, count)
				cpu, memory = append(cpu, worker.Metric("process_cpu_seconds_total")), append(memory, float64(worker.PeakMemory()>>20))
			}
			label := fmt.Sprintf("%s, one worker with %d and %d: ", titles[backend], have/10, have)
			row(label+"CPU time to read and list them", fmt.Sprintf("%.1f s, %.1f s", cpu[0], cpu[1]), "linear", cpu[1] <= 10*cpu[0])
			row(label+"peak memory", fmt.Sprintf("%.0f MiB, %.0f MiB", memory[0], memory[1]), "linear, under 300 MiB", memory[1] < min(300, 10*memory[0]))
			if backend == "kubevirt" {
				compareGetWithHealth(r, worker, backend, have)
			}
		})
	}
}

func compareGetWithHealth(r *rig.Rig, worker *rig.Program, site string, count int) {
	files, err := pki.Open(r.ClientTLS, slog.Default())
	require.NoError(r, err)
	conn, err := grpc.NewClient(worker.Address, grpc.WithTransportCredentials(files.Credentials()))
	require.NoError(r, err)
	defer func() { require.NoError(r, conn.Close()) }()
	rate := func(call func(n int) error) float64 {
		var calls atomic.Int64
		const period = 5 * time.Second
		end := time.Now().Add(period)
		each(r, 16, 16, func(int) (err error) {
			for err == nil && time.Now().Before(end) {
				err = call(int(calls.Add(1)))
			}
			return err
		})
		return float64(calls.Load()) / period.Seconds()
	}
	health := rate(func(int) error {
		_, err := grpc_health_v1.NewHealthClient(conn).Check(r.Context(), &grpc_health_v1.HealthCheckRequest{})
		return err
	})
	gets := rate(func(n int) error {
		_, err := lathev1.NewMachineServiceClient(conn).Get(r.Context(), &lathev1.GetMachineRequest{Ref: &lathev1.Ref{Site: site, Name: machineName(n % count)}})
		return err
	})
	row(fmt.Sprintf("`Get` among %d, calls a second", count), fmt.Sprintf("%.0f; health %.0f", gets, health), "half of health", gets >= health/2)
}

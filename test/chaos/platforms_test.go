package chaos

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// foreignName is that of a machine on each platform that Lathe did not make.
const foreignName = "foreign"

// platform is a simulator, as an administrator sees it.
type platform struct {
	name   string
	site   rig.Site
	server *loopback.Server
	// spec has a disk of its own. clusterSpec has Lathe make all that it can, and memberSpec is a machine's there.
	spec, clusterSpec, memberSpec string
	holds                         bool
	// uniqueNames means that no two machines can have one name. rulesOnly means that the platform holds nothing for a
	// cluster but rules, and those only while it has machines.
	uniqueNames, rulesOnly bool

	// builds reports whether a request is the one that makes a VM.
	builds func(request *http.Request, body []byte) bool
	// find returns the live machines of a name.
	find        func(ctx context.Context, name string) ([]vm, error)
	findCluster func(name string) (resource, error)
	// boots counts how often the guest of a machine has booted.
	boots func(name string) int
	// members has the backends of a cluster's load balancer. It is nil where Lathe adds none.
	members func(cluster string) []string
	// leftovers has all that Lathe has made and not removed.
	leftovers func() ([]string, error)
	// addForeign starts a machine without Lathe.
	addForeign func(name string) error
	// throttle is the platform's way to ask for fewer requests.
	throttle func(http.ResponseWriter)
	// A platform has either endSessions, or refuseLogin as its answer while expired is set.
	endSessions func()
	refuseLogin func(http.ResponseWriter)
	expired     atomic.Bool

	// failsLate has the operations that the platform sometimes accepts and then fails. The first makes a VM. failLateIf
	// is the simulator's hook for that.
	failsLate  []string
	failLateIf func(fails func(operation, name string) bool)
	// failsLateOnce is one more, which Lathe repeats only after a minute. It fails once, and only in a long run.
	failsLateOnce string
	// failedBuilds has the names of the machines whose build was failed so.
	failedBuilds sync.Map

	// isWatch reports whether a request waits for changes.
	isWatch func(request *http.Request, body []byte) bool
	// freezeLists has lists stand still until catchUp, which returns how many answers were stale. It is nil where the real
	// platform's lists are consistent.
	freezeLists func() (catchUp func() int)
	// lag is locked while the platform's watches and lists are behind.
	lag sync.RWMutex
}

func answer(status int, body string) func(http.ResponseWriter) {
	return func(w http.ResponseWriter) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body)) // The client may have gone.
	}
}

func postsTo(collection string) func(*http.Request, []byte) bool {
	return func(request *http.Request, _ []byte) bool {
		return request.Method == http.MethodPost && path.Base(request.URL.Path) == collection
	}
}

func (r *run) startVSphere(t *testing.T) *platform {
	sim, site := rig.VSphere(t, vcenter.Options{BootTime: bootTime, OnBoot: r.onBoot})
	for _, folder := range racingFolders {
		sim.AddFolder(folder)
	}
	return &platform{
		name: "vsphere", site: site, server: sim.Server, holds: true, rulesOnly: true,
		spec: "vsphere: {template: ubuntu-2404, dataDisks: [{sizeGiB: 1}]}", clusterSpec: "endpoint: {host: 192.0.2.10}", memberSpec: rig.Specs["vsphere"],
		builds: func(_ *http.Request, body []byte) bool { return bytes.Contains(body, []byte("<CloneVM_Task")) },
		find: func(_ context.Context, name string) (found []vm, _ error) {
			for _, one := range sim.VMs(name) {
				found = append(found, vsphereVM{sim: sim, moref: one.ID})
			}
			return found, nil
		},
		boots:       sim.Boots,
		findCluster: func(name string) (resource, error) { return vsphereCluster{sim: sim, name: name}, nil },
		leftovers: func() ([]string, error) {
			left, err := sim.Disks()
			for _, vm := range sim.VMs("") {
				left = append(left, "VM "+vm.Name)
			}
			return append(left, sim.Rules()...), err
		},
		addForeign: func(name string) error {
			return errors.Join(sim.Copy(vcenter.Template, name, false), sim.PowerOn(name))
		},
		throttle: answer(http.StatusServiceUnavailable, "{}"), endSessions: sim.ExpireSessions,
		failsLate:  []string{"CloneVM_Task", "ReconfigVM_Task", "PowerOnVM_Task", "Destroy_Task", "ReconfigureComputeResource_Task"},
		failLateIf: sim.FailTasksIf,
		isWatch:    func(_ *http.Request, body []byte) bool { return bytes.Contains(body, []byte("<WaitForUpdatesEx")) },
	}
}

func (r *run) startOCI(t *testing.T) *platform {
	options := oci.Options{BootTime: bootTime, WorkTime: bootTime / 4, OnBoot: r.onBoot, ShortKey: true}
	if r.seed%2 == 0 {
		options.Unverified = oci.OtherWay
	}
	sim, site := rig.OCI(t, options)
	site["oci"].(map[string]any)["pollInterval"] = "1s"
	p := &platform{
		name: "oci", site: site, server: sim.Server,
		// The last release has no default for a flexible shape's size.
		spec: "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, shapeConfig: {ocpus: 1}, vnic: {subnet: nodes}, volumes: [{sizeGB: 50}]}", clusterSpec: "{}",
		memberSpec:  "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, shapeConfig: {ocpus: 1}}",
		builds:      postsTo("instances"),
		findCluster: func(name string) (resource, error) { return findOCICluster(sim, name) },
		boots:       func(name string) int { return sim.Boots(sim.Live("instances", name)[0].Text("id")) },
		members: func(cluster string) (backends []string) {
			for _, balancer := range sim.Live(oci.Network, "") {
				if balancer.At("freeformTags").Text("lathe-cluster") == cluster {
					backends = append(backends, sim.Backends(balancer.Text("id"))...)
				}
			}
			return backends
		},
		leftovers: func() ([]string, error) { return sim.Leftovers(), nil },
		addForeign: func(name string) error {
			sim.Launch(oci.Doc{"displayName": name})
			return nil
		},
		throttle:    answer(http.StatusTooManyRequests, `{"code": "TooManyRequests", "message": "slow down"}`),
		refuseLogin: answer(http.StatusUnauthorized, `{"code": "NotAuthenticated", "message": "the token has expired"}`),
		// InstanceAction fails only where it starts an instance.
		failsLate:     []string{"LaunchInstance", "InstanceAction", "CreateBackend", "DeleteBackend", "DeleteLoadBalancer"},
		failsLateOnce: "CreateLoadBalancer",
		failLateIf:    sim.FailLateIf,
		isWatch:       func(*http.Request, []byte) bool { return false },
		freezeLists: func() func() int {
			before, catchUp := sim.StaleLists(), sim.FreezeLists()
			return func() int {
				catchUp()
				return sim.StaleLists() - before
			}
		},
	}
	p.find = func(_ context.Context, name string) ([]vm, error) {
		// Stories go on with calls that have no handle, and their answers are only as fresh as OCI's list.
		defer p.awaitLists()
		return findOCIInstances(sim, name), nil
	}
	return p
}

func (r *run) startKubeVirt(t *testing.T) *platform {
	access, err := r.cluster.NewAccess(t.Context(), r.name)
	require.NoError(t, err)
	t.Cleanup(access.Close)
	require.NoError(t, r.cluster.AddCatalogue(t.Context(), r.name))
	require.NoError(t, access.ShowInventory(t.Context()))
	admin := r.cluster.Client
	return &platform{
		name: "kubevirt", site: rig.KubeVirtSite(access.Kubeconfig()), server: access.Server, holds: true, uniqueNames: true,
		spec: "kubevirt: {virtualMachineTemplate: {spec: {dataVolumeTemplates: [{metadata: {name: root}, " +
			"spec: {storage: {resources: {requests: {storage: 1Gi}}}, source: {blank: {}}}}], " +
			"template: {spec: {domain: {devices: {}}, volumes: [{name: root, dataVolume: {name: root}}]}}}}}",
		clusterSpec: "{}", memberSpec: rig.Specs["kubevirt"],
		builds:  postsTo("virtualmachines"),
		isWatch: func(request *http.Request, _ []byte) bool { return request.URL.Query().Has("watch") },
		boots:   func(name string) int { return r.cluster.Boots(r.name, name) },
		find: func(ctx context.Context, name string) ([]vm, error) {
			return findKubeVMs(ctx, admin, client.ObjectKey{Namespace: r.name, Name: name})
		},
		findCluster: func(name string) (resource, error) {
			return kubeObject{admin: admin, kind: serviceKind, key: client.ObjectKey{Namespace: r.name, Name: name + "-lb"}}, nil
		},
		leftovers: func() (left []string, _ error) {
			for _, kind := range []schema.GroupVersionKind{
				virt.VirtualMachineGroupVersionKind, virt.VirtualMachineInstanceGroupVersionKind, dataVolumeKind, secretKind, serviceKind,
				ipamv1.GroupVersion.WithKind("IPAddressClaim"),
			} {
				list := &metav1.PartialObjectMetadataList{}
				list.SetGroupVersionKind(kind)
				if err := admin.List(r.ctx, list, client.InNamespace(r.name)); err != nil {
					return nil, err
				}
				for _, object := range list.Items {
					// These two are Cluster API's.
					if !strings.HasSuffix(object.Name, "-data") && !strings.HasSuffix(object.Name, "-kubeconfig") {
						left = append(left, kind.Kind+" "+object.Name)
					}
				}
			}
			return left, nil
		},
		addForeign: func(name string) error {
			return admin.Create(r.ctx, &virt.VirtualMachine{
				ObjectMeta: metav1.ObjectMeta{Namespace: r.name, Name: name},
				Spec:       virt.VirtualMachineSpec{RunStrategy: new(virt.RunStrategyAlways), Template: &virt.VirtualMachineInstanceTemplateSpec{}},
			})
		},
		throttle:    answer(http.StatusTooManyRequests, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "TooManyRequests", "code": 429}`),
		refuseLogin: answer(http.StatusUnauthorized, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Unauthorized", "code": 401}`),
	}
}

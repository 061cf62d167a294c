package chaos

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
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

	// builds reports whether a request is the one that makes a VM.
	builds func(request *http.Request, body []byte) bool
	// instances counts the live machines of a name.
	instances func(name string) (int, error)
	// members has the backends of a cluster's load balancer. It is nil where Lathe adds none.
	members func(cluster string) []string
	// leftovers has all that Lathe has made and not removed.
	leftovers  func() ([]string, error)
	addForeign func()
	// describeForeign shows any change, once there is no problem in reading it.
	describeForeign func() (description, problem string)
	// throttle is the platform's way to ask for fewer requests.
	throttle func(http.ResponseWriter)
	// A platform has either endSessions, or refuseLogin as its answer while expired is set.
	endSessions func()
	refuseLogin func(http.ResponseWriter)
	expired     atomic.Bool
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

func withoutForeign(all []string) []string {
	return slices.DeleteFunc(all, func(one string) bool { return strings.Contains(one, foreignName) })
}

func (r *run) startVSphere(t *testing.T) *platform {
	sim, site := rig.VSphere(t, vcenter.Options{BootTime: bootTime, OnBoot: r.onBoot})
	return &platform{
		name: "vsphere", site: site, server: sim.Server, holds: true,
		spec: "vsphere: {template: ubuntu-2404, dataDisks: [{sizeGiB: 1}]}", clusterSpec: "endpoint: {host: 192.0.2.10}", memberSpec: rig.Specs["vsphere"],
		builds:    func(_ *http.Request, body []byte) bool { return bytes.Contains(body, []byte("<CloneVM_Task")) },
		instances: func(name string) (int, error) { return len(sim.VMs(name)), nil },
		leftovers: func() ([]string, error) {
			left, err := sim.Disks()
			for _, vm := range sim.VMs("") {
				left = append(left, "VM "+vm.Name)
			}
			return withoutForeign(append(left, sim.Rules()...)), err
		},
		addForeign: func() {
			require.NoError(t, errors.Join(sim.Copy(vcenter.Template, foreignName, false), sim.PowerOn(foreignName)))
		},
		describeForeign: func() (string, string) {
			text, err := json.Marshal(sim.VMs(foreignName))
			return string(text), wait.Unless(err == nil, err)
		},
		throttle: answer(http.StatusServiceUnavailable, "{}"), endSessions: sim.ExpireSessions,
	}
}

func (r *run) startOCI(t *testing.T) *platform {
	options := oci.Options{BootTime: bootTime, WorkTime: bootTime / 4, OnBoot: r.onBoot}
	if r.seed%2 == 0 {
		options.Unverified = oci.OtherWay
	}
	sim, site := rig.OCI(t, options)
	site["oci"].(map[string]any)["pollInterval"] = "1s"
	var theirs []string
	return &platform{
		name: "oci", site: site, server: sim.Server,
		spec: "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes}, volumes: [{sizeGB: 50}]}", clusterSpec: "{}",
		memberSpec: "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex}",
		builds:     postsTo("instances"),
		instances:  func(name string) (int, error) { return len(sim.Live("instances", name)), nil },
		members: func(cluster string) (backends []string) {
			for _, balancer := range sim.Live(oci.Network, "") {
				if balancer.At("freeformTags").Text("lathe-cluster") == cluster {
					backends = append(backends, sim.Backends(balancer.Text("id"))...)
				}
			}
			return backends
		},
		leftovers: func() ([]string, error) {
			left := sim.Leftovers()
			for _, one := range theirs {
				if i := slices.Index(left, one); i >= 0 {
					left = slices.Delete(left, i, i+1)
				}
			}
			return left, nil
		},
		addForeign: func() {
			sim.Launch(oci.Doc{"displayName": foreignName})
			wait.For(t, "the foreign instance", func() string {
				return wait.Unless(sim.Live("instances", foreignName)[0].Text("lifecycleState") == "RUNNING", "not running")
			})
			theirs = sim.Leftovers()
		},
		describeForeign: func() (string, string) { return fmt.Sprint(sim.Live("instances", foreignName)), "" },
		throttle:        answer(http.StatusTooManyRequests, `{"code": "TooManyRequests", "message": "slow down"}`),
		refuseLogin:     answer(http.StatusUnauthorized, `{"code": "NotAuthenticated", "message": "the token has expired"}`),
	}
}

func (r *run) startKubeVirt(t *testing.T) *platform {
	access, err := r.cluster.NewAccess(t.Context(), r.name)
	require.NoError(t, err)
	t.Cleanup(access.Close)
	admin := r.cluster.Client
	return &platform{
		name: "kubevirt", site: rig.KubeVirtSite(access.Kubeconfig()), server: access.Server, holds: true,
		spec: "kubevirt: {virtualMachineTemplate: {spec: {dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {}, source: {blank: {}}}}], " +
			"template: {spec: {domain: {devices: {}}, volumes: [{name: root, dataVolume: {name: root}}]}}}}}",
		clusterSpec: "{}", memberSpec: rig.Specs["kubevirt"],
		builds: postsTo("virtualmachines"),
		instances: func(name string) (int, error) {
			err := admin.Get(r.ctx, client.ObjectKey{Namespace: r.name, Name: name}, &virt.VirtualMachine{})
			if apierrors.IsNotFound(err) {
				return 0, nil
			}
			return 1, err
		},
		leftovers: func() (left []string, _ error) {
			for _, kind := range []schema.GroupVersionKind{
				virt.VirtualMachineGroupVersionKind, virt.VirtualMachineInstanceGroupVersionKind, cdi.SchemeGroupVersion.WithKind("DataVolume"),
				corev1.SchemeGroupVersion.WithKind("Secret"), corev1.SchemeGroupVersion.WithKind("Service"), ipamv1.GroupVersion.WithKind("IPAddressClaim"),
			} {
				list := &metav1.PartialObjectMetadataList{}
				list.SetGroupVersionKind(kind)
				if err := admin.List(r.ctx, list, client.InNamespace(r.name)); err != nil {
					return nil, err
				}
				for _, object := range list.Items {
					// These two are Cluster API's, and no garbage collector runs here.
					if !strings.HasSuffix(object.Name, "-data") && !strings.HasSuffix(object.Name, "-kubeconfig") {
						left = append(left, kind.Kind+" "+object.Name)
					}
				}
			}
			return withoutForeign(left), nil
		},
		addForeign: func() {
			require.NoError(t, admin.Create(r.ctx, &virt.VirtualMachine{
				ObjectMeta: metav1.ObjectMeta{Namespace: r.name, Name: foreignName},
				Spec:       virt.VirtualMachineSpec{RunStrategy: new(virt.RunStrategyAlways), Template: &virt.VirtualMachineInstanceTemplateSpec{}},
			}))
		},
		describeForeign: func() (string, string) {
			var vm virt.VirtualMachine
			err := client.IgnoreNotFound(admin.Get(r.ctx, client.ObjectKey{Namespace: r.name, Name: foreignName}, &vm))
			return string(vm.UID) + " " + vm.ResourceVersion, wait.Unless(err == nil && (vm.Status.Ready || vm.UID == ""), err)
		},
		throttle:    answer(http.StatusTooManyRequests, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "TooManyRequests", "code": 429}`),
		refuseLogin: answer(http.StatusUnauthorized, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Unauthorized", "code": 401}`),
	}
}

package bench

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

// platform is a simulator as its administrator sees it. Each VM has its machine's name.
type platform interface {
	// vms returns their names.
	vms() []string
	// leftovers describes the VMs, and all that was made for them.
	leftovers() []string
	// askedAt returns when the provider asked for a VM.
	askedAt(name string) time.Time
	bootstrapData(name string) []byte
	// calls counts the requests by their kind, but for those that the audit log has.
	calls() map[string]int
	// recordWrites counts the requests that change one of today's VMs until stop, but for those that the audit log has.
	recordWrites() (stop func() int)
}

// vmNamespace has the VMs on KubeVirt, whichever namespace their Machines are in.
const vmNamespace = "default"

type kubeVirtPlatform struct {
	testing.TB
	cluster *kubevirt.Cluster
	audit   *auditLog
}

func (k kubeVirtPlatform) names(kind schema.GroupVersionKind) (names []string) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind)
	require.NoError(k, k.cluster.Client.List(k.Context(), list, client.InNamespace(vmNamespace)))
	for _, object := range list.Items {
		names = append(names, object.Name)
	}
	return names
}

func (k kubeVirtPlatform) vms() []string { return k.names(virt.VirtualMachineGroupVersionKind) }

func (k kubeVirtPlatform) leftovers() (left []string) {
	for _, kind := range []schema.GroupVersionKind{virt.VirtualMachineGroupVersionKind, virt.VirtualMachineInstanceGroupVersionKind, {Version: "v1", Kind: "Secret"}} {
		for _, name := range k.names(kind) {
			left = append(left, kind.Kind+" "+name)
		}
	}
	return left
}

func (k kubeVirtPlatform) askedAt(name string) time.Time {
	for _, request := range k.audit.requests() {
		if request.kind() == "create virtualmachines" && request.ObjectRef.Name == name {
			return request.RequestReceivedTimestamp
		}
	}
	require.FailNow(k, "the audit log has no request for VM "+name)
	return time.Time{}
}

func (k kubeVirtPlatform) bootstrapData(name string) []byte {
	var vm virt.VirtualMachine
	require.NoError(k, k.cluster.Client.Get(k.Context(), client.ObjectKey{Namespace: vmNamespace, Name: name}, &vm))
	data, err := k.cluster.UserData(k.Context(), &vm)
	require.NoError(k, err)
	return data
}

func (kubeVirtPlatform) calls() map[string]int    { return nil }
func (kubeVirtPlatform) recordWrites() func() int { return func() int { return 0 } }

type vSpherePlatform struct {
	testing.TB
	sim *vcenter.VCenter
}

func (v vSpherePlatform) vms() (names []string) {
	for _, vm := range v.sim.VMs("") {
		names = append(names, vm.Name)
	}
	return names
}

func (v vSpherePlatform) leftovers() []string {
	disks, err := v.sim.Disks()
	require.NoError(v, err)
	return append(v.vms(), disks...)
}

// askedAt is the end of the clone, which the simulator runs as soon as it has answered.
func (v vSpherePlatform) askedAt(name string) time.Time { return *v.sim.VMs(name)[0].Config.CreateDate }

func (v vSpherePlatform) bootstrapData(name string) []byte { return v.sim.BootedWith(name) }
func (v vSpherePlatform) calls() map[string]int            { return v.sim.Calls() }

// methodOfVM finds the VM that a SOAP call is made on. A read is a call on the property collector instead.
var methodOfVM = regexp.MustCompile(`<_this type="VirtualMachine">([^<]+)<`)

func (v vSpherePlatform) recordWrites() func() int {
	ids := map[string]bool{}
	for _, vm := range v.sim.VMs("") {
		ids[vm.ID] = true
	}
	return countRequests(v.sim.Server, func(_ *http.Request, body []byte) bool {
		match := methodOfVM.FindSubmatch(body)
		return match != nil && ids[string(match[1])]
	})
}

type ociPlatform struct {
	testing.TB
	sim *oci.Cloud
}

func (o ociPlatform) vms() (names []string) {
	for _, instance := range o.sim.Live("instances", "") {
		names = append(names, instance.Text("displayName"))
	}
	return names
}

func (o ociPlatform) leftovers() []string   { return o.sim.Leftovers() }
func (o ociPlatform) calls() map[string]int { return o.sim.Calls() }

func (o ociPlatform) askedAt(name string) time.Time {
	created, err := time.Parse(time.RFC3339, o.sim.Live("instances", name)[0].Text("timeCreated"))
	require.NoError(o, err)
	return created
}

func (o ociPlatform) bootstrapData(name string) []byte {
	data, err := base64.StdEncoding.DecodeString(o.sim.Live("instances", name)[0].At("metadata").Text("user_data"))
	require.NoError(o, err)
	return data
}

var instanceOCID = regexp.MustCompile(`ocid1\.instance\.[\w.]+`)

func (o ociPlatform) recordWrites() func() int {
	ids := map[string]bool{}
	for _, instance := range o.sim.Live("instances", "") {
		ids[instance.Text("id")] = true
	}
	return countRequests(o.sim.Server, func(r *http.Request, body []byte) bool {
		return r.Method != http.MethodGet && ids[instanceOCID.FindString(r.URL.Path+" "+string(body))]
	})
}

// countRequests counts those that match, until stop.
func countRequests(server *loopback.Server, matches func(r *http.Request, body []byte) bool) (stop func() int) {
	var count atomic.Int64
	server.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
		body, _ := io.ReadAll(r.Body) // The simulator refuses a body that was cut short.
		r.Body = io.NopCloser(bytes.NewReader(body))
		if matches(r, body) {
			count.Add(1)
		}
		simulator.ServeHTTP(w, r)
	})
	return func() int {
		server.Meddle(nil)
		return int(count.Load())
	}
}

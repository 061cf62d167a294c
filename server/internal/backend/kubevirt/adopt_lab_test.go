package kubevirt

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

var alwaysOn = durable("", "Always")

// capkMachine describes a machine of cluster-api-provider-kubevirt, with the VM template in one of Lathe's specs.
func (l *lab) capkMachine(name, spec string) sim.CAPKMachine {
	l.t.Helper()
	machine := sim.CAPKMachine{Namespace: l.namespace, Name: name, Cluster: workertest.ClusterName, BootstrapSecret: name, UserData: []byte(userData)}
	encoded, err := workertest.Spec(l.t, spec).GetKubevirt().GetVirtualMachineTemplate().MarshalJSON()
	require.NoError(l.t, err)
	require.NoError(l.t, yaml.UnmarshalStrict(encoded, &machine.Template))
	return machine
}

func (l *lab) runCAPK(machine sim.CAPKMachine) {
	l.t.Helper()
	require.NoError(l.t, l.cluster.CreateCAPKMachine(l.t.Context(), machine))
	l.awaitGuest(machine.Name)
}

// awaitGuest waits for a VM's addresses, without asking Lathe.
func (l *lab) awaitGuest(name string) {
	l.t.Helper()
	wait.For(l.t, name+" to have addresses", func() string {
		addresses, err := l.cluster.CAPKAddresses(l.t.Context(), l.namespace, name)
		return wait.Unless(len(addresses) > 0, err)
	})
}

func adoptRequest(name string) *lathev1.AdoptMachineRequest {
	return &lathev1.AdoptMachineRequest{Ref: workertest.Ref(name), ProviderId: providerIDPrefix + name}
}

func (l *lab) tryAdopt(request *lathev1.AdoptMachineRequest) error {
	_, err := l.Machines.Adopt(l.t.Context(), request)
	return err
}

func (l *lab) adopt(request *lathev1.AdoptMachineRequest) *lathev1.AdoptMachineResponse {
	l.t.Helper()
	answer, err := l.Machines.Adopt(l.t.Context(), request)
	require.NoError(l.t, err)
	return answer
}

func (l *lab) release(name string) error {
	_, err := l.Machines.Release(l.t.Context(), &lathev1.ReleaseMachineRequest{Ref: workertest.Ref(name)})
	return err
}

// objects returns the namespace's VMs, instances, Secrets and disks by kind and name, without what every write changes.
func (l *lab) objects() map[string]map[string]any {
	l.t.Helper()
	all := map[string]map[string]any{}
	for kind, version := range map[string]string{
		"VirtualMachine": "kubevirt.io/v1", "VirtualMachineInstance": "kubevirt.io/v1", "DataVolume": "cdi.kubevirt.io/v1beta1",
		"Secret": "v1", "PersistentVolumeClaim": "v1",
	} {
		list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": version, "kind": kind + "List"}}
		require.NoError(l.t, l.cluster.Client.List(l.t.Context(), list, client.InNamespace(l.namespace)))
		for _, object := range list.Items {
			delete(object.Object, "status")
			object.SetResourceVersion("")
			object.SetGeneration(0)
			object.SetManagedFields(nil)
			all[kind+"/"+object.GetName()] = object.Object
		}
	}
	return all
}

// addClaimOfDisk makes the claim of a data volume as CDI does, with its labels and annotations, and lets the site use claims.
func (l *lab) addClaimOfDisk(name string) {
	l.t.Helper()
	disk := read(l, name, &cdi.DataVolume{})
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: l.meta(name), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, Resources: disk.Spec.Storage.Resources,
	}}
	claim.Labels = disk.Labels
	claim.Annotations = disk.Annotations
	claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(disk, cdi.SchemeGroupVersion.WithKind("DataVolume"))}
	require.NoError(l.t, l.cluster.Client.Create(l.t.Context(), claim))
	require.NoError(l.t, l.access.AllowClaims(l.t.Context()))
}

// crash ends a VM's instance as a failure, and waits until KubeVirt has started another.
func (l *lab) crash(name string) {
	l.t.Helper()
	boots := l.boots(name)
	l.patchInstance(name, `{"status": {"phase": "`+string(virt.Failed)+`"}}`)
	wait.For(l.t, "a new instance", func() string { return wait.Unless(l.boots(name) > boots, boots) })
}

// cutOffAfter lets some patches take effect, and refuses all later ones, as if their caller had died.
func (l *lab) cutOffAfter(writes int32) (restore func()) {
	var done atomic.Int32
	l.access.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
		switch {
		case r.Method != http.MethodPatch:
			simulator.ServeHTTP(w, r)
		case done.Load() == writes:
			http.Error(w, "cut off", http.StatusBadRequest)
		default:
			answer := httptest.NewRecorder()
			simulator.ServeHTTP(answer, r)
			if answer.Code == http.StatusOK {
				done.Add(1)
			}
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = answer.Body.WriteTo(w)
		}
	})
	return func() { l.access.Meddle(nil) }
}

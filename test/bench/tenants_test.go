package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

func BenchmarkFirstStatusBesideAStuckTenant(b *testing.B) {
	const stuck, other = 120, "other"
	f := startFleet(b, "Lathe", "kubevirt")
	api := f.management.Client
	each(f, stuck, 8, func(i int) error {
		return f.create(rig.MachineObjects(f.provider, "fleet", machineName(i), "site: {secretName: missing}, "+rig.Specs["kubevirt"]))
	})
	wait.For(b, "Cluster API to take up the machines", func() string {
		var machines infrav1.LatheMachineList
		require.NoError(b, api.List(b.Context(), &machines))
		for _, machine := range machines.Items {
			if len(machine.OwnerReferences) == 0 {
				return machine.Name
			}
		}
		return ""
	})

	require.NoError(b, api.Create(b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: other}}))
	machine := "{apiVersion: " + infrav1.GroupVersion.String() + ", kind: LatheMachine, metadata: {name: one}, spec: {" + rig.Specs["kubevirt"] + "}}"
	began := time.Now()
	require.NoError(b, f.management.Create(b.Context(), other, machine))
	wait.For(b, "its first status", func() string {
		var one infrav1.LatheMachine
		require.NoError(b, api.Get(b.Context(), client.ObjectKey{Namespace: other, Name: "one"}, &one))
		return wait.Unless(len(one.Status.Conditions) > 0, "none")
	})
	took := time.Since(began)
	row("a machine's first status, while 120 in another namespace wait for a Secret", seconds(took), "under 2 s", took < 2*time.Second)
}

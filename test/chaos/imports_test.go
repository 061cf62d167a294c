package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/forklift"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// importStepTime is about how long an import takes to start, and to copy its disk, on an idle host.
const importStepTime = 1500 * time.Millisecond

var forkliftGroup = schema.GroupVersion{Group: "forklift.konveyor.io", Version: "v1beta1"}

// changedByPower leaves out of a comparison what changes when a VM is switched off.
var changedByPower = gocmp.Options{
	cmpopts.IgnoreFields(vcenter.VM{}, "PowerChanges", "Config.ChangeVersion", "Config.Modified"),
	cmpopts.IgnoreFields(types.VirtualDeviceConnectInfo{}, "Connected"),
}

// importStage is the part of a stage that imports need.
type importStage struct {
	// legacy is the vCenter that VMs are imported from. It is no site.
	legacy      *vcenter.VCenter
	forklift    *forklift.Forklift
	importFlags []string
}

func (s *stage) startForklift(t *testing.T) {
	s.legacy, _ = rig.VSphere(t, vcenter.Options{})
	var err error
	s.forklift, err = forklift.Start(s.management.Management, s.cluster.Client, s.legacy)
	require.NoError(t, err)
	t.Cleanup(s.forklift.Close)
	require.NoError(t, s.forklift.Install(s.management.Management))
	flags, err := s.forklift.Flags(t.TempDir(), s.inventoryToken(t))
	require.NoError(t, err)
	s.importFlags = append(flags, "--vddk-image", "registry.example.com/vddk")
}

// inventoryToken returns that of an account which may read Forklift's inventory.
func (s *stage) inventoryToken(t *testing.T) string {
	const rbac = "{apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: inventory}, kind: "
	for _, object := range []string{
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: inventory}}",
		rbac + "ClusterRole, rules: [{apiGroups: [forklift.konveyor.io], resources: [providers], verbs: [get]}]}",
		rbac + "ClusterRoleBinding, roleRef: {kind: ClusterRole, name: inventory}, subjects: [{kind: ServiceAccount, name: inventory, namespace: default}]}",
	} {
		require.NoError(t, s.management.Create(t.Context(), metav1.NamespaceDefault, object))
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "inventory"}}
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))}}
	require.NoError(t, s.management.Client.SubResource("token").Create(t.Context(), account, token))
	return token.Status.Token
}

const lostInventoryAnswers = "lost answers of the inventory"

// meddleWithForklift cuts the first request to the inventory and one in ten of the others, until restore. On even seeds
// Forklift behaves as v2.10, which cancels a run on any change to the spec of one of its objects.
func (r *run) meddleWithForklift() (restore func()) {
	if r.seed%2 == 0 {
		r.forklift.Old.Store(r.name, true)
	}
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(r.seed, 100))
	r.forklift.Meddle(func(w http.ResponseWriter, request *http.Request, simulator http.Handler) {
		mu.Lock()
		dice := random.IntN(10)
		mu.Unlock()
		if dice == 0 || r.counted(lostInventoryAnswers) == 0 {
			r.count(lostInventoryAnswers)
			panic(http.ErrAbortHandler)
		}
		simulator.ServeHTTP(w, request)
	})
	return func() { r.forklift.Meddle(nil) }
}

// vmImport is a LatheImport of one VM. The VM, the source and its Secret all have the story's name.
type vmImport struct {
	story
	// before is the source VM as it ran before the import.
	before vcenter.VM
	// migration is the first that the import was seen to have.
	migration metav1.PartialObjectMetadata
}

func (s story) importVM() {
	i := &vmImport{story: s}
	isFinished := inOrder(i.start, i.cutOver, i.finish, i.delete)
	if isFinished {
		s.countHere(finishedImports)
	}
}

func (i *vmImport) object() *infrav1.LatheImport {
	return &infrav1.LatheImport{ObjectMeta: i.meta(i.name)}
}

// start returns once the import has a Migration, and the controller has been killed both before and after that.
func (i *vmImport) start() bool {
	isMade := i.administer("making the source VM "+i.name, func(context.Context) error {
		return errors.Join(i.legacy.Copy(vcenter.Template, i.name, false), i.legacy.PowerOn(i.name))
	})
	if !isMade {
		return false
	}
	i.before = i.legacy.VMs(i.name)[0]
	mode := "powerOffSource: true"
	if i.plot == importedWarm {
		mode = "mode: Warm"
	}
	i.apply([]string{
		fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {username: admin, password: %s}}", i.name, forklift.Password),
		fmt.Sprintf(latheKind+"LatheImportSource, metadata: {name: %s}, spec: {url: %q, secretName: %[1]s, insecure: true}}", i.name, forklift.URL),
		fmt.Sprintf(latheKind+"LatheImport, metadata: {name: %s}, spec: {source: %[1]s, storageClass: standard, vms: [{name: %[1]s}], %s}}", i.name, mode),
	})
	i.interrupt("start", importStepTime)
	i.until("the Migration of "+i.name, func(ctx context.Context) string {
		migrations, err := i.objects(ctx, forkliftGroup.WithKind("Migration"))
		if len(migrations) > 0 {
			i.migration = migrations[0]
			return ""
		}
		object := i.object()
		err = cmp.Or(err, i.management.Client.Get(ctx, client.ObjectKeyFromObject(object), object))
		return fmt.Sprint(err, object.Status.Conditions)
	})
	i.interrupt("copy", importStepTime)
	return i.ctx.Err() == nil
}

// cutOver requires that a warm import leaves its source running until it is told otherwise.
func (i *vmImport) cutOver() bool {
	if i.plot != importedWarm {
		return true
	}
	i.awaitState("WaitingForCutover", "CopyingPaused")
	i.expectSource(true)
	i.patch(i.object(), `{"spec": {"powerOffSource": true, "cutover": "2001-01-01T00:00:00Z"}}`)
	i.interrupt("cutover", importStepTime)
	return i.ctx.Err() == nil
}

func (i *vmImport) finish() bool {
	i.awaitState("Imported", infrav1.VMImportSucceeded)
	i.expectSource(false)
	return i.expectOneRun()
}

// awaitState waits for a reason of the Ready condition and a phase of the VM. It is a violation if the import ends first.
func (i *vmImport) awaitState(reason, phase string) {
	i.until(i.name+" to be at "+reason, func(ctx context.Context) string {
		object := i.object()
		err := i.management.Client.Get(ctx, client.ObjectKeyFromObject(object), object)
		status := object.Status
		ready := meta.FindStatusCondition(status.Conditions, infrav1.ReadyCondition)
		isThere := ready != nil && ready.Reason == reason && len(status.VMs) == 1 && status.VMs[0].Phase == phase
		if status.Finished && !isThere {
			i.violate("wrong answer", "%s has ended before %s: %v", i.name, reason, status)
		}
		return wait.Unless(isThere, fmt.Sprint(err, status))
	})
}

// expectSource requires that the source VM has its configuration and its disks, and has not been started again.
func (i *vmImport) expectSource(on bool) {
	if i.ctx.Err() != nil {
		return
	}
	found := i.legacy.VMs(vcenter.ByID(i.before.ID))
	if len(found) == 0 {
		i.violate("wrong machine", "the source VM %s has been removed", i.name)
		return
	}
	want := i.before
	want.On = on
	if diff := gocmp.Diff(want, found[0], changedByPower); diff != "" {
		i.violate("wrong machine", "the source VM %s has been changed:\n%s", i.name, diff)
	}
}

// expectOneRun requires that the import has one Plan, which has run once, its first Migration, and one VirtualMachine.
func (i *vmImport) expectOneRun() bool {
	return i.administer("counting the runs of "+i.name, func(ctx context.Context) error {
		runs, err := i.countRuns(ctx)
		if err != nil {
			return err
		}
		migrations, err := i.objects(ctx, forkliftGroup.WithKind("Migration"))
		if err != nil {
			return err
		}
		var vms virt.VirtualMachineList
		if err := i.cluster.Client.List(ctx, &vms, client.InNamespace(i.run.name), client.MatchingLabels{"vmID": i.before.ID}); err != nil {
			return err
		}
		switch {
		case !slices.Equal(runs, []int{1}) || len(migrations) != 1 || len(vms.Items) != 1:
			i.violate("duplicate", "%s has Plans with %v runs, %d Migrations and %d VirtualMachines", i.name, runs, len(migrations), len(vms.Items))
		case migrations[0].UID != i.migration.UID:
			i.violate("duplicate", "%s has made its Migration again", i.name)
		}
		return nil
	})
}

// countRuns returns how often Forklift has run each of the import's Plans.
func (i *vmImport) countRuns(ctx context.Context) (runs []int, err error) {
	plans := &unstructured.UnstructuredList{}
	plans.SetGroupVersionKind(forkliftGroup.WithKind("PlanList"))
	err = i.management.Client.List(ctx, plans, client.InNamespace(i.run.name), client.MatchingLabels{"lathe.cluster.x-k8s.io/import": i.name})
	for _, plan := range plans.Items {
		history, _, _ := unstructured.NestedSlice(plan.Object, "status", "migration", "history")
		runs = append(runs, len(history))
	}
	return runs, err
}

// delete requires that both VMs outlast the import and its source, and that nothing else does.
func (i *vmImport) delete() bool {
	imported := i.machine(i.name, i.platform.spec)
	if !imported.findVM() {
		return false
	}
	imported.expectBoots(1)
	protected := i.protect(imported.vm, "the imported machine "+i.name)
	i.remove(i.object())
	i.remove(&infrav1.LatheImportSource{ObjectMeta: i.meta(i.name)})
	i.remove(&corev1.Secret{ObjectMeta: i.meta(i.name)})
	// The VMs are inspected only once the garbage collector has been at work.
	i.expectNone(forkliftGroup.WithKind("Plan"))
	i.release(protected)
	i.expectSource(false)
	i.removeVM(imported.vm)
	return i.expectNoObjects()
}

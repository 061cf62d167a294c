package chaos

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

const (
	handMadeOwner = "my-program"
	// replicasInBackup is each MachineDeployment's size when the backup is taken.
	replicasInBackup = 2
)

// reachBackup brings each machine to its state in the backup, and takes that. The controller does all the work, and is
// only held up or stopped at the right moment.
func (r *restoreRun) reachBackup() {
	for _, p := range r.platforms {
		r.apply(p.clusterObjects(p.name))
		r.apply(deploymentObjects(p))
	}
	r.forMachines(func(m *restoreMachine) {
		switch m.inBackup {
		case objectJoined, objectDeleting:
			m.create()
			m.awaitState(objectJoined)
		case objectHeld:
			m.createWithoutData()
			m.awaitState(objectHeld)
		}
	})
	for _, p := range r.platforms {
		r.awaitReplicas(p, replicasInBackup)
	}

	resume := r.holdBuilds()
	r.forMachines(func(m *restoreMachine) {
		switch m.inBackup {
		case objectUnanswered, objectDeletingUnanswered:
			m.create()
			m.awaitState(objectUnanswered)
		case objectCloning:
			m.create()
			m.awaitState(objectCloning)
		}
	})
	r.controller.Stop(os.Kill)
	r.forMachines(func(m *restoreMachine) {
		switch m.inBackup {
		case objectUnbound:
			m.create()
		case objectDeleting, objectDeletingUnanswered:
			m.beginDeletion()
		}
		m.awaitState(m.inBackup)
	})
	require.NoError(r, r.management.Backup(r.backupFile))
	resume()
	r.controller.Start()
}

// holdBuilds keeps vCenter's clones running, and cuts off each request that would build a machine whose Create must
// stay unanswered.
func (r *restoreRun) holdBuilds() (resume func()) {
	var releaseClones func()
	for _, p := range r.platforms {
		p.server.Meddle(func(w http.ResponseWriter, request *http.Request, simulator http.Handler) {
			body, err := io.ReadAll(request.Body)
			if err != nil || (p.builds(request, body) && bytes.Contains(body, []byte("unanswered"))) {
				panic(http.ErrAbortHandler)
			}
			request.Body = io.NopCloser(bytes.NewReader(body))
			simulator.ServeHTTP(w, request)
		})
		found, err := p.find(r.Context(), foreignName)
		require.NoError(r, err)
		if inVCenter, ok := found[0].(vsphereVM); ok {
			releaseClones = inVCenter.sim.HoldTasks("CloneVM_Task")
		}
	}
	return func() {
		releaseClones()
		for _, p := range r.platforms {
			p.server.Meddle(nil)
		}
	}
}

// goOnAfterBackup makes the changes that the restore takes back.
func (r *restoreRun) goOnAfterBackup() {
	for _, p := range r.platforms {
		r.apply(p.clusterObjects(lostClusterOn(p)))
	}
	r.forMachines(func(m *restoreMachine) {
		if m.afterBackup == isRemoved || m.afterBackup == isMadeAgain {
			m.beginDeletion()
			m.awaitState(objectAbsent)
		}
		switch m.afterBackup {
		case isFinished:
			m.create()
			m.awaitState(objectJoined)
		case isMadeAgain:
			m.createAgain()
			m.awaitState(objectJoined)
		case isLeftWithoutData:
			m.createWithoutData()
			m.awaitState(objectHeld)
		case isMadeByHand:
			m.createByHand()
		}
	})
	// One MachineDeployment shrinks, and the others grow.
	sizes := []int{replicasInBackup - 1, replicasInBackup + 1, replicasInBackup + 2}
	for i, choice := range r.random.Perm(len(sizes)) {
		r.scaleDeployment(r.platforms[i], sizes[choice])
	}
}

// awaitRecovery waits until the controller has dealt with each of the backup's LatheMachines.
func (r *restoreRun) awaitRecovery() {
	r.forMachines(func(m *restoreMachine) {
		// A bootstrap provider makes the data that the backup lacks anew, with another token.
		if m.inBackup == objectHeld {
			secret, _ := m.manifests()
			m.apply([]string{strings.Replace(secret, "hello", "goodbye", 1)})
		}
		m.awaitState(m.afterRestore)
	})
}

func (m *restoreMachine) createByHand() {
	request := rig.Order(m.platform.name, m.name, m.platform.spec)
	request.Ref.Owner = handMadeOwner
	request.Ref.Tenant = m.run.name
	m.until("the start of "+m.name, func(ctx context.Context) string {
		response, err := m.client.Machines.Create(ctx, request)
		isDone := response.GetMachine().GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED
		return wait.Unless(isDone && m.guestsBooted(m.name) > 0, fmt.Sprint(err, response))
	})
}

func deploymentOn(p *platform) string { return string(managed) + "-" + p.name + "-group" }

func deploymentObjects(p *platform) []string {
	name := deploymentOn(p)
	labels := "{" + clusterv1.MachineDeploymentNameLabel + ": " + name + "}"
	return []string{
		"{apiVersion: v1, kind: Secret, metadata: {name: " + name + "-data}, stringData: {value: " + strconv.Quote(rig.Data) + "}}",
		"{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LatheMachineTemplate, metadata: {name: " + name + "}, " +
			"spec: {template: {spec: {" + p.memberSpec + "}}}}",
		"{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: " + name + "}, spec: {clusterName: " + p.name +
			", replicas: " + strconv.Itoa(replicasInBackup) + ", selector: {matchLabels: " + labels + "}, template: {metadata: {labels: " + labels +
			"}, spec: {clusterName: " + p.name + ", bootstrap: {dataSecretName: " + name + "-data}, " +
			"infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LatheMachineTemplate, name: " + name + "}}}}}",
	}
}

// awaitReplicas returns the names of a MachineDeployment's machines, once it has just so many and all have joined.
func (r *restoreRun) awaitReplicas(p *platform, replicas int) sets.Set[string] {
	var objects []infrav1.LatheMachine
	r.until(fmt.Sprintf("%d replicas of %s", replicas, deploymentOn(p)), func(context.Context) string {
		objects = r.latheMachines(client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: deploymentOn(p)})
		isBusy := slices.ContainsFunc(objects, func(object infrav1.LatheMachine) bool { return stateOfObject(&object) != objectJoined })
		return wait.Unless(len(objects) == replicas && !isBusy, objects)
	})
	names := sets.New[string]()
	for _, object := range objects {
		names.Insert(object.Name)
	}
	return names
}

// scaleDeployment also adds the MachineDeployment's machines to the run, now that their names and cases are known.
func (r *restoreRun) scaleDeployment(p *platform, replicas int) {
	before := r.awaitReplicas(p, replicasInBackup)
	r.administer("scaling "+deploymentOn(p), func(ctx context.Context) error {
		change := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas))
		return r.management.Client.Patch(ctx, &clusterv1.MachineDeployment{ObjectMeta: r.meta(deploymentOn(p))}, change)
	})
	after := r.awaitReplicas(p, replicas)
	for _, name := range sets.List(before.Union(after)) {
		c := steadyCase
		switch {
		case !before.Has(name):
			c = addedCase
		case !after.Has(name):
			c = goneCase
		}
		r.addMachine(p, p.name, c).name = name
	}
}

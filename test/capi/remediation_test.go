package capi

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// rebootingCheck is the part of a MachineHealthCheck's spec that names the lab's remediation template.
const rebootingCheck = `checks: {unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 1}]},
  remediation: {templateRef: {` + lathe + `, kind: LatheRemediationTemplate, name: $}}`

func (l *lab) addRemediationTemplate(strategy string) {
	l.apply("{" + lathe + ", kind: LatheRemediationTemplate, metadata: {name: $}, spec: {template: {spec: {strategy: {" + strategy + "}}}}}")
}

// hangAWorker makes a cluster whose health check reboots, and returns its Machines and the one whose Node is silent.
func (l *lab) hangAWorker(strategy string) (names []string, hung string) {
	l.example("vsphere")
	l.addRemediationTemplate(strategy)
	patch[clusterv1.MachineHealthCheck](l, "$", "spec: {"+rebootingCheck+"}")
	names = l.awaitRunning(3)
	// The hook keeps the VM of a deleted Machine, so that its boots can still be counted.
	patch[clusterv1.Machine](l, names[1], "metadata: {annotations: {"+clusterv1.PreDrainDeleteHookAnnotationPrefix+"/test: ''}}")
	l.setNodeReady(names[1], corev1.ConditionUnknown)
	return names, names[1]
}

func (l *lab) setNodeReady(name string, status corev1.ConditionStatus) {
	node := l.node(name)
	changed := node.DeepCopy()
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	changed.Status.Conditions[i].Status = status
	changed.Status.Conditions[i].LastTransitionTime = metav1.Now()
	require.NoError(l, l.Status().Patch(l.Context(), changed, client.MergeFrom(node)))
}

func (l *lab) remediationState(name string) string {
	request := find[infrav1.LatheRemediation](l, name)
	if request == nil {
		return "no request"
	}
	return condition(request.Status.Conditions, "Ready")
}

func (l *lab) awaitRemediation(name, pattern string) {
	l.Helper()
	l.awaitMatch(name+"'s remediation", pattern, func() string { return l.remediationState(name) })
}

// awaitEvents waits until remediation has given a Machine events of these types and reasons.
func (l *lab) awaitEvents(machine string, want ...string) {
	l.Helper()
	l.await(fmt.Sprint("the events ", want), func() string {
		var list eventsv1.EventList
		require.NoError(l, l.List(l.Context(), &list))
		missing := slices.Clone(want)
		for _, event := range list.Items {
			if event.Regarding.Kind == "Machine" && event.Regarding.Name == machine && event.Action == "Remediate" {
				missing = slices.DeleteFunc(missing, func(each string) bool { return each == event.Type+" "+event.Reason })
			}
		}
		return wait.Unless(len(missing) == 0, missing)
	})
}

func (l *lab) awaitOwnerDeletes(name string) {
	l.Helper()
	l.awaitMatch(name+"'s OwnerRemediated", "False MachineDeleting", func() string {
		return condition(find[clusterv1.Machine](l, name).Status.Conditions, clusterv1.MachineOwnerRemediatedCondition)
	})
}

func TestOneRebootCuresAMachine(t *testing.T) {
	l := newLab(t)
	names, hung := l.hangAWorker("type: Reboot")
	l.awaitRemediation(hung, "False (Rebooting|WaitingForHealth)")
	l.restartController()
	l.awaitRemediation(hung, "False WaitingForHealth: attempt 1 of 1 has ended as Done")
	assert.Regexp(t, hung+` +`+l.name+` +1 +WaitingForHealth`, l.kubectl("get", "latheremediations"))

	l.setNodeReady(hung, corev1.ConditionTrue)
	awaitGone[infrav1.LatheRemediation](l, hung)
	assert.Equal(t, names, l.awaitRunning(3))
	assert.Equal(t, 2, box.VCenter.Boots(hung))
}

func TestAMachineIsReplacedAfterItsReboots(t *testing.T) {
	l := newLab(t)
	_, hung := l.hangAWorker("retryLimit: 2, timeoutSeconds: 1")
	l.awaitOwnerDeletes(hung)
	assert.Equal(t, 3, box.VCenter.Boots(hung))
	l.awaitRemediation(hung, "False Replacing: .* still unhealthy after attempt 2 of 2")
	l.awaitEvents(hung, "Normal Rebooting", "Warning Replacing")
	assert.Empty(t, l.requests.matching(`^DELETE \S+/machines/`), "the owner deletes the Machine")
}

func TestControlPlaneMachinesAreRebootedInTurn(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	for i := range 5 {
		l.addMachine(fmt.Sprintf("$-%d-cp", i), withData, vsphereVM)
	}
	names := l.awaitRunning(5)
	for _, name := range names {
		// A VM that has only just started does not count towards the majority.
		machine := find[infrav1.LatheMachine](l, name)
		aged := machine.DeepCopy()
		meta.FindStatusCondition(aged.Status.Conditions, "Provisioned").LastTransitionTime = metav1.NewTime(time.Now().Add(-time.Hour))
		require.NoError(t, l.Status().Patch(t.Context(), aged, client.MergeFrom(machine)))
	}
	l.addRemediationTemplate("type: Reboot")

	// With the check made last, its first pass makes all three requests.
	hung := names[:3]
	for _, name := range hung {
		l.setNodeReady(name, corev1.ConditionUnknown)
	}
	for _, name := range hung {
		l.await(name+" to have been silent for the check's timeout", func() string {
			ready := meta.FindStatusCondition(find[clusterv1.Machine](l, name).Status.Conditions, clusterv1.MachineNodeReadyCondition)
			return wait.Unless(ready.Status == metav1.ConditionUnknown && time.Since(ready.LastTransitionTime.Time) > 2*time.Second, ready)
		})
	}
	l.apply("{" + core + ", kind: MachineHealthCheck, metadata: {name: $}, spec: {clusterName: $, " +
		"selector: {matchLabels: {cluster.x-k8s.io/cluster-name: $}}, " + rebootingCheck + "}}")
	for _, name := range hung {
		l.awaitRemediation(name, "False WaitingForQuorum: .* needs 3 of its 5 members, and would be left with 2")
	}
	assert.Zero(t, l.calls("PowerMachine"))

	// After a restart, the two that are left are decided on at the same moment.
	l.controller.Stop(terminate)
	l.setNodeReady(hung[2], corev1.ConditionTrue)
	awaitGone[infrav1.LatheRemediation](l, hung[2])
	l.startController()
	l.awaitMatch("the two remediations", `\[False WaitingForHealth.* False WaitingForTurn`, func() string {
		states := []string{l.remediationState(hung[0]), l.remediationState(hung[1])}
		slices.Sort(states)
		return fmt.Sprint(states)
	})
	assert.ElementsMatch(t, []int{1, 2}, []int{box.VCenter.Boots(hung[0]), box.VCenter.Boots(hung[1])})
}

func TestRemediationGoesOnAfterAMoveToAControllerThatPrecededItsCRDs(t *testing.T) {
	l := newLab(t)
	_, hung := l.hangAWorker("type: Reboot")

	home := newHome(t, "lathe-system")
	for _, plural := range []string{"latheremediations", "latheremediationtemplates"} {
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: plural + "." + infrav1.GroupVersion.Group}}
		require.NoError(t, home.Client.Delete(t.Context(), crd))
		l.await(crd.Name+" to go", func() string {
			return wait.Unless(home.Client.Get(t.Context(), client.ObjectKeyFromObject(crd), crd) != nil, "it is there")
		})
	}
	// This returns once a controller is ready.
	home.serveWebhooks()
	moved := *l
	moved.enter(home)
	moved.startController()
	moved.controller.Await("Remediation waits for its CRDs")
	t.Cleanup(install(home.Management, "lathe-system").close)

	l.awaitRemediation(hung, "False WaitingForHealth")
	must(clusterctl(box.Management, nil, "move", "--namespace", l.name, "--to-kubeconfig", home.KubeconfigFile))
	assert.NotNil(t, find[infrav1.LatheRemediationTemplate](&moved, "$"))
	moved.awaitRemediation(hung, "False WaitingForHealth: attempt 1 of 1")
	patch[infrav1.LatheRemediation](&moved, hung, "spec: {strategy: {timeoutSeconds: 1}}")
	moved.awaitOwnerDeletes(hung)
	assert.Equal(t, 2, box.VCenter.Boots(hung))
}

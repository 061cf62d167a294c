package kubevirt

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	virt "kubevirt.io/api/core/v1"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const (
	stateInProgress  = lathev1.PowerState_POWER_STATE_IN_PROGRESS
	stateDone        = lathev1.PowerState_POWER_STATE_DONE
	stateForced      = lathev1.PowerState_POWER_STATE_FORCED
	stateUnconfirmed = lathev1.PowerState_POWER_STATE_UNCONFIRMED

	// pastDeadline is longer than the default grace period.
	pastDeadline = 3 * time.Minute

	start       = "action: POWER_ACTION_START, requestId: start"
	stop        = "action: POWER_ACTION_STOP, requestId: stop"
	reboot      = "action: POWER_ACTION_REBOOT, requestId: reboot"
	forced      = ", force: true"
	leaveHost   = reboot + ", leaveHost: true"
	hungGuest   = "annotations: {" + sim.TroubleKey + ": " + string(sim.Hung) + "}"
	silentGuest = "annotations: {" + sim.NoAgentKey + ": 'yes'}"
)

var strategies = []string{"Always", "Once", "RerunOnFailure"}

// durable is the spec of a machine whose root disk outlasts its instance.
func durable(metadata, strategy string) string {
	return template(metadata, "runStrategy: "+strategy+", "+rootDisk, "evictionStrategy: External, terminationGracePeriodSeconds: 3600, "+rootMount)
}

func withDomain(spec, keys string) string {
	return strings.Replace(spec, "domain: {", "domain: {"+keys+", ", 1)
}

// power makes one call, whose fields are in a YAML text.
func (l *lab) power(name, fields string) (*lathev1.PowerMachineResponse, error) {
	request := workertest.Read(l.t, "{"+fields+"}", &lathev1.PowerMachineRequest{})
	request.Ref = workertest.Ref(name)
	return l.Machines.Power(l.t.Context(), request)
}

func (l *lab) powerOnce(name, fields string) lathev1.PowerState {
	l.t.Helper()
	answer, err := l.power(name, fields)
	require.NoError(l.t, err)
	return answer.GetPower().GetState()
}

// finishPower repeats a request until it has ended. No answer may show the machine as failed.
func (l *lab) finishPower(name, fields string) (state lathev1.PowerState) {
	l.t.Helper()
	wait.For(l.t, "the power request to end", func() string {
		answer, err := l.power(name, fields)
		if err != nil {
			return err.Error()
		}
		assert.NotEqual(l.t, backend.Failed, answer.GetMachine().GetState(), answer.GetMachine().GetMessage())
		state = answer.GetPower().GetState()
		return wait.Unless(state != stateInProgress, answer)
	})
	return state
}

func (l *lab) boots(name string) int { return l.cluster.Boots(l.namespace, name) }

func (l *lab) awaitBoots(name string, count int) *lathev1.Machine {
	l.t.Helper()
	wait.For(l.t, "the guest to boot", func() string { return wait.Unless(l.boots(name) == count, l.boots(name)) })
	return l.Await(name, backend.ReasonRunning)
}

func (l *lab) awaitAgent(name string, connected bool) {
	l.t.Helper()
	wait.For(l.t, "the guest agent to connect or go", func() string {
		conditions := l.instance(name).Status.Conditions
		isConnected := slices.ContainsFunc(conditions, func(one virt.VirtualMachineInstanceCondition) bool {
			return one.Type == virt.VirtualMachineInstanceAgentConnected
		})
		return wait.Unless(isConnected == connected, conditions)
	})
}

// revoke takes the rights on some resources from the site's account.
func (l *lab) revoke(resources ...string) {
	role := read(l, "lathe", &rbacv1.Role{})
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.ContainsFunc(resources, func(resource string) bool { return slices.Contains(rule.Resources, resource) })
	})
	require.NoError(l.t, l.cluster.Client.Update(l.t.Context(), role))
	wait.For(l.t, "Validate to warn of the rights", func() string {
		_, findings := l.Validate("")
		return wait.Unless(slices.Contains(findings, "WARNING rights site"), findings)
	})
}

func TestStopAndStartKeepTheRunStrategy(t *testing.T) {
	l := newLab(t)
	l.cluster.ActAs(l.namespace, sim.Harvester)
	for _, strategy := range strategies {
		name := strings.ToLower(strategy)
		l.run(name, durable("", strategy))
		assert.Equal(t, stateDone, l.finishPower(name, stop), strategy)
		assert.Equal(t, backend.Stopped, l.Await(name, backend.ReasonStoppedOnRequest).GetState())
		assert.Equal(t, stateDone, l.finishPower(name, stop+"-again"), strategy)

		assert.Equal(t, stateDone, l.finishPower(name, start), strategy)
		l.awaitBoots(name, 2)
		assert.EqualValues(t, strategy, *l.vm(name).Spec.RunStrategy)
		assert.Equal(t, lathev1.PowerState_POWER_STATE_SUPERSEDED, l.powerOnce(name, stop))
		assert.EqualValues(t, strategy, *l.vm(name).Spec.RunStrategy, "an old id does nothing")
	}
}

func TestAGuestThatDoesNotShutDownIsForcedAtTheDeadline(t *testing.T) {
	l := newLab(t)
	l.run("a", durable(hungGuest, "Once"))
	assert.Equal(t, stateInProgress, l.powerOnce("a", stop))
	assert.Equal(t, stateInProgress, l.powerOnce("a", stop))
	assert.Zero(t, l.access.Requests()["PUT stop"])
	l.Clock.Skip(pastDeadline)
	assert.Equal(t, stateForced, l.finishPower("a", stop))
	assert.Equal(t, 1, l.access.Requests()["PUT stop"])

	assert.Equal(t, stateDone, l.finishPower("a", reboot), "a reboot starts a machine that is off")
	l.awaitBoots("a", 2)
	assert.Equal(t, stateForced, l.finishPower("a", stop+"-now"+forced))
}

func TestAStartWaitsForTheInstanceThatAStopLeft(t *testing.T) {
	l := newLab(t)
	l.run("a", durable(hungGuest, "RerunOnFailure"))
	assert.Equal(t, stateInProgress, l.powerOnce("a", stop))
	assert.Equal(t, stateInProgress, l.powerOnce("a", start))
	l.endTrouble("a")
	assert.Equal(t, stateDone, l.finishPower("a", start))
	l.awaitBoots("a", 2)
	assert.Equal(t, virt.RunStrategyRerunOnFailure, *l.vm("a").Spec.RunStrategy)
}

func TestAStopWaitsForAStartThatKubeVirtHasQueued(t *testing.T) {
	l := newLab(t)
	l.run("a", durable("", "RerunOnFailure"))
	l.startTrouble("a", sim.CrashLoop)
	l.patchInstance("a", `{"status": {"phase": "Failed"}}`)
	l.Await("a", backend.ReasonCrashLoop)
	assert.Equal(t, stateInProgress, l.powerOnce("a", stop))
	assert.Equal(t, stateInProgress, l.powerOnce("a", stop))

	l.endTrouble("a")
	assert.Equal(t, stateDone, l.finishPower("a", stop))
	assert.Equal(t, virt.RunStrategyHalted, *l.vm("a").Spec.RunStrategy)
	assert.Equal(t, stateDone, l.finishPower("a", start))
	assert.Equal(t, virt.RunStrategyRerunOnFailure, *l.vm("a").Spec.RunStrategy)
}

func TestARebootKeepsTheInstance(t *testing.T) {
	l := newLab(t)
	const noACPI = "features: {acpi: {enabled: false}}"
	for name, c := range map[string]struct {
		spec, request string
		state         lathev1.PowerState
	}{
		"agent":    {template("", "", containerRoot), reboot, stateDone},
		"forced":   {template(hungGuest, "", containerRoot), reboot + forced, stateForced},
		"no-agent": {template(silentGuest, "", containerRoot), reboot, stateUnconfirmed},
		"no-acpi":  {withDomain(template(silentGuest, "", containerRoot), noACPI), reboot, stateForced},
	} {
		before := l.run(name, c.spec)
		l.confirm(name)
		instance := l.instance(name).UID
		assert.Equal(t, c.state, l.finishPower(name, c.request), name)
		assert.Equal(t, c.state, l.powerOnce(name, c.request), name)
		after := l.awaitBoots(name, 2)
		assert.Equal(t, instance, l.instance(name).UID, name)
		assert.Equal(t, workertest.InternalIPs(before), workertest.InternalIPs(after), name)
	}
	assert.Equal(t, 2, l.access.Requests()["PUT softreboot"])
	assert.Equal(t, 2, l.access.Requests()["PUT reset"])
}

func TestAGuestThatIgnoresARebootIsResetAtTheDeadline(t *testing.T) {
	l := newLab(t)
	l.run("a", durable(hungGuest, "Always"))
	assert.Equal(t, stateInProgress, l.powerOnce("a", reboot))
	assert.Equal(t, stateInProgress, l.powerOnce("a", reboot))
	assert.Equal(t, 1, l.boots("a"))
	l.Clock.Skip(pastDeadline)
	assert.Equal(t, stateForced, l.finishPower("a", reboot))
	l.awaitBoots("a", 2)
	assert.Equal(t, 1, l.access.Requests()["PUT softreboot"])
}

func TestAGuestWhoseAgentHasGoneIsNotReset(t *testing.T) {
	l := newLab(t)
	l.run("a", durable(hungGuest, "Always"))
	assert.Equal(t, stateInProgress, l.powerOnce("a", reboot))
	l.patchVM("a", `{"metadata": {"annotations": {"`+sim.NoAgentKey+`": "yes"}}}`)
	l.awaitAgent("a", false)
	l.Clock.Skip(pastDeadline)
	assert.Equal(t, stateUnconfirmed, l.finishPower("a", reboot))
	assert.Zero(t, l.access.Requests()["PUT reset"])
}

func TestOneRequestActsOnceOnSeveralWorkers(t *testing.T) {
	l := newLab(t)
	workers := []*lab{l, l.another(), l.another()}
	l.run("a", durable("", "RerunOnFailure"))
	for i, request := range []string{reboot, reboot + "-hard" + forced, reboot + "-away, leaveHost: true", reboot + "-both, leaveHost: true" + forced} {
		var calls sync.WaitGroup
		for _, worker := range workers {
			calls.Go(func() {
				assert.Contains(t, []lathev1.PowerState{stateDone, stateForced}, worker.finishPower("a", request), request)
			})
		}
		calls.Wait()
		l.awaitBoots("a", i+2)
		l.awaitAgent("a", true)
	}
	assert.Equal(t, 1, l.access.Requests()["PUT softreboot"])
	assert.Equal(t, 1, l.access.Requests()["PUT reset"])
}

func TestARebootIsNeverSentTwice(t *testing.T) {
	l := newLab(t)
	dropRequest := func(kind string) {
		l.access.Intercept(kind, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	}
	loseAnswer := func(kind string) { l.access.LoseNextAnswer(kind) }
	for name, c := range map[string]struct {
		metadata, request, kind string
		fail                    func(kind string)
		state                   lathev1.PowerState
		boots                   int
	}{
		"soft-answer":   {"", reboot, "PUT softreboot", loseAnswer, stateDone, 2},
		"soft-request":  {"", reboot, "PUT softreboot", dropRequest, stateForced, 2},
		"reset-answer":  {"", reboot + forced, "PUT reset", loseAnswer, stateForced, 2},
		"reset-request": {"", reboot + forced, "PUT reset", dropRequest, stateUnconfirmed, 1},
		"no-agent":      {silentGuest, reboot + forced, "PUT reset", loseAnswer, stateUnconfirmed, 2},
	} {
		l.run(name, durable(c.metadata, "Always"))
		sent := l.access.Requests()[c.kind]
		c.fail(c.kind)
		_, err := l.power(name, c.request)
		workertest.Refused(t, err, fault.SiteUnreachable)
		if !strings.HasSuffix(name, "-answer") {
			l.Clock.Skip(pastDeadline)
		}
		assert.Equal(t, c.state, l.finishPower(name, c.request), name)
		assert.Equal(t, c.boots, l.boots(name), name)
		assert.Equal(t, sent+1, l.access.Requests()[c.kind], name)
	}
}

func TestARebootThatWasTurnedDownIsSentAgain(t *testing.T) {
	l := newLab(t)
	l.run("a", durable("", "Always"))
	l.access.Intercept("PUT reset", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) })
	_, err := l.power("a", reboot+forced)
	workertest.Refused(t, err, fault.BackendThrottled)
	assert.Equal(t, stateForced, l.finishPower("a", reboot+forced))
	assert.Equal(t, 2, l.boots("a"))
}

func TestAGuestThatObeysAfterARefusedResetIsNotReset(t *testing.T) {
	l := newLab(t)
	l.run("a", durable(hungGuest, "Always"))
	assert.Equal(t, stateInProgress, l.powerOnce("a", reboot))
	l.access.Intercept("PUT reset", func(w http.ResponseWriter, _ *http.Request) {
		// The guest obeys while the cluster turns the reset down.
		l.patchVM("a", `{"metadata": {"annotations": {"`+sim.NoAgentKey+`": "yes"}}}`)
		l.awaitAgent("a", false)
		w.WriteHeader(http.StatusTooManyRequests)
	})
	l.Clock.Skip(pastDeadline)
	assert.Equal(t, stateUnconfirmed, l.finishPower("a", reboot))
	assert.Equal(t, 1, l.boots("a"))
}

func TestARebootLeavesADrainedHost(t *testing.T) {
	l := newLab(t)
	for _, strategy := range strategies {
		for suffix, metadata := range map[string]string{"": "", "-hung": hungGuest} {
			name := strings.ToLower(strategy) + suffix
			l.run(name, durable(metadata, strategy))
			require.NoError(t, l.cluster.Evacuate(t.Context(), l.namespace, name))
			assert.True(t, l.Await(name, backend.ReasonEvacuating).GetMustLeaveHost())
			want := stateDone
			if metadata == hungGuest {
				assert.Equal(t, stateInProgress, l.powerOnce(name, leaveHost))
				l.Clock.Skip(pastDeadline)
				want = stateForced
			}
			assert.Equal(t, want, l.finishPower(name, leaveHost), name)
			assert.Equal(t, sim.OtherNode, l.awaitBoots(name, 2).GetLocation().GetHost(), name)
			assert.EqualValues(t, strategy, *l.vm(name).Spec.RunStrategy)
		}
	}
}

func TestRebootPolicyTerminateReplacesTheInstance(t *testing.T) {
	l := newLab(t)
	l.run("a", withDomain(durable("", "Once"), "rebootPolicy: Terminate"))
	assert.Equal(t, stateDone, l.finishPower("a", reboot))
	l.awaitBoots("a", 2)
}

func TestPowerRefusesToWipeARootDisk(t *testing.T) {
	l := newLab(t)
	assert.False(t, l.run("durable", durable("", "Always")).GetEphemeralRootDisk())
	assert.True(t, l.run("a", withDomain(template("", "", containerRoot), "rebootPolicy: Terminate")).GetEphemeralRootDisk())
	l.confirm("a")
	refuses := func(name, request, words string) {
		_, err := l.power(name, request)
		workertest.Refused(t, err, fault.PowerRefused)
		require.ErrorContains(t, err, words)
		assert.NotContains(t, l.vm(name).Annotations, powerKey)
	}
	refuses("a", stop, "containerDisk")
	refuses("a", leaveHost, "containerDisk")
	refuses("a", reboot, "rebootPolicy")
	refuses("a", reboot+forced, "rebootPolicy")

	l.patchVM("a", `{"spec": {"runStrategy": "Halted"}}`)
	assert.True(t, l.Await("a", backend.ReasonPoweredOff).GetEphemeralRootDisk())
	refuses("a", start, "lost its bootstrapped root disk")

	l.patchVM("durable", `{"spec": {"runStrategy": "Manual"}}`)
	refuses("durable", stop, "Manual")
}

func TestAStartResumesWhatSomeoneElseStopped(t *testing.T) {
	l := newLab(t)
	l.run("paused", template("", "", containerRoot))
	l.patchInstance("paused", `{"status": {"conditions": [{"type": "Paused", "status": "True"}]}}`)
	l.Await("paused", backend.ReasonPaused)
	assert.Equal(t, stateDone, l.finishPower("paused", start))
	l.awaitBoots("paused", 1)

	l.run("halted", durable("", "Once"))
	l.patchVM("halted", `{"spec": {"runStrategy": null, "running": false}}`)
	l.Await("halted", backend.ReasonPoweredOff)
	assert.Equal(t, stateDone, l.finishPower("halted", start))
	l.awaitBoots("halted", 2)
	assert.Equal(t, virt.RunStrategyOnce, *l.vm("halted").Spec.RunStrategy)
}

func TestPowerWithoutTheRightsOnSubresources(t *testing.T) {
	l := newLab(t)
	l.run("a", durable("", "Always"))
	l.revoke("virtualmachines/stop")
	for request, missing := range map[string]string{reboot: "virtualmachineinstances/softreboot", stop + forced: "virtualmachines/stop"} {
		_, err := l.power("a", request)
		workertest.Refused(t, err, fault.BackendForbidden)
		require.ErrorContains(t, err, missing)
		assert.NotContains(t, l.vm("a").Annotations, powerKey)
	}
	assert.Equal(t, stateDone, l.finishPower("a", leaveHost))
	l.awaitBoots("a", 2)
	assert.Equal(t, stateDone, l.finishPower("a", stop))
}

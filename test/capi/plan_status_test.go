package capi

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

func TestPlanStatusFollowsAPlan(t *testing.T) {
	l := newLab(t)
	program := filepath.Join(bin, "lathe")
	status := func(code int, args ...string) string {
		t.Helper()
		output, got := l.run(program, append([]string{"plan", "status", l.expand("$/$")}, args...)...)
		assert.Equal(t, code, got, output)
		return output
	}
	assert.Contains(t, status(3, "--wait"), "not found")

	l.applyFile(l.writePlan(edit{controlPlane: "replicas: 2"}))
	assert.Regexp(t, `(?s)\nValid +False +InvalidSpec.*\nerror +spec.controlPlane.replicas +must be odd.*the plan is invalid`, status(2, "--wait"))

	// Group a's machines wait for a Secret. The plan's last condition, InvalidSpec, is about the earlier spec.
	l.applyFile(l.writePlan(edit{a: "kubeadm: {files: [{path: /a, contentFrom: {secret: {name: late, key: a}}}]}"}))
	waiting := process.Start(t, nil, program, "plan", "status", l.name, "-n", l.name, "--wait", "--kubeconfig", l.home.KubeconfigFile)
	l.awaitPlan("ControlPlaneAvailable", "True")
	waiting.Await("1 desired, 1 current, 1 ready, 1 up to date")
	l.awaitMatch("the status", `(?s).*\na +$-a +- +2 +2 +0 +2\n.*\n$-a-\S+ +\w+ +.*BootstrapConfigReady.*gave up after 10ms`, func() string {
		output, _ := l.run(program, "plan", "status", l.expand("$/$"), "--wait", "--timeout", "10ms")
		return output
	})
	assert.Contains(t, status(7, "--wait", "--timeout", "10ms", "-o", "json"), `"ready": false`)

	l.apply("{apiVersion: v1, kind: Secret, metadata: {name: late}, stringData: {a: planted-marker}}")
	waiting.Await(l.expand("Plan $/$ is ready at v1.33.0."))
	l.hasNoSecret("the progress", waiting.String())
	assert.Regexp(t, l.expand(`$-a-\S+ +is ready`), waiting.String())
	assert.Regexp(t, `(?s)\nValid +True.*\nWorkersReady +True.*\ncontrol-plane .*\na .* 2 +2 +2 +2\nb `, status(0, "--wait"))
}

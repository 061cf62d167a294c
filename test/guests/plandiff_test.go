//go:build guests

package guests

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// checkEdits changes the plan four times. Only here do control-plane machines really roll.
func (p *production) checkEdits() {
	p.edit("timeouts and a health check", 0,
		"    certSANs:", "    healthCheck: {nodeStartupTimeoutSeconds: 900}\n    deletion: {nodeDrainTimeoutSeconds: 60}\n"+
			"    rollout: {before: {certificatesExpiryDays: 30}}\n    certSANs:")
	p.edit("the audit log's age", 1, "    audit:\n", "    audit:\n      maxAgeDays: 7\n")
	// The machine that has joined in place of the first has its settings too.
	p.checkLogin()
	// The group on vSphere has its own maxPods, and stays.
	p.edit("the plan's kubelet settings", 3, "maxPods: 50", "maxPods: 70")
	start, end := strings.Index(p.plan, "    certSANs:"), strings.Index(p.plan, "    machine:")
	p.edit("no API server settings", 1, p.plan[start:end], "")
	p.checkPodNetwork()
}

// edit replaces a text in the plan, and checks that the machines that `lathe plan diff` names are those that then go.
func (p *production) edit(what string, count int, old, replacement string) {
	require.Contains(p, p.plan, old)
	p.plan = strings.Replace(p.plan, old, replacement, 1)
	file := p.writeTemp("plan.yaml", []byte(p.plan))
	var diff struct {
		Machines []struct{ Name, Action string }
	}
	said := p.lathe("plan", "diff", "-f", file, "--kubeconfig", p.manager.kubeconfig, "-o", "json")
	require.NoError(p, json.Unmarshal([]byte(said), &diff))
	var named []string
	for _, machine := range diff.Machines {
		assert.Equal(p, "Replace", machine.Action, machine.Name)
		named = append(named, machine.Name)
	}
	assert.Len(p, named, count, what)

	before := p.machineNames()
	p.manager.kubectl("apply", "-f", file)
	p.lathe("plan", "status", p.name, "-n", "default", "--kubeconfig", p.manager.kubeconfig, "--wait", "--timeout", patience.String())
	p.awaitReady(len(before), newerVersion)
	after := p.machineNames()
	gone := slices.DeleteFunc(before, func(name string) bool { return slices.Contains(after, name) })
	assert.ElementsMatch(p, named, gone, what)
	p.report("the edit for %s replaced %v, and plan diff named %v", what, gone, named)
}

//go:build guests

package guests

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const managementKinds = "latheclusterplans,clusters,kubeadmcontrolplanes,machinedeployments,machines,machinehealthchecks," +
	"latheclusters,lathemachines,events"

// keepLogs copies out of the sandbox what tells why a scenario failed.
func (l *lab) keepLogs() {
	dir, err := l.SaveLogs(filepath.Join("e2e-logs", l.Name()))
	require.NoError(l, err)
	// Whatever cannot be had is noted in its place.
	save := func(name, text string, err error) {
		if err != nil {
			text += err.Error()
		}
		assert.NoError(l, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}

	for _, name := range l.Guests.Disks() {
		text, err := l.inGuest(name, "tail -n 500 /var/log/pods/*/*/*.log")
		save(name+".pods.log", text, err)
	}
	get := func(from *api, kinds string) (string, error) {
		return output(exec.Command(l.Kubectl(), "--kubeconfig", from.kubeconfig, "--request-timeout=10s", "get", kinds, "-A", "-o", "yaml"))
	}
	text, err := get(l.management, managementKinds)
	save("management.yaml", text, err)
	for _, c := range l.clusters {
		text, err := get(c.workload, "nodes,pods,events")
		save(c.name+".yaml", text, err)
	}
	l.Log("the logs are in", dir)
}

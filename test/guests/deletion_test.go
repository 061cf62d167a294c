//go:build guests

package guests

import (
	"net"
	"net/url"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// delete removes the object of a kind that the cluster was made from. Nothing may be left at any platform.
func (c *cluster) delete(kind string) {
	c.Helper()
	c.deleteAndWait(kind)
	c.checkNothingIsLeft()

	endpoint, err := url.Parse(c.workload.config.Host)
	require.NoError(c, err)
	_, err = net.DialTimeout("tcp", endpoint.Host, time.Second)
	assert.Error(c, err, "the endpoint still answers")
}

func (c *cluster) deleteAndWait(kind string) {
	c.Helper()
	c.manager.kubectl("delete", kind, c.name, "--wait=false")
	c.await("the cluster is deleted", func() string {
		return c.manager.kubectl("get", "latheclusterplans,clusters,latheclusters,machines,lathemachines", "-o", "name")
	})
}

func (l *lab) checkNothingIsLeft() {
	l.Helper()
	assert.Empty(l, l.VCenter.VMs(""))
	disks, err := l.VCenter.Disks()
	require.NoError(l, err)
	assert.Empty(l, disks)
	assert.Empty(l, l.OCI.Leftovers())
	// The KubeVirt site is the management cluster, whose garbage collector removes what a deleted object owned.
	wait.For(l, "nothing to be left at KubeVirt", func() string {
		left := l.management.kubectl("get", "virtualmachines,virtualmachineinstances,datavolumes,services,secrets", "-o", "name")
		return wait.Unless(left == "service/kubernetes\n", left)
	})
	wait.For(l, "every guest's disk to go", func() string {
		disks := l.Guests.Disks()
		return wait.Unless(len(disks) == 0, disks)
	})
}

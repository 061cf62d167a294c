//go:build guests

package guests

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// fromPlan applies the plan of a name in testdata, and waits until it is ready.
func (l *lab) fromPlan(name string, machines int, version string) *cluster {
	manifest, err := os.ReadFile("testdata/" + name + ".yaml")
	require.NoError(l, err)
	c := l.create(name, string(manifest))
	c.awaitReady(machines, version)
	c.awaitPlan()
	return c
}

func (c *cluster) awaitPlan() {
	c.Helper()
	c.await("the plan is Ready", func() string {
		var plan infrav1.LatheClusterPlan
		if err := c.manager.Get(c.Context(), client.ObjectKey{Namespace: "default", Name: c.name}, &plan); err != nil {
			return err.Error()
		}
		ready := meta.FindStatusCondition(plan.Status.Conditions, "Ready")
		return wait.Unless(ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == plan.Generation, ready)
	})
}

func TestThreeBackends(t *testing.T) {
	scenario(t, func(l *lab) {
		c := l.fromPlan("mixed", 4, newerVersion)
		var platforms []string
		for _, machine := range c.machines() {
			platform, _, _ := strings.Cut(machine.Spec.ProviderID, ":")
			platforms = append(platforms, platform)
		}
		assert.ElementsMatch(l, []string{"vsphere", "vsphere", "oci", "kubevirt"}, platforms)
		c.checkPodNetwork()
		c.delete("latheclusterplan")
	})
}

// This runs alone, since it reports a time.
func TestUpgrade(t *testing.T) {
	scenarioAlone(t, func(l *lab) {
		c := l.fromPlan("upgrade", 4, olderVersion)
		old := c.machineNames()
		stop := c.callAPI()
		c.manager.kubectl("patch", "latheclusterplan", c.name, "--type=merge", "--patch", "spec: {version: "+newerVersion+"}")
		c.awaitReady(4, newerVersion)
		c.awaitPlan()
		calls := stop()
		// This is four of kube-vip's leases, and so an outage and no slow handover.
		assert.Less(l, calls.longestGap, time.Minute)

		for _, name := range old {
			assert.NotContains(l, l.Guests.Disks(), name)
		}
		c.checkEtcd(3)
		c.checkPodNetwork()
		c.delete("latheclusterplan")
	})
}

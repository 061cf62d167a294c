//go:build guests

package guests

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// The versions of Kubernetes in the guest image.
const (
	olderVersion = "v1.33.4"
	newerVersion = "v1.34.3"
)

// cluster is a workload cluster in the namespace "default".
type cluster struct {
	*lab
	name string
	// manager is the management cluster that has its objects now.
	manager  *api
	workload *api
}

// create applies a cluster's manifest, and returns once it has a kubeconfig.
func (l *lab) create(name, manifest string) *cluster {
	_, err := l.management.tryKubectl(manifest, "apply", "-f", "-")
	require.NoError(l, err)
	c := &cluster{lab: l, name: name, manager: l.management}
	l.await("the cluster has an endpoint", func() string {
		kubeconfig, err := l.WorkloadKubeconfig(l.Context(), client.ObjectKey{Namespace: "default", Name: name})
		if err != nil {
			return err.Error()
		}
		c.workload = l.connect(kubeconfig)
		return ""
	})
	l.clusters = append(l.clusters, c)
	return c
}

// machines returns the cluster's Machines, oldest first.
func (c *cluster) machines() []clusterv1.Machine {
	var list clusterv1.MachineList
	wait.For(c, "the list of Machines", func() string {
		err := c.manager.List(c.Context(), &list, client.MatchingLabels{clusterv1.ClusterNameLabel: c.name})
		return wait.Unless(err == nil, err)
	})
	slices.SortFunc(list.Items, func(a, b clusterv1.Machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return list.Items
}

func (c *cluster) machineNames() []string {
	var names []string
	for _, machine := range c.machines() {
		names = append(names, machine.Name)
	}
	return names
}

func isControlPlane(machine clusterv1.Machine) bool {
	_, labelled := machine.Labels[clusterv1.MachineControlPlaneLabel]
	return labelled
}

func nodeReady(node corev1.Node) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status
		}
	}
	return ""
}

// awaitReady waits until the cluster has exactly count Machines and Nodes, all ready and at a version.
func (c *cluster) awaitReady(count int, version string) {
	c.Helper()
	c.await(fmt.Sprintf("%d Nodes are Ready at %s", count, version), func() string {
		return strings.Join(c.whatIsNotReady(count, version), "; ")
	})
	c.checkAddresses()
}

func (c *cluster) whatIsNotReady(count int, version string) []string {
	var nodes corev1.NodeList
	if err := c.workload.List(c.Context(), &nodes); err != nil {
		return []string{err.Error()}
	}
	var problems []string
	machines := c.machines()
	if len(machines) != count || len(nodes.Items) != count {
		problems = append(problems, fmt.Sprintf("%d Machines and %d Nodes", len(machines), len(nodes.Items)))
	}
	for _, machine := range machines {
		isReady := meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineReadyCondition)
		if !isReady || machine.DeletionTimestamp != nil {
			problems = append(problems, fmt.Sprint(machine.Name, ": ", meta.FindStatusCondition(machine.Status.Conditions, "Ready")))
		}
	}
	for _, node := range nodes.Items {
		if nodeReady(node) != corev1.ConditionTrue || node.Status.NodeInfo.KubeletVersion != version {
			problems = append(problems, fmt.Sprintf("Node %s at %s has Ready=%s", node.Name, node.Status.NodeInfo.KubeletVersion, nodeReady(node)))
		}
	}
	return problems
}

// checkAddresses compares what Lathe says of each machine with what its kubelet says. Neither may name the endpoint.
func (c *cluster) checkAddresses() {
	endpoint, err := url.Parse(c.workload.config.Host)
	require.NoError(c, err)
	for _, machine := range c.machines() {
		var infra infrav1.LatheMachine
		var node corev1.Node
		wait.For(c, "the objects of "+machine.Name, func() string {
			err := c.manager.Get(c.Context(), client.ObjectKey{Namespace: "default", Name: machine.Spec.InfrastructureRef.Name}, &infra)
			if err == nil {
				err = c.workload.Get(c.Context(), client.ObjectKey{Name: machine.Status.NodeRef.Name}, &node)
			}
			return wait.Unless(err == nil, err)
		})
		var fromLathe, fromKubelet []string
		for _, address := range infra.Status.Addresses {
			if address.Type == clusterv1.MachineInternalIP {
				fromLathe = append(fromLathe, address.Address)
			}
		}
		for _, address := range node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP {
				fromKubelet = append(fromKubelet, address.Address)
			}
		}
		assert.Len(c, fromLathe, 1, machine.Name)
		assert.Equal(c, fromKubelet, fromLathe, machine.Name)
		assert.NotContains(c, fromLathe, endpoint.Hostname(), machine.Name)
		assert.Equal(c, infra.Spec.ProviderID, node.Spec.ProviderID, machine.Name)
	}
}

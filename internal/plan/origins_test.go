package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestWhereAnObjectsFieldComesFrom(t *testing.T) {
	objects := renderGroups(t, "", "autoscale: {min: 1, max: 2}, failureDomains: [a], healthCheck: {}", "replicas: 1")
	for _, test := range []struct {
		kind       schema.GroupVersionKind
		path, want string
	}{
		{KubeadmControlPlane, "spec.replicas", "spec.controlPlane.replicas"},
		{KubeadmControlPlane, "spec.version", "spec.version"},
		{KubeadmControlPlane, "spec.machineTemplate.spec.deletion.nodeDeletionTimeoutSeconds", ""},
		{MachineTemplate, "spec.template.spec.vsphere.cpus", "spec.controlPlane.machine"},
		{ConfigTemplate, "spec.template.spec.files", "spec.workers[0].kubeadm"},
		{MachineDeployment, "metadata.annotations." + clusterv1.AutoscalerMaxSizeAnnotation, "spec.workers[0].autoscale.max"},
		{MachineDeployment, "spec.template.spec.failureDomain", "spec.workers[0].failureDomains"},
		{MachineHealthCheck, "spec.checks.nodeStartupTimeoutSeconds", "spec.workers[*].healthCheck.nodeStartupTimeoutSeconds"},
		{LatheCluster, "spec.vsphere.failureDomains", "spec.vsphere.failureDomains"},
		{HelmChartProxy, "spec.version", "spec.cni"},
		{HelmChartProxy, "metadata.labels." + Label, ""},
	} {
		assert.Equal(t, test.want, objects.FieldFor(objects.Find(test.kind), test.path), test.path)
	}
	assert.Equal(t, "spec.workers[0]", objects.SourceOf(objects.ControlPlane[len(objects.ControlPlane)-1]), "the group's own health check")
	assert.Equal(t, "spec.workers[1]", objects.SourceOf(objects.Workers[len(objects.Workers)-1]))
}

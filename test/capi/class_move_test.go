package capi

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

const (
	oldMachineTemplate   = "{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereMachineTemplate, name: $}"
	latheMachineTemplate = "{" + lathe + ", kind: LatheMachineTemplate, name: $}"
)

const templatesOfTheOldClass = `
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata: {name: $}
spec: {template: {spec: {kubeadmConfigSpec: {format: cloud-config}}}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: $}
spec: {template: {spec: {format: cloud-config}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereClusterTemplate
metadata: {name: $}
spec: {template: {spec: {controlPlaneEndpoint: {host: 192.0.2.60, port: 6443}}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereMachineTemplate
metadata: {name: $}
spec: {template: {spec: {template: ubuntu-2404}}}
`

const clusterOfTheOldClass = core + `
kind: Cluster
metadata: {name: $}
spec:
  topology:
    classRef: {name: old}
    version: v1.34.3
    controlPlane: {replicas: 1}
    workers: {machineDeployments: [{class: worker, name: old, replicas: 1}]}
`

func clusterClass(name, controlPlaneTemplate, workers string) string {
	return fmt.Sprintf(core+`
kind: ClusterClass
metadata: {name: %s}
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereClusterTemplate, name: $}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: $}
    machineInfrastructure: {templateRef: %s}
  workers: {machineDeployments: [%s]}
`, name, controlPlaneTemplate, workers)
}

func workerClass(name, machineTemplate string) string {
	const bootstrap = "{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: $}"
	return fmt.Sprintf("{class: %s, bootstrap: {templateRef: %s}, infrastructure: {templateRef: %s}}", name, bootstrap, machineTemplate)
}

// markClusterReady stands in for the old provider's cluster controller.
func (p oldProvider) markClusterReady() {
	kind := schema.GroupVersionKind{Group: infrav1.GroupVersion.Group, Version: p.version, Kind: p.prefix + "Cluster"}
	p.await("the "+kind.Kind, func() string { return wait.Unless(len(p.all(kind)) == 1, "none") })
	p.markProvisioned(&p.all(kind)[0])
}

// This follows "A cluster with a ClusterClass" in docs/moving-in.md.
func TestOnlyTheWorkersOfAClusterClassCanMoveIn(t *testing.T) {
	p := newLab(t).installProvider("VSphere", "v1beta1")
	oldWorkers := workerClass("worker", oldMachineTemplate)
	p.apply(templatesOfTheOldClass)
	p.apply("{" + lathe + ", kind: LatheMachineTemplate, metadata: {name: $}, spec: {template: {spec: {site: {name: vsphere}, " + vsphereVM + "}}}}")
	p.apply(clusterClass("old", oldMachineTemplate, oldWorkers))
	p.apply(clusterClass("lathe-control-plane", latheMachineTemplate, oldWorkers))
	p.apply(clusterClass("lathe-workers", oldMachineTemplate, workerClass("worker", latheMachineTemplate)))
	p.apply(clusterOfTheOldClass)
	p.markClusterReady()
	p.awaitWorker("VSphereMachine")

	for _, class := range []string{"lathe-control-plane", "lathe-workers"} {
		err := tryPatch[clusterv1.Cluster](p.lab, "$", "spec: {topology: {classRef: {name: "+class+"}}}", client.DryRunAll)
		assert.ErrorContains(t, err, "kind cannot be changed", class)
	}
	err := tryPatch[clusterv1.ClusterClass](p.lab, "old", "spec: {workers: {machineDeployments: ["+workerClass("worker", latheMachineTemplate)+"]}}")
	assert.ErrorContains(t, err, "kind cannot be changed")

	patch[clusterv1.ClusterClass](p.lab, "old", "spec: {workers: {machineDeployments: ["+oldWorkers+", "+workerClass("lathe-worker", latheMachineTemplate)+"]}}")
	const oldEntry, newEntry = "{class: worker, name: old, replicas: 1}", "{class: lathe-worker, name: lathe, replicas: 1}"
	p.await("the webhook to see the new worker class", func() string {
		err := tryPatch[clusterv1.Cluster](p.lab, "$", "spec: {topology: {workers: {machineDeployments: ["+oldEntry+", "+newEntry+"]}}}")
		return wait.Unless(err == nil, err)
	})
	p.await("Lathe's VM", func() string { return wait.Unless(len(p.vms()) == 1, p.vms()) })
	patch[clusterv1.Cluster](p.lab, "$", "spec: {topology: {workers: {machineDeployments: ["+newEntry+"]}}}")
	p.awaitWorker("LatheMachine")
}

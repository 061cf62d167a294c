# A ClusterClass for vSphere, and a cluster of it. It comes up in `make sandbox`.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: class}
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LatheClusterTemplate, name: class}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: class}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LatheMachineTemplate, name: class}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: class}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LatheMachineTemplate, name: class}
  variables:
    - {name: endpoint, required: true, schema: {openAPIV3Schema: {type: string}}}
    - {name: workerCPUs, required: true, schema: {openAPIV3Schema: {type: integer, default: 4}}}
  patches:
    - name: settings
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LatheClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: add, path: /spec/template/spec/controlPlaneEndpoint/host, valueFrom: {variable: endpoint}}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LatheMachineTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - {op: add, path: /spec/template/spec/vsphere/cpus, valueFrom: {variable: workerCPUs}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterTemplate
metadata: {name: class}
spec:
  template:
    spec:
      site: {name: vsphere}
      controlPlaneEndpoint: {port: 6443}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata: {name: class}
spec:
  template:
    spec:
      vsphere: {template: ubuntu-2404}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata: {name: class}
spec:
  template:
    spec:
      kubeadmConfigSpec: {format: cloud-config}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: class}
spec:
  template:
    spec: {format: cloud-config}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: class}
spec:
  topology:
    classRef: {name: class}
    version: v1.34.3
    controlPlane: {replicas: 1}
    workers:
      machineDeployments: [{class: worker, name: workers, replicas: 1}]
    variables: [{name: endpoint, value: 192.0.2.12}]

# A cluster on vSphere, behind your own virtual IP.
# It comes up in `make sandbox`, whose guests join without kubeadm. docs/install.md has a real cluster.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: vsphere}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LatheCluster, name: vsphere}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheCluster
metadata: {name: vsphere}
spec:
  site: {name: vsphere}
  controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}
---
apiVersion: v1
kind: Secret
metadata:
  name: vsphere-bootstrap
  labels: {clusterctl.cluster.x-k8s.io/move: ""}
stringData:
  value: |
    #cloud-config
    runcmd: [[echo, hello]]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: vsphere-control-plane
  labels: {cluster.x-k8s.io/control-plane: ""}
spec:
  clusterName: vsphere
  bootstrap: {dataSecretName: vsphere-bootstrap}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LatheMachine, name: vsphere-control-plane}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachine
metadata: {name: vsphere-control-plane}
spec:
  vsphere: {template: ubuntu-2404, cpus: 2, memoryMiB: 4096}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: vsphere-workers}
spec:
  clusterName: vsphere
  replicas: 2
  selector: {matchLabels: {cluster.x-k8s.io/deployment-name: vsphere-workers}}
  template:
    metadata: {labels: {cluster.x-k8s.io/deployment-name: vsphere-workers}}
    spec:
      clusterName: vsphere
      bootstrap: {dataSecretName: vsphere-bootstrap}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LatheMachineTemplate, name: vsphere-workers}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata: {name: vsphere-workers}
spec:
  template:
    spec:
      vsphere: {template: ubuntu-2404, cpus: 2, memoryMiB: 4096}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: vsphere}
spec:
  clusterName: vsphere
  selector:
    matchExpressions: [{key: cluster.x-k8s.io/deployment-name, operator: Exists}]

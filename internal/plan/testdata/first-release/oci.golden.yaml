# The output of `lathe plan render -f oci.plan.yaml` at commit 2454263. Never regenerate it with a later build.
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheCluster
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci
spec:
  site:
    name: oci
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci-control-plane-9bb2fd76
spec:
  template:
    spec:
      oci:
        image: ubuntu-2404
        shape: VM.Standard.E5.Flex
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci-control-plane
spec:
  kubeadmConfigSpec:
    format: cloud-config
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LatheMachineTemplate
        name: plan-oci-control-plane-9bb2fd76
  replicas: 3
  version: v1.34.3
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
      - 192.168.0.0/16
    services:
      cidrBlocks:
      - 10.96.0.0/12
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: plan-oci-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LatheCluster
    name: plan-oci
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci
spec:
  checks:
    nodeStartupTimeoutSeconds: 1800
    unhealthyNodeConditions:
    - status: Unknown
      timeoutSeconds: 600
      type: Ready
  clusterName: plan-oci
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 50%
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: plan-oci
---
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci-cni
spec:
  chartName: cilium
  clusterSelector:
    matchLabels:
      lathe.cluster.x-k8s.io/plan: plan-oci
  namespace: kube-system
  releaseName: cilium
  repoURL: https://helm.cilium.io
  valuesTemplate: '{"ipam":{"mode":"kubernetes"},"operator":{"replicas":1},"rollOutCiliumPods":true}'
  version: 1.18.2
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci-batch-2d956e37
spec:
  template:
    spec:
      format: cloud-config
      joinConfiguration:
        nodeRegistration:
          taints:
          - effect: NoSchedule
            key: batch
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci-batch-9bb2fd76
spec:
  template:
    spec:
      oci:
        image: ubuntu-2404
        shape: VM.Standard.E5.Flex
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  annotations:
    capacity.cluster-autoscaler.kubernetes.io/taints: batch=:NoSchedule
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "10"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "1"
  labels:
    cluster.x-k8s.io/cluster-name: plan-oci
    lathe.cluster.x-k8s.io/plan: plan-oci
  name: plan-oci-batch
spec:
  clusterName: plan-oci
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: plan-oci
      cluster.x-k8s.io/deployment-name: plan-oci-batch
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: plan-oci
        cluster.x-k8s.io/deployment-name: plan-oci-batch
        lathe.cluster.x-k8s.io/plan: plan-oci
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: plan-oci-batch-2d956e37
      clusterName: plan-oci
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LatheMachineTemplate
        name: plan-oci-batch-9bb2fd76
      version: v1.34.3

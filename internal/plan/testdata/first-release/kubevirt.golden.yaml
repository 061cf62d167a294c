# The output of `lathe plan render -f kubevirt.plan.yaml` at commit 2454263. Never regenerate it with a later build.
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheCluster
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt
spec:
  site:
    name: kubevirt
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt-control-plane-21c24e58
spec:
  template:
    spec:
      kubevirt:
        virtualMachineTemplate:
          spec:
            template:
              spec:
                domain:
                  cpu:
                    cores: 2
                  devices: {}
                  memory:
                    guest: 4Gi
                volumes:
                - containerDisk:
                    image: registry.example.com/nodes/ubuntu-2404:v1.34.3
                  name: root
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt-control-plane
spec:
  kubeadmConfigSpec:
    format: cloud-config
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LatheMachineTemplate
        name: plan-kubevirt-control-plane-21c24e58
  replicas: 3
  version: v1.34.3
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
      - 10.243.0.0/16
    services:
      cidrBlocks:
      - 10.95.0.0/16
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: plan-kubevirt-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LatheCluster
    name: plan-kubevirt
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt
spec:
  checks:
    nodeStartupTimeoutSeconds: 1800
    unhealthyNodeConditions:
    - status: Unknown
      timeoutSeconds: 600
      type: Ready
  clusterName: plan-kubevirt
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 50%
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: plan-kubevirt
---
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt-cni
spec:
  chartName: cilium
  clusterSelector:
    matchLabels:
      lathe.cluster.x-k8s.io/plan: plan-kubevirt
  namespace: kube-system
  releaseName: cilium
  repoURL: https://helm.cilium.io
  valuesTemplate: '{"ipam":{"mode":"kubernetes"},"operator":{"replicas":1},"rollOutCiliumPods":true,"tunnelPort":8223}'
  version: 1.18.2
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt-general-476167db
spec:
  template:
    spec:
      format: cloud-config
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt-general-21c24e58
spec:
  template:
    spec:
      kubevirt:
        virtualMachineTemplate:
          spec:
            template:
              spec:
                domain:
                  cpu:
                    cores: 2
                  devices: {}
                  memory:
                    guest: 4Gi
                volumes:
                - containerDisk:
                    image: registry.example.com/nodes/ubuntu-2404:v1.34.3
                  name: root
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-kubevirt
    lathe.cluster.x-k8s.io/plan: plan-kubevirt
  name: plan-kubevirt-general
spec:
  clusterName: plan-kubevirt
  replicas: 2
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: plan-kubevirt
      cluster.x-k8s.io/deployment-name: plan-kubevirt-general
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: plan-kubevirt
        cluster.x-k8s.io/deployment-name: plan-kubevirt-general
        lathe.cluster.x-k8s.io/plan: plan-kubevirt
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: plan-kubevirt-general-476167db
      clusterName: plan-kubevirt
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LatheMachineTemplate
        name: plan-kubevirt-general-21c24e58
      version: v1.34.3

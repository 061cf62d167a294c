# The output of `lathe plan render -f vsphere.plan.yaml` at commit 2454263. Never regenerate it with a later build.
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheCluster
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere
spec:
  controlPlaneEndpoint:
    host: 192.0.2.13
    port: 6443
  site:
    name: vsphere
  vsphere:
    failureDomains:
    - computeCluster: DC0_C0
      name: a
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere-control-plane-e2c957da
spec:
  template:
    spec:
      vsphere:
        cpus: 2
        memoryMiB: 4096
        template: ubuntu-2404
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere-control-plane
spec:
  kubeadmConfigSpec:
    files:
    - content: |
        apiVersion: v1
        kind: Pod
        metadata: {name: kube-vip, namespace: kube-system}
        spec:
          hostNetwork: true
          hostAliases: [{ip: 127.0.0.1, hostnames: [kubernetes]}]
          containers:
            - name: kube-vip
              image: "ghcr.io/kube-vip/kube-vip:v0.8.9"
              args: [manager]
              env:
                - {name: address, value: "192.0.2.13"}
                - {name: port, value: "6443"}
                - {name: vip_cidr, value: "32"}
                - {name: cp_enable, value: "true"}
                - {name: vip_arp, value: "true"}
                - {name: vip_leaderelection, value: "true"}
              securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
              volumeMounts: [{name: kubeconfig, mountPath: /etc/kubernetes/admin.conf}]
          volumes:
            - name: kubeconfig
              hostPath:
                path: /etc/kubernetes/admin.conf
                type: FileOrCreate
      path: /etc/kubernetes/manifests/kube-vip.yaml
    format: cloud-config
    initConfiguration:
      nodeRegistration:
        kubeletExtraArgs:
        - name: cloud-provider
          value: external
    joinConfiguration:
      nodeRegistration:
        kubeletExtraArgs:
        - name: cloud-provider
          value: external
    postKubeadmCommands:
    - 'sed -i ''s#path: /etc/kubernetes/super-admin.conf#path: /etc/kubernetes/admin.conf#''
      /etc/kubernetes/manifests/kube-vip.yaml'
    preKubeadmCommands:
    - 'if grep -qs InitConfiguration /run/kubeadm/kubeadm.yaml /etc/kubeadm.yml; then
      sed -i ''s#path: /etc/kubernetes/admin.conf#path: /etc/kubernetes/super-admin.conf#''
      /etc/kubernetes/manifests/kube-vip.yaml; fi'
    users:
    - name: lathe
      shell: /bin/bash
      sshAuthorizedKeys:
      - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl
        me@example.com
      sudo: ALL=(ALL) NOPASSWD:ALL
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LatheMachineTemplate
        name: plan-vsphere-control-plane-e2c957da
  replicas: 3
  version: v1.34.3
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere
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
    name: plan-vsphere-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LatheCluster
    name: plan-vsphere
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere
spec:
  checks:
    nodeStartupTimeoutSeconds: 1800
    unhealthyNodeConditions:
    - status: Unknown
      timeoutSeconds: 600
      type: Ready
  clusterName: plan-vsphere
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 50%
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: plan-vsphere
---
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere-cni
spec:
  chartName: cilium
  clusterSelector:
    matchLabels:
      lathe.cluster.x-k8s.io/plan: plan-vsphere
  namespace: kube-system
  releaseName: cilium
  repoURL: https://helm.cilium.io
  valuesTemplate: '{"ipam":{"mode":"kubernetes"},"operator":{"replicas":1},"rollOutCiliumPods":true}'
  version: 1.18.2
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere-cloud-controller
spec:
  clusterSelector:
    matchLabels:
      lathe.cluster.x-k8s.io/plan: plan-vsphere
  resources:
  - kind: ConfigMap
    name: cloud-controller
  strategy: Reconcile
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere-general-226170ea
spec:
  template:
    spec:
      format: cloud-config
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
          - name: cloud-provider
            value: external
          - name: node-labels
            value: tier=general
      users:
      - name: lathe
        shell: /bin/bash
        sshAuthorizedKeys:
        - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl
          me@example.com
        sudo: ALL=(ALL) NOPASSWD:ALL
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere-general-8fef9a08
spec:
  template:
    spec:
      vsphere:
        cpus: 4
        memoryMiB: 8192
        template: ubuntu-2404
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: plan-vsphere
    lathe.cluster.x-k8s.io/plan: plan-vsphere
  name: plan-vsphere-general
spec:
  clusterName: plan-vsphere
  replicas: 2
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: plan-vsphere
      cluster.x-k8s.io/deployment-name: plan-vsphere-general
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: plan-vsphere
        cluster.x-k8s.io/deployment-name: plan-vsphere-general
        lathe.cluster.x-k8s.io/plan: plan-vsphere
        node-role.kubernetes.io/worker: ""
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: plan-vsphere-general-226170ea
      clusterName: plan-vsphere
      failureDomain: a
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LatheMachineTemplate
        name: plan-vsphere-general-8fef9a08
      version: v1.34.3

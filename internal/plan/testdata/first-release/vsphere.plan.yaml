apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: plan-vsphere}
spec:
  site: {name: vsphere}
  version: v1.34.3
  images:
    v1.34.3: {ubuntu: ubuntu-2404}
  endpoint: {host: 192.0.2.13}
  vsphere:
    failureDomains: [{name: a, computeCluster: DC0_C0}]
  controlPlane:
    replicas: 3
    machine:
      vsphere: {template: $(ubuntu), cpus: 2, memoryMiB: 4096}
  workers:
    - name: general
      replicas: 2
      failureDomain: a
      labels: {node-role.kubernetes.io/worker: "", tier: general}
      machine:
        vsphere: {template: $(ubuntu), cpus: 4, memoryMiB: 8192}
  sshKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl me@example.com]
  cloudController: {manifests: [{kind: ConfigMap, name: cloud-controller}]}
  made: {ciliumVersion: 1.18.2, kubeVIPImage: "ghcr.io/kube-vip/kube-vip:v0.8.9"}

# A whole cluster on vSphere, with kube-vip and Cilium.
# It comes up in `make sandbox`. `lathe plan render -f` prints the objects that it makes.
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

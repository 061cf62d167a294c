# The cluster that `make cluster` builds.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: demo, namespace: default}
spec:
  site: {name: vsphere}
  version: v1.34.3
  images:
    v1.34.3: {node: ubuntu-2404}
  endpoint: {host: 192.0.2.10}
  # The guests cannot pull Cilium, the default. The sandbox has made this ConfigMap.
  cni:
    manifests: [{kind: ConfigMap, name: pod-network}]
    daemonSet: kube-system/pod-network
  controlPlane:
    replicas: 1
    machine:
      vsphere: {template: $(node), cpus: 2, memoryMiB: 4096}
  workers:
    - name: general
      replicas: 2
      machine:
        vsphere: {template: $(node), cpus: 2, memoryMiB: 4096}

apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: small}
spec:
  site: {name: vsphere}
  version: v1.34.3
  images:
    v1.34.3: {node: ubuntu-2404}
  endpoint: {host: 192.0.2.10}
  cni:
    manifests: [{kind: ConfigMap, name: pod-network}]
    daemonSet: kube-system/pod-network
  controlPlane:
    replicas: 1
    machine:
      vsphere: {template: $(node)}
  workers:
    - name: general
      replicas: 1
      machine:
        vsphere: {template: $(node)}

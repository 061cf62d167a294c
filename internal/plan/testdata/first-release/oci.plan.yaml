apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: plan-oci}
spec:
  site: {name: oci}
  version: v1.34.3
  images:
    v1.34.3: {ubuntu: ubuntu-2404}
  controlPlane:
    replicas: 3
    machine:
      oci: {image: $(ubuntu), shape: VM.Standard.E5.Flex}
  workers:
    - name: batch
      autoscale: {min: 1, max: 10}
      taints: [{key: batch, effect: NoSchedule}]
      machine:
        oci: {image: $(ubuntu), shape: VM.Standard.E5.Flex}
  made: {ciliumVersion: 1.18.2, kubeVIPImage: "ghcr.io/kube-vip/kube-vip:v0.8.9"}

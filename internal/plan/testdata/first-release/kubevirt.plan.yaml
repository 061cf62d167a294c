apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: plan-kubevirt}
spec:
  site: {name: kubevirt}
  version: v1.34.3
  images:
    v1.34.3: {ubuntu: "registry.example.com/nodes/ubuntu-2404:v1.34.3"}
  controlPlane:
    replicas: 3
    machine: &machine
      kubevirt:
        virtualMachineTemplate:
          spec:
            template:
              spec:
                domain: {cpu: {cores: 2}, memory: {guest: 4Gi}, devices: {}}
                volumes: [{name: root, containerDisk: {image: $(ubuntu)}}]
  workers:
    - {name: general, replicas: 2, machine: *machine}
  made: {ciliumVersion: 1.18.2, kubeVIPImage: "ghcr.io/kube-vip/kube-vip:v0.8.9"}

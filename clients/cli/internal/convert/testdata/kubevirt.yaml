apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata: {name: "${CLUSTER_NAME}", namespace: "${NAMESPACE}"}
spec:
  controlPlaneServiceTemplate: {metadata: {annotations: {a: b}}, spec: {type: NodePort}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata: {name: "${CLUSTER_NAME}-md-0", namespace: "${NAMESPACE}"}
spec:
  template:
    spec:
      virtualMachineTemplate:
        spec:
          running: true
          template:
            spec:
              domain: {cpu: {cores: ${CORES:=2}}, memory: {guest: 4Gi}, devices: {}}
              volumes: [{name: root, containerDisk: {image: "${NODE_VM_IMAGE_TEMPLATE}"}}]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: "${CLUSTER_NAME}-md-0", namespace: "${NAMESPACE}"}
spec:
  clusterName: "${CLUSTER_NAME}"
  template:
    spec:
      clusterName: "${CLUSTER_NAME}"
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: "${CLUSTER_NAME}-md-0"}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KubevirtMachineTemplate, name: "${CLUSTER_NAME}-md-0"}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: "${CLUSTER_NAME}-md-0", namespace: "${NAMESPACE}"}
spec: {template: {spec: {}}}

apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${LATHE_POD_CIDR:=10.243.0.0/16}"]
    services:
      cidrBlocks: ["${LATHE_SERVICE_CIDR:=10.95.0.0/16}"]
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LatheCluster, name: "${CLUSTER_NAME}"}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: "${CLUSTER_NAME}-control-plane"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheCluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  site: {name: "${LATHE_SITE}"}
  kubevirt:
    service: {type: "${LATHE_SERVICE_TYPE:=ClusterIP}"}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: ${KUBERNETES_VERSION}
  machineTemplate:
    metadata:
      # On the pod network a restart changes a machine's address, which etcd does not follow.
      annotations: {lathe.cluster.x-k8s.io/replace-on-host-drain: "true"}
    spec:
      # Cluster API's default of 10 s leaves a Node behind if the endpoint is moving when its machine is deleted.
      deletion: {nodeDeletionTimeoutSeconds: 1800}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LatheMachineTemplate, name: "${CLUSTER_NAME}-control-plane"}
  kubeadmConfigSpec:
    format: cloud-config
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  template:
    spec:
      kubevirt:
        dataSource: NoCloud
        # cloud-init would match the card by its MAC address, which a restart changes. Its name depends on the image.
        networkData: "{version: 2, ethernets: {enp1s0: {dhcp4: true}, eth0: {dhcp4: true}}}"
        virtualMachineTemplate:
          spec:
            dataVolumeTemplates:
              - metadata: {name: root}
                spec:
                  source: {registry: {url: "docker://${LATHE_IMAGE}"}}
                  storage: {resources: {requests: {storage: "${LATHE_DISK_GIB:=40}Gi"}}}
            template:
              spec:
                evictionStrategy: External
                # Without a probe, the endpoint's Service sends connections to a machine whose API server has yet to start.
                readinessProbe: {httpGet: {scheme: HTTPS, port: 6443, path: /readyz}, periodSeconds: 5, timeoutSeconds: 5}
                domain:
                  cpu:
                    cores: ${LATHE_CPUS:=2}
                  memory:
                    guest: ${LATHE_MEMORY_MIB:=4096}Mi
                  devices:
                    disks: [{name: root, disk: {bus: virtio}}]
                    interfaces: [{name: default, bridge: {}}]
                networks: [{name: default, pod: {}}]
                volumes: [{name: root, dataVolume: {name: root}}]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  clusterName: "${CLUSTER_NAME}"
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: "${CLUSTER_NAME}-workers"}
  template:
    metadata:
      labels: {cluster.x-k8s.io/deployment-name: "${CLUSTER_NAME}-workers"}
    spec:
      clusterName: "${CLUSTER_NAME}"
      version: ${KUBERNETES_VERSION}
      deletion: {nodeDeletionTimeoutSeconds: 1800}
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: "${CLUSTER_NAME}-workers"}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LatheMachineTemplate, name: "${CLUSTER_NAME}-workers"}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec: {format: cloud-config}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec:
      kubevirt:
        dataSource: NoCloud
        networkData: "{version: 2, ethernets: {enp1s0: {dhcp4: true}, eth0: {dhcp4: true}}}"
        virtualMachineTemplate:
          spec:
            dataVolumeTemplates:
              - metadata: {name: root}
                spec:
                  source: {registry: {url: "docker://${LATHE_IMAGE}"}}
                  storage: {resources: {requests: {storage: "${LATHE_DISK_GIB:=40}Gi"}}}
            template:
              spec:
                evictionStrategy: External
                domain:
                  cpu:
                    cores: ${LATHE_CPUS:=2}
                  memory:
                    guest: ${LATHE_MEMORY_MIB:=4096}Mi
                  devices:
                    disks: [{name: root, disk: {bus: virtio}}]
                    interfaces: [{name: default, bridge: {}}]
                networks: [{name: default, pod: {}}]
                volumes: [{name: root, dataVolume: {name: root}}]
---
# The workers' limit is a number, because Cluster API rounds a percentage down and would never replace a lone worker.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels: {cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"}
    matchExpressions: [{key: cluster.x-k8s.io/control-plane, operator: DoesNotExist}]
  checks:
    nodeStartupTimeoutSeconds: 1800
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: ${LATHE_MAX_UNHEALTHY_WORKERS:=1}
---
# The control plane needs no limit, because the KubeadmControlPlane protects etcd's quorum itself.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels: {cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"}
    matchExpressions: [{key: cluster.x-k8s.io/control-plane, operator: Exists}]
  checks:
    nodeStartupTimeoutSeconds: 1800
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}

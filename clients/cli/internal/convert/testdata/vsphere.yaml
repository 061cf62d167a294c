# A template for clusterctl, with every kind that the vSphere provider has.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: "${CLUSTER_NAME}"}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereCluster, name: "${CLUSTER_NAME}"}  # stays
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereCluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneEndpoint:
    host: ${CONTROL_PLANE_ENDPOINT_IP}
    port: ${CONTROL_PLANE_ENDPOINT_PORT:=6443}
  identityRef: {kind: Secret, name: "${CLUSTER_NAME}"}
  server: ${VSPHERE_SERVER}
  thumbprint: ${VSPHERE_TLS_THUMBPRINT}
  failureDomainSelector: {}
---
apiVersion: v1
kind: Secret
metadata: {name: "${CLUSTER_NAME}"}
stringData: {username: "${VSPHERE_USERNAME}", password: "${VSPHERE_PASSWORD}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereDeploymentZone
metadata: {name: east}
spec:
  server: ${VSPHERE_SERVER}
  failureDomain: east-rack
  controlPlane: true
  placementConstraint: {resourcePool: DC0_C0/Resources}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereFailureDomain
metadata: {name: east-rack}
spec:
  region: {name: r, type: Datacenter, tagCategory: k8s-region}
  zone: {name: east, type: ComputeCluster, tagCategory: k8s-zone}
  topology: {datacenter: "${VSPHERE_DATACENTER}", computeCluster: DC0_C0, datastore: LocalDS_0, networks: [VM Network]}
---
# The workers.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-md-0
spec:
  template:
    spec:
      server: ${VSPHERE_SERVER}
      datacenter: ${VSPHERE_DATACENTER}
      template: ${VSPHERE_TEMPLATE}
      # Enough for the largest pod.
      numCPUs: ${CPUS:=4}
      diskGiB: 25 # for images
      powerOffMode: trySoft
      guestSoftPowerOffTimeout: 1m30s
      resources: {requests: {cpu: 1500M, memory: 1Gi}, shares: {cpu: 2000}}
      dataDisks: [{name: etcd, sizeGiB: 5, provisioningMode: Thick}]
      network:
        devices:
          - {networkName: "${VSPHERE_NETWORK}", dhcp4: true, dhcp4Overrides: {useRoutes: "true", useDNS: false}}
          - networkName: DC0_DVPG0
            ipAddrs: [192.0.2.10/24]
            gateway4: 192.0.2.1
            gateway6: fe80::1

# A ClusterClass for cluster-api-provider-vsphere that patches its site in, and a cluster of it.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: '${CLUSTER_NAME}'}
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereClusterTemplate, name: '${CLUSTER_NAME}'}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: '${CLUSTER_NAME}'}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereMachineTemplate, name: '${CLUSTER_NAME}'}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: '${CLUSTER_NAME}'}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereMachineTemplate, name: '${CLUSTER_NAME}'}
  variables:
    - {name: endpoint, required: true, schema: {openAPIV3Schema: {type: string}}}
    - {name: login, required: true, schema: {openAPIV3Schema: {type: string}}}
    - {name: server, required: true, schema: {openAPIV3Schema: {type: string}}}
    - {name: thumbprint, required: true, schema: {openAPIV3Schema: {type: string}}}
    - {name: workerCPUs, required: true, schema: {openAPIV3Schema: {type: integer, default: 4}}}
    - {name: networks, required: true, schema: {openAPIV3Schema: {type: array, items: {type: string}, default: ['${VSPHERE_NETWORK}', DC0_DVPG0]}}}
  patches:
    - name: settings
      definitions:
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - {op: add, path: /spec/template/spec/files, value: []}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: VSphereClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: add, path: /spec, value: {template: {spec: {}}}}
            - {op: add, path: /spec/template/spec/controlPlaneEndpoint, valueFrom: {template: "host: '{{ .endpoint }}'\nport: 6443\n"}}
            - {op: add, path: /spec/template/spec/identityRef, valueFrom: {template: "kind: Secret\nname: '{{ .login }}'\n"}}
            - {op: add, path: /spec/template/spec/server, valueFrom: {variable: server}}
            - {op: add, path: /spec/template/spec/thumbprint, valueFrom: {variable: thumbprint}}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: VSphereMachineTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - {op: add, path: /spec/template/spec/numCPUs, valueFrom: {variable: workerCPUs}}
            - {op: add, path: /spec/template/spec/naming, value: {template: '{{ .machine.name }}-vm'}}
            - {op: add, path: /spec/template/spec/cloneMode, value: fullClone}
            - {op: remove, path: /spec/template/spec/memoryMiB}
            - op: replace
              path: /spec/template/spec/template
              valueFrom:
                template: |-
                  {{- if eq .builtin.machineDeployment.version "v1.34.3" -}}
                  ${VSPHERE_TEMPLATE}
                  {{- else -}}
                  missing
                  {{- end -}}
            - op: replace
              path: /spec/template/spec/network/devices
              valueFrom:
                template: |
                  {{- range .networks }}
                  - networkName: {{ . | quote }}
                    dhcp4: true
                  {{- end }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereClusterTemplate
metadata: {name: '${CLUSTER_NAME}'}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereMachineTemplate
metadata: {name: '${CLUSTER_NAME}'}
spec:
  template:
    spec:
      template: ${VSPHERE_TEMPLATE}
      server: ${VSPHERE_SERVER}
      thumbprint: ${VSPHERE_TLS_THUMBPRINT}
      datacenter: ${VSPHERE_DATACENTER}
      memoryMiB: 4096
      network: {devices: [{networkName: '${VSPHERE_NETWORK}', dhcp4: true}]}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata: {name: '${CLUSTER_NAME}'}
spec:
  template:
    spec:
      kubeadmConfigSpec: {format: cloud-config}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: '${CLUSTER_NAME}'}
spec:
  template:
    spec: {format: cloud-config}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: '${CLUSTER_NAME}'}
spec:
  topology:
    classRef: {name: '${CLUSTER_NAME}'}
    version: v1.34.3
    controlPlane: {replicas: 1}
    workers:
      machineDeployments: [{class: worker, name: workers, replicas: 1}]
    variables:
      - {name: endpoint, value: '${CONTROL_PLANE_ENDPOINT_IP}'}
      - {name: login, value: '${CLUSTER_NAME}'}
      - {name: server, value: '${VSPHERE_SERVER}'}
      - {name: thumbprint, value: '${VSPHERE_TLS_THUMBPRINT}'}
---
apiVersion: v1
kind: Secret
metadata: {name: '${CLUSTER_NAME}'}
stringData: {username: '${VSPHERE_USERNAME}', password: '${VSPHERE_PASSWORD}'}

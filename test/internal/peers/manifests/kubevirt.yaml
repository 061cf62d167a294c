{{- /* The control plane boots from a container disk, and the worker nodes from data volumes. */ -}}
{{define "infrastructure" -}}
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata: {name: {{.Name}}}
spec:
  controlPlaneServiceTemplate: {spec: {type: ClusterIP}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata: {name: {{.Name}}-control-plane}
spec:
  template:
    spec:
      virtualMachineBootstrapCheck: {checkStrategy: none}
      virtualMachineTemplate:
        metadata: {namespace: {{.Namespace}}}
        spec:
          runStrategy: Always
          template:
            spec:
              evictionStrategy: External
              domain: {cpu: {cores: 2}, memory: {guest: 4Gi}, devices: {disks: [{name: root, disk: {bus: virtio}}]}}
              volumes: [{name: root, containerDisk: {image: "{{.Image}}"}}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata: {name: {{.Name}}-workers}
spec:
  template:
    spec:
      virtualMachineBootstrapCheck: {checkStrategy: none}
      virtualMachineTemplate:
        metadata: {namespace: {{.Namespace}}}
        spec:
          runStrategy: Always
          dataVolumeTemplates:
            - metadata: {name: root}
              spec:
                source: {registry: {url: "docker://{{.Image}}"}}
                storage: {resources: {requests: {storage: 20Gi}}}
          template:
            spec:
              evictionStrategy: External
              domain: {cpu: {cores: 2}, memory: {guest: 4Gi}, devices: {disks: [{name: root, disk: {bus: virtio}}]}}
              volumes: [{name: root, dataVolume: {name: root}}]
{{- end}}

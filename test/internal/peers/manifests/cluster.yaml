{{- /* Cluster API's own objects. Each provider's file defines "infrastructure", and may define "kubeadm". */ -}}
{{- template "infrastructure" .}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: {{.Name}}}
spec:
  clusterNetwork:
    pods: {cidrBlocks: [192.168.0.0/16]}
    services: {cidrBlocks: [10.96.0.0/12]}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: {{.Prefix}}Cluster, name: {{.Name}}}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: {{.Name}}-control-plane}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: {{.Name}}-control-plane}
spec:
  replicas: {{.ControlPlanes}}
  version: {{.Version}}
  machineTemplate:
    spec:
      deletion: {nodeDeletionTimeoutSeconds: 1800}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: {{.Prefix}}MachineTemplate, name: {{.Name}}-control-plane}
  kubeadmConfigSpec:
    format: cloud-config
{{- block "kubeadm" .}}{{end}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: {{.Name}}-workers}
spec:
  template:
    spec: {format: cloud-config}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: {{.Name}}-workers}
spec:
  clusterName: {{.Name}}
  replicas: {{.Workers}}
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: {{.Name}}-workers}
  template:
    metadata:
      labels: {cluster.x-k8s.io/deployment-name: {{.Name}}-workers}
    spec:
      clusterName: {{.Name}}
      version: {{.Version}}
      deletion: {nodeDeletionTimeoutSeconds: 1800}
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: {{.Name}}-workers}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: {{.Prefix}}MachineTemplate, name: {{.Name}}-workers}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: {{.Name}}}
spec:
  clusterName: {{.Name}}
  selector:
    matchLabels: {cluster.x-k8s.io/cluster-name: {{.Name}}}
  checks:
    nodeStartupTimeoutSeconds: 1800
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}

{{define "infrastructure" -}}
apiVersion: v1
kind: Secret
metadata: {name: {{.Name}}}
stringData: {username: "{{.Username}}", password: "{{.Password}}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereCluster
metadata: {name: {{.Name}}}
spec:
  server: "{{.Server}}"
  thumbprint: "{{.Thumbprint}}"
  identityRef: {kind: Secret, name: {{.Name}}}
  controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}
  failureDomainSelector: {matchLabels: {zones-of: {{.Name}}}}
{{- range .Zones}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereDeploymentZone
metadata: {name: {{.}}, labels: {zones-of: {{$.Name}}}}
spec:
  server: "{{$.Server}}"
  failureDomain: {{.}}
  controlPlane: true
  placementConstraint: {resourcePool: /DC0/host/DC0_C0/Resources, folder: /DC0/vm/{{.}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereFailureDomain
metadata: {name: {{.}}}
spec:
  region: {name: lab, type: Datacenter, tagCategory: k8s-region}
  zone: {name: {{.}}, type: ComputeCluster, tagCategory: k8s-zone}
  topology: {datacenter: DC0, computeCluster: DC0_C0, datastore: LocalDS_0}
{{- end}}
---
metadata: {name: {{.Name}}-control-plane}
{{template "machine" .}}
---
metadata: {name: {{.Name}}-workers}
{{template "machine" .}}
{{- end}}

{{define "machine" -}}
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereMachineTemplate
spec:
  template:
    spec:
      server: "{{.Server}}"
      thumbprint: "{{.Thumbprint}}"
      datacenter: DC0
      datastore: LocalDS_0
      folder: /DC0/vm
      resourcePool: /DC0/host/DC0_C0/Resources
      template: {{.Image}}
      cloneMode: linkedClone
      numCPUs: 2
      memoryMiB: 4096
      os: Linux
      powerOffMode: trySoft
      network:
        devices:
          - networkName: VM Network
{{- if .AddressPool}}
            addressesFromPools: [{apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: lan}]
{{- else}}
            dhcp4: true
{{- end}}
{{- end}}

{{define "kubeadm"}}
    files:
      - path: /etc/kubernetes/manifests/kube-vip.yaml
        content: |
          apiVersion: v1
          kind: Pod
          metadata: {name: kube-vip, namespace: kube-system}
          spec:
            hostNetwork: true
            hostAliases: [{ip: 127.0.0.1, hostnames: [kubernetes]}]
            containers:
              - name: kube-vip
                image: ghcr.io/kube-vip/kube-vip:v0.8.9
                args: [manager]
                env:
                  - {name: address, value: "192.0.2.10"}
                  - {name: port, value: "6443"}
                  - {name: cp_enable, value: "true"}
                  - {name: vip_arp, value: "true"}
                  - {name: vip_leaderelection, value: "true"}
                  - {name: vip_leaseduration, value: "15"}
                  - {name: vip_renewdeadline, value: "10"}
                  - {name: vip_retryperiod, value: "2"}
                securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
                volumeMounts: [{name: kubeconfig, mountPath: /etc/kubernetes/admin.conf}]
            volumes:
              - name: kubeconfig
                hostPath:
                  path: /etc/kubernetes/admin.conf
                  type: FileOrCreate
    # Since Kubernetes 1.29, admin.conf has no rights until kubeadm init has reached the endpoint that kube-vip serves.
    preKubeadmCommands:
      - "if [ -f /run/kubeadm/kubeadm.yaml ]; then sed -i 's#path: /etc/kubernetes/admin.conf#path: /etc/kubernetes/super-admin.conf#' /etc/kubernetes/manifests/kube-vip.yaml; fi"
    postKubeadmCommands:
      - "sed -i 's#path: /etc/kubernetes/super-admin.conf#path: /etc/kubernetes/admin.conf#' /etc/kubernetes/manifests/kube-vip.yaml"
{{- end}}

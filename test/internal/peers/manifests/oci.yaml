{{define "infrastructure" -}}
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OCICluster
metadata: {name: {{.Name}}}
spec:
  compartmentId: {{.Compartment}}
{{- if .ClassicBalancer}}
  networkSpec: {apiServerLoadBalancer: {loadBalancerType: lb}}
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
kind: OCIMachineTemplate
spec:
  template:
    spec:
      compartmentId: {{.Compartment}}
      imageId: {{.Image}}
      shape: VM.Standard.E5.Flex
      shapeConfig: {ocpus: "2"}
      metadata: {ssh_authorized_keys: ssh-ed25519 AAAA admin@example.com}
      isPvEncryptionInTransitEnabled: true
      instanceOptions: {areLegacyImdsEndpointsDisabled: true}
{{- end}}

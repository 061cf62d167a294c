# Bind this to the cluster autoscaler's account. It reads a template's capacity to scale a group up from zero.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lathe-system-autoscaler}
rules:
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [lathemachinetemplates], verbs: [get, list, watch]}

apiVersion: v1
kind: Namespace
metadata:
  name: lathe-system
  labels: {pod-security.kubernetes.io/enforce: restricted}

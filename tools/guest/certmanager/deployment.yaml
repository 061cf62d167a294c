apiVersion: v1
kind: ServiceAccount
metadata: {name: cert-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cert-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: cert-manager, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cert-manager, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: cert-manager}
  template:
    metadata:
      labels: {app: cert-manager}
    spec:
      serviceAccountName: cert-manager
      containers: [{name: cert-manager, image: "lathe.test/cert-manager:1"}]

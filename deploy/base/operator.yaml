apiVersion: apps/v1
kind: Deployment
metadata:
  name: lathe-operator
  namespace: lathe-system
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: operator}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      serviceAccountName: lathe-operator
      # A cluster that manages itself needs Lathe to replace its last worker node.
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: operator
          image: ghcr.io/cluster-api-lathe/lathe-controller:latest
          args:
            - operator
            - --namespace=$(POD_NAMESPACE)
            - --leader-elect
            - --leader-elect-namespace=$(POD_NAMESPACE)
            - --metrics-listen=:8080
            - --health-listen=:8081
            - --log-format=json
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports: [{name: metrics, containerPort: 8080}, {name: health, containerPort: 8081}]
          livenessProbe: {httpGet: {path: /healthz, port: health}, periodSeconds: 20, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 10m, memory: 48Mi}, limits: {memory: 256Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}

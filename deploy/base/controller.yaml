apiVersion: apps/v1
kind: Deployment
metadata:
  name: lathe-controller
  namespace: lathe-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: controller}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      serviceAccountName: lathe-controller
      # A cluster that manages itself needs Lathe to replace its last worker node.
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: controller}}
      containers:
        - name: manager
          image: ghcr.io/cluster-api-lathe/lathe-controller:latest
          args:
            - --workers=lathe-workers.$(POD_NAMESPACE).svc:7443
            - --tls-dir=/etc/lathe/tls
            - --webhook-listen=:9443
            - --webhook-cert-dir=/etc/lathe/webhooks
            - --inventory-ca-file=/etc/lathe/forklift/ca.crt
            - --leader-elect
            - --leader-elect-namespace=$(POD_NAMESPACE)
            - --metrics-listen=:8080
            - --health-listen=:8081
            - --log-format=json
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports: [{name: webhooks, containerPort: 9443}, {name: metrics, containerPort: 8080}, {name: health, containerPort: 8081}]
          livenessProbe: {httpGet: {path: /healthz, port: health}, periodSeconds: 20, timeoutSeconds: 5}
          # The webhooks need no cache, so a cache that cannot sync must not take the pod out of their Service.
          readinessProbe: {httpGet: {path: "/readyz?exclude=caches", port: health}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tls, mountPath: /etc/lathe/tls, readOnly: true}
            - {name: webhooks, mountPath: /etc/lathe/webhooks, readOnly: true}
            - {name: forklift, mountPath: /etc/lathe/forklift, readOnly: true}
      volumes:
        - name: tls
          projected:
            sources: [{secret: {name: lathe-controller-tls}}, {configMap: {name: lathe-trust}}]
        - name: webhooks
          projected:
            sources: [{secret: {name: lathe-webhooks-tls}}, {configMap: {name: lathe-trust}}]
        # This Secret is yours, and is needed only for imports.
        - name: forklift
          secret: {secretName: lathe-forklift-ca, optional: true}

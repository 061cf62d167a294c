apiVersion: apps/v1
kind: Deployment
metadata:
  name: lathe-workers
  namespace: lathe-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: worker, lathe.cluster.x-k8s.io/pool: default}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: worker, lathe.cluster.x-k8s.io/pool: default}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      serviceAccountName: lathe-workers
      # A cluster that manages itself needs Lathe to replace its last worker node.
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: worker}}
      containers:
        - name: worker
          image: ghcr.io/cluster-api-lathe/lathe-server:latest
          args:
            - --listen=:7443
            - --metrics-listen=:8080
            - --config=/etc/lathe/sites/lathe.yaml
            - --config-optional
            - --tls-dir=/etc/lathe/tls
            - --adopters=admin:*
            - --writers=lathe-controller
            - --readers=reader:*
            - --log-format=json
          # Under a flood this has garbage collected before the limit below is reached.
          env: [{name: GOMEMLIMIT, value: 800MiB}]
          ports: [{name: grpc, containerPort: 7443}, {name: metrics, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 200m, memory: 128Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: sites, mountPath: /etc/lathe/sites, readOnly: true}
            - {name: tls, mountPath: /etc/lathe/tls, readOnly: true}
      volumes:
        # This Secret is yours. No release has it, so no upgrade touches it.
        - name: sites
          secret: {secretName: lathe-sites, optional: true}
        - name: tls
          projected:
            sources: [{secret: {name: lathe-workers-tls}}, {configMap: {name: lathe-trust}}]

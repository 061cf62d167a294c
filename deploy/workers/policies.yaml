apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: lathe-workers, namespace: lathe-system}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: lathe-workers}
  # A site's limits hold for each worker, so its platform may see this many times as much.
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: lathe-workers, namespace: lathe-system}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: worker, lathe.cluster.x-k8s.io/pool: default}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: lathe-workers, namespace: lathe-system}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: worker, lathe.cluster.x-k8s.io/pool: default}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
      from:
        # An expression, since kustomize would add a pool's label to matchLabels.
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [controller]}]
        - namespaceSelector:
            matchLabels: {lathe.cluster.x-k8s.io/client: "true"}
    - ports: [{port: metrics}]

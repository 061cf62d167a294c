# It is headless, so that clients see each worker and call them in turn.
apiVersion: v1
kind: Service
metadata: {name: lathe-workers, namespace: lathe-system}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: worker, lathe.cluster.x-k8s.io/pool: default}
  ports: [{name: grpc, port: 7443, targetPort: grpc, protocol: TCP}]
  type: ClusterIP
  sessionAffinity: None
  internalTrafficPolicy: Cluster
---
apiVersion: v1
kind: Service
metadata: {name: lathe-webhooks, namespace: lathe-system}
spec:
  selector: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: controller}
  ports: [{name: webhooks, port: 9443, targetPort: webhooks, protocol: TCP}]
  type: ClusterIP
  sessionAffinity: None
  internalTrafficPolicy: Cluster

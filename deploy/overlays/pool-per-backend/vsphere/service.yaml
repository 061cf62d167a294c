apiVersion: v1
kind: Service
metadata: {name: lathe-workers, namespace: lathe-system}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: lathe, app.kubernetes.io/component: worker, lathe.cluster.x-k8s.io/pool: vsphere}
  ports: [{name: grpc, port: 7443, targetPort: grpc, protocol: TCP}]

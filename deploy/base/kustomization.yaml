resources: [../managed, ../crds, ../workers, autoscaler.yaml, controller.yaml, operator.yaml]
labels:
  - pairs: {cluster.x-k8s.io/provider: infrastructure-lathe}

resources: [../managed, ../crds, ../workers, controller.yaml, operator.yaml]
labels:
  - pairs: {cluster.x-k8s.io/provider: infrastructure-lathe}

# The operator keeps these objects as they are here, so they spell out every default. Raise the revision in any release
# that changes them: an operator leaves objects of a higher one alone.
# clusterctl deletes a cluster role or binding only if its name starts with the namespace and a hyphen.
resources: [namespace.yaml, accounts.yaml, operator.yaml, services.yaml, webhooks.yaml]
labels:
  - pairs: {cluster.x-k8s.io/provider: infrastructure-lathe}
commonAnnotations:
  lathe.cluster.x-k8s.io/revision: "3"

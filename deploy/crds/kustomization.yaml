resources:
  - infrastructure.cluster.x-k8s.io_latheclusters.yaml
  - infrastructure.cluster.x-k8s.io_latheclustertemplates.yaml
  - infrastructure.cluster.x-k8s.io_lathemachines.yaml
  - infrastructure.cluster.x-k8s.io_lathemachinetemplates.yaml
  - infrastructure.cluster.x-k8s.io_latheclusterplans.yaml
  - infrastructure.cluster.x-k8s.io_latheremediations.yaml
  - infrastructure.cluster.x-k8s.io_latheremediationtemplates.yaml
  - infrastructure.cluster.x-k8s.io_latheimports.yaml
  - infrastructure.cluster.x-k8s.io_latheimportsources.yaml

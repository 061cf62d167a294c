# A pool of workers for each backend, with a Secret of its own: lathe-sites-vsphere, lathe-sites-oci, and lathe-sites
# for KubeVirt.
resources: [../../base, vsphere, oci]
patches:
  - target: {kind: Deployment, labelSelector: cluster.x-k8s.io/provider, name: lathe-workers}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --backends=kubevirt}
  - target: {kind: Deployment, name: lathe-controller}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--backend-workers=vsphere=lathe-workers-vsphere.$(POD_NAMESPACE).svc:7443"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--backend-workers=oci=lathe-workers-oci.$(POD_NAMESPACE).svc:7443"}
  - target: {kind: Deployment, name: lathe-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--worker-services=lathe-workers,lathe-workers-vsphere,lathe-workers-oci"}

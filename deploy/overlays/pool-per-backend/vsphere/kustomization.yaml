resources: [../../../workers, service.yaml]
nameSuffix: -vsphere
labels:
  - pairs: {lathe.cluster.x-k8s.io/pool: vsphere}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --backends=vsphere}
      - {op: replace, path: /spec/template/spec/volumes/0/secret/secretName, value: lathe-sites-vsphere}

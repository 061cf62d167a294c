resources: [../../../workers, service.yaml]
nameSuffix: -oci
labels:
  - pairs: {lathe.cluster.x-k8s.io/pool: oci}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --backends=oci}
      - {op: replace, path: /spec/template/spec/volumes/0/secret/secretName, value: lathe-sites-oci}

# cert-manager issues the certificates, and the operator only repairs. Each Secret then has its own ca.crt.
resources: [../../base, certificates.yaml]
patches:
  - target: {kind: Deployment, name: lathe-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --certificates=cert-manager}
  - target: {kind: Deployment, name: lathe-workers}
    patch: |
      - {op: remove, path: /spec/template/spec/volumes/1/projected/sources/1}
  - target: {kind: Deployment, name: lathe-controller}
    patch: |
      - {op: remove, path: /spec/template/spec/volumes/0/projected/sources/1}
      - {op: remove, path: /spec/template/spec/volumes/1/projected/sources/1}
  - target: {group: admissionregistration.k8s.io}
    patch: |
      - {op: add, path: /metadata/annotations/cert-manager.io~1inject-ca-from, value: lathe-system/lathe-webhooks}

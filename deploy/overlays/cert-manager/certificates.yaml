apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: lathe-self-signed, namespace: lathe-system}
spec:
  selfSigned: {}
---
# cert-manager stages no rotation, so this CA lives long and keeps its key when it is renewed.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: lathe-ca, namespace: lathe-system}
spec:
  secretName: lathe-ca
  commonName: Lathe CA
  isCA: true
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: lathe-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: lathe-ca, namespace: lathe-system}
spec:
  ca: {secretName: lathe-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: lathe-workers, namespace: lathe-system}
spec:
  secretName: lathe-workers-tls
  commonName: lathe-workers
  dnsNames: [localhost, lathe-workers, lathe-workers.lathe-system, lathe-workers.lathe-system.svc]
  ipAddresses: [127.0.0.1]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {name: lathe-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: lathe-webhooks, namespace: lathe-system}
spec:
  secretName: lathe-webhooks-tls
  commonName: lathe-webhooks
  dnsNames: [lathe-webhooks.lathe-system.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {name: lathe-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: lathe-controller, namespace: lathe-system}
spec:
  secretName: lathe-controller-tls
  commonName: lathe-controller
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {name: lathe-ca}

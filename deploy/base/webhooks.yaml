# A change to metadata alone calls no webhook, so objects can be paused and deleted while the controller is down.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: lathe
webhooks:
  - name: lathecluster.mutate.lathe.cluster.x-k8s.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, path: /mutate-infrastructure-cluster-x-k8s-io-v1alpha1-lathecluster}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [latheclusters], operations: [CREATE]}
  - name: lathemachine.mutate.lathe.cluster.x-k8s.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, path: /mutate-infrastructure-cluster-x-k8s-io-v1alpha1-lathemachine}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [lathemachines], operations: [CREATE]}
  - name: lathemachinetemplate.mutate.lathe.cluster.x-k8s.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, path: /mutate-infrastructure-cluster-x-k8s-io-v1alpha1-lathemachinetemplate}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [lathemachinetemplates], operations: [CREATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: lathe
webhooks:
  - name: lathecluster.validate.lathe.cluster.x-k8s.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, path: /validate-infrastructure-cluster-x-k8s-io-v1alpha1-lathecluster}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [latheclusters], operations: [UPDATE]}
    matchConditions:
      - {name: spec-changed, expression: object.spec != oldObject.spec}
  - name: lathemachine.validate.lathe.cluster.x-k8s.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, path: /validate-infrastructure-cluster-x-k8s-io-v1alpha1-lathemachine}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [lathemachines], operations: [UPDATE]}
    matchConditions:
      - {name: spec-changed, expression: object.spec != oldObject.spec}
  - name: lathemachinetemplate.validate.lathe.cluster.x-k8s.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, path: /validate-infrastructure-cluster-x-k8s-io-v1alpha1-lathemachinetemplate}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [lathemachinetemplates], operations: [UPDATE]}
    matchConditions:
      - {name: spec-changed, expression: object.spec != oldObject.spec}

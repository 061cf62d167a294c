# A change to metadata alone calls no webhook, so objects can be paused and deleted while the controller is down.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: lathe
  # Without this, AKS would change the selectors as often as the operator puts them back.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  - name: lathecluster.mutate.lathe.cluster.x-k8s.io
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, port: 9443, path: /mutate-infrastructure-cluster-x-k8s-io-v1alpha1-lathecluster}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [latheclusters], operations: [CREATE], scope: Namespaced}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    namespaceSelector: {}
    objectSelector: {}
    reinvocationPolicy: Never
  - name: lathemachine.mutate.lathe.cluster.x-k8s.io
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, port: 9443, path: /mutate-infrastructure-cluster-x-k8s-io-v1alpha1-lathemachine}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [lathemachines], operations: [CREATE], scope: Namespaced}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    namespaceSelector: {}
    objectSelector: {}
    reinvocationPolicy: Never
  - name: lathemachinetemplate.mutate.lathe.cluster.x-k8s.io
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, port: 9443, path: /mutate-infrastructure-cluster-x-k8s-io-v1alpha1-lathemachinetemplate}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [lathemachinetemplates], operations: [CREATE], scope: Namespaced}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    namespaceSelector: {}
    objectSelector: {}
    reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: lathe
  # Without this, AKS would change the selectors as often as the operator puts them back.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  - name: lathecluster.validate.lathe.cluster.x-k8s.io
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, port: 9443, path: /validate-infrastructure-cluster-x-k8s-io-v1alpha1-lathecluster}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [latheclusters], operations: [UPDATE], scope: Namespaced}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    namespaceSelector: {}
    objectSelector: {}
    matchConditions: [{name: spec-changed, expression: object.spec != oldObject.spec}]
  - name: lathemachine.validate.lathe.cluster.x-k8s.io
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, port: 9443, path: /validate-infrastructure-cluster-x-k8s-io-v1alpha1-lathemachine}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [lathemachines], operations: [UPDATE], scope: Namespaced}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    namespaceSelector: {}
    objectSelector: {}
    matchConditions: [{name: spec-changed, expression: object.spec != oldObject.spec}]
  - name: lathemachinetemplate.validate.lathe.cluster.x-k8s.io
    clientConfig:
      service: {namespace: lathe-system, name: lathe-webhooks, port: 9443, path: /validate-infrastructure-cluster-x-k8s-io-v1alpha1-lathemachinetemplate}
    rules:
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: [v1alpha1], resources: [lathemachinetemplates], operations: [UPDATE], scope: Namespaced}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    namespaceSelector: {}
    objectSelector: {}
    matchConditions: [{name: spec-changed, expression: object.spec != oldObject.spec}]

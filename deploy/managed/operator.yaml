apiVersion: v1
kind: ServiceAccount
metadata: {name: lathe-operator, namespace: lathe-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lathe-system-operator}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [lathe-system-controller, lathe-system-operator, lathe-system-operator-spare]
    verbs: [get, create, patch, update, delete, bind, escalate]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    resourceNames: [lathe-controller, lathe-operator]
    verbs: [get, create, patch, update, delete, bind, escalate]
  # The first release used these names, and an upgrade leaves them for the operator to delete.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [lathe-controller, lathe-operator, lathe-operator-spare]
    verbs: [get, delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [lathe]
    verbs: [get, create, patch, update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  # The operator stops repairing once its own Deployment is being deleted.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [lathe-operator], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lathe-system-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lathe-system-operator}
subjects: [{kind: ServiceAccount, name: lathe-operator, namespace: lathe-system}]
---
# With this the operator can repair its own role and binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lathe-system-operator-spare}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [lathe-system-operator]
    verbs: [get, create, patch, update, delete, bind, escalate]
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [lathe-operator], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lathe-system-operator-spare}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lathe-system-operator-spare}
subjects: [{kind: ServiceAccount, name: lathe-operator, namespace: lathe-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lathe-operator, namespace: lathe-system}
rules:
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [list, watch, create]}
  - apiGroups: [""]
    resources: [secrets, configmaps]
    resourceNames: [lathe-ca, lathe-trust, lathe-workers-tls, lathe-controller-tls, lathe-webhooks-tls]
    verbs: [get, update]
  - {apiGroups: [""], resources: [services, serviceaccounts], verbs: [list, watch]}
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    resourceNames: [lathe-workers, lathe-webhooks, lathe-controller, lathe-operator]
    verbs: [get, create, patch, update, delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [list, watch]}
  # In a Role, this is about the role's own namespace alone.
  - {apiGroups: [""], resources: [namespaces], verbs: [update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lathe-operator, namespace: lathe-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lathe-operator}
subjects: [{kind: ServiceAccount, name: lathe-operator, namespace: lathe-system}]

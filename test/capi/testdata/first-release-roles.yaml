# The cluster roles and bindings of the first release, which an upgrade leaves behind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lathe-controller
  labels: {cluster.x-k8s.io/provider: infrastructure-lathe, clusterctl.cluster.x-k8s.io: ""}
  annotations: {lathe.cluster.x-k8s.io/revision: "1"}
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [latheclusters, lathemachines, lathemachinetemplates, latheclusterplans, latheimportsources, latheimports]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [latheclusters/status, lathemachines/status, lathemachinetemplates/status, latheclusterplans/status,
      latheimportsources/status, latheimports/status]
    verbs: [patch]
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [lathemachines/finalizers], verbs: [update]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [ipam.cluster.x-k8s.io], resources: [ipaddressclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [ipam.cluster.x-k8s.io], resources: [ipaddresses], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [latheclusters, lathemachinetemplates], verbs: [create, delete]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [list, watch]}
  - apiGroups: [cluster.x-k8s.io, controlplane.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io, addons.cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinehealthchecks, kubeadmcontrolplanes, kubeadmconfigtemplates, clusterresourcesets, helmchartproxies]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [secrets], verbs: [delete]}
  - apiGroups: [forklift.konveyor.io]
    resources: [providers, hosts, networkmaps, storagemaps, plans, migrations]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [create]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lathe-controller
  labels: {cluster.x-k8s.io/provider: infrastructure-lathe, clusterctl.cluster.x-k8s.io: ""}
  annotations: {lathe.cluster.x-k8s.io/revision: "1"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lathe-controller}
subjects: [{kind: ServiceAccount, name: lathe-controller, namespace: lathe-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lathe-operator
  labels: {cluster.x-k8s.io/provider: infrastructure-lathe, clusterctl.cluster.x-k8s.io: ""}
  annotations: {lathe.cluster.x-k8s.io/revision: "1"}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    resourceNames: [lathe-controller, lathe-operator, lathe-operator-spare]
    verbs: [get, create, patch, update, delete, bind, escalate]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [lathe]
    verbs: [get, create, patch, update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lathe-operator
  labels: {cluster.x-k8s.io/provider: infrastructure-lathe, clusterctl.cluster.x-k8s.io: ""}
  annotations: {lathe.cluster.x-k8s.io/revision: "1"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lathe-operator}
subjects: [{kind: ServiceAccount, name: lathe-operator, namespace: lathe-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lathe-operator-spare
  labels: {cluster.x-k8s.io/provider: infrastructure-lathe, clusterctl.cluster.x-k8s.io: ""}
  annotations: {lathe.cluster.x-k8s.io/revision: "1"}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [lathe-operator]
    verbs: [get, create, patch, update, delete, bind, escalate]
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lathe-operator-spare
  labels: {cluster.x-k8s.io/provider: infrastructure-lathe, clusterctl.cluster.x-k8s.io: ""}
  annotations: {lathe.cluster.x-k8s.io/revision: "1"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lathe-operator-spare}
subjects: [{kind: ServiceAccount, name: lathe-operator, namespace: lathe-system}]

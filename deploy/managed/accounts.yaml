# Workers need no right. Bind this account to a role of your own for a KubeVirt site in this cluster.
apiVersion: v1
kind: ServiceAccount
metadata: {name: lathe-workers, namespace: lathe-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lathe-controller, namespace: lathe-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lathe-system-controller}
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
  # Bootstrap data, kubeconfigs, sites' credentials, and the key of the SSH check.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # Remediation asks a Machine's owner for a replacement with a condition, and deletes a request that is out of date.
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [latheremediations], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [latheremediations/status], verbs: [patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines/status], verbs: [patch]}
  # What a plan makes. Changing an object's owners takes the right to delete it.
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [latheclusters, lathemachinetemplates], verbs: [create, delete]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [latheremediationtemplates], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [list, watch]}
  - apiGroups: [cluster.x-k8s.io, controlplane.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io, addons.cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinehealthchecks, kubeadmcontrolplanes, kubeadmconfigtemplates, clusterresourcesets, helmchartproxies]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [secrets], verbs: [delete]}
  # What imports make. Forklift lets only those migrate who could make the VMs themselves.
  - apiGroups: [forklift.konveyor.io]
    resources: [providers, hosts, networkmaps, storagemaps, plans, migrations]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [create]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lathe-system-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lathe-system-controller}
subjects: [{kind: ServiceAccount, name: lathe-controller, namespace: lathe-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lathe-controller, namespace: lathe-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lathe-controller, namespace: lathe-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lathe-controller}
subjects: [{kind: ServiceAccount, name: lathe-controller, namespace: lathe-system}]

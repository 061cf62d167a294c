package driver

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// cloudControllerAccount returns the account of a cloud controller manager in kube-system, with the rights of the node
// and service controllers that each one has, and more.
func cloudControllerAccount(c component, more ...rbacv1.PolicyRule) []runtime.Object {
	rules := []rbacv1.PolicyRule{
		rule("", "nodes", "get list watch update patch delete"),
		rule("", "services", "get list watch update patch"),
		rule("", "nodes/status services/status", "update patch"),
		rule("", "events", "create update patch"),
		rule("coordination.k8s.io", "leases", "get create update"),
	}
	return append(c.account(append(rules, more...)...), c.roleBinding("extension-apiserver-authentication-reader"))
}

// cloudControllerObjects returns a cloud controller manager's config and DaemonSet. The pods are on the host's network,
// because the CNI may wait for the Node addresses that they set.
func cloudControllerObjects(c component, config *corev1.Secret, container corev1.Container) []runtime.Object {
	container.Name = "cloud-controller-manager"
	container.VolumeMounts = []corev1.VolumeMount{configMount}
	pod := c.controlPlanePod(config, container)
	pod.Spec.HostNetwork = true
	restartOnChange(&pod, config)
	return []runtime.Object{config, c.daemonSet(pod)}
}

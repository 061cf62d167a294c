package driver

import (
	"maps"
	"strings"

	yaml "go.yaml.in/yaml/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

const (
	// configDir is where a driver's container has its config.
	configDir = "/etc/cloud"
	// configAnnotation is on the pods of a driver that reads its config only at the start. It has a digest of the config,
	// so that a change restarts them.
	configAnnotation = "lathe.cluster.x-k8s.io/config"
)

// component names a workload, and its ServiceAccount and roles.
type component struct{ namespace, name string }

func (c component) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.namespace, Name: c.name}
}

func typeMeta(apiVersion, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}
}

func rbacType(kind string) metav1.TypeMeta { return typeMeta(rbacv1.SchemeGroupVersion.String(), kind) }

// rule takes resources and verbs that are separated by spaces.
func rule(group, resources, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
}

// account returns the component's ServiceAccount, with a ClusterRole that is bound to it.
func (c component) account(rules ...rbacv1.PolicyRule) []runtime.Object {
	clusterWide := metav1.ObjectMeta{Name: "lathe:" + c.name}
	return []runtime.Object{
		&corev1.ServiceAccount{TypeMeta: typeMeta("v1", "ServiceAccount"), ObjectMeta: c.meta()},
		&rbacv1.ClusterRole{TypeMeta: rbacType("ClusterRole"), ObjectMeta: clusterWide, Rules: rules},
		&rbacv1.ClusterRoleBinding{
			TypeMeta:   rbacType("ClusterRoleBinding"),
			ObjectMeta: clusterWide,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: clusterWide.Name},
			Subjects:   c.subjects(),
		},
	}
}

// roleBinding binds a Role of the component's namespace to its ServiceAccount.
func (c component) roleBinding(role string) *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{
		TypeMeta:   rbacType("RoleBinding"),
		ObjectMeta: c.meta(),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role},
		Subjects:   c.subjects(),
	}
}

func (c component) subjects() []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: c.namespace, Name: c.name}}
}

func secret(namespace, name string, files map[string]string) *corev1.Secret {
	data := map[string][]byte{}
	for key, text := range files {
		data[key] = []byte(text)
	}
	return &corev1.Secret{TypeMeta: typeMeta("v1", "Secret"), ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: data}
}

func configMap(namespace, name string, files map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{TypeMeta: typeMeta("v1", "ConfigMap"), ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: files}
}

// toYAML encodes a config file with the library that the drivers read it with, so that any text comes back as it was.
func toYAML(config any) string {
	text, _ := yaml.Marshal(config) // Structs of strings, numbers and booleans always encode.
	return string(text)
}

// pod returns a pod that tolerates every taint, since a Node may not become ready until the driver runs.
func (c component) pod(containers ...corev1.Container) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": c.name}},
		Spec: corev1.PodSpec{
			ServiceAccountName: c.name,
			PriorityClassName:  "system-node-critical",
			NodeSelector:       map[string]string{corev1.LabelOSStable: "linux"},
			Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers:         containers,
		},
	}
}

// controlPlanePod returns a pod that runs on the control plane's Nodes, and has config as the volume of configMount.
func (c component) controlPlanePod(config *corev1.Secret, containers ...corev1.Container) corev1.PodTemplateSpec {
	pod := c.pod(containers...)
	pod.Spec.NodeSelector = map[string]string{controlPlaneRole: ""}
	source := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: config.Name}}
	pod.Spec.Volumes = []corev1.Volume{{Name: configMount.Name, VolumeSource: source}}
	return pod
}

const controlPlaneRole = "node-role.kubernetes.io/control-plane"

var configMount = corev1.VolumeMount{Name: "config", MountPath: configDir, ReadOnly: true}

// restartOnChange is only for a config whose credentials are keys, since a password could be guessed from its digest.
func restartOnChange(pod *corev1.PodTemplateSpec, config *corev1.Secret) {
	pod.Annotations = map[string]string{configAnnotation: manifest.Digest(config.Data)[:16]}
}

func selectorOf(pod corev1.PodTemplateSpec) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: maps.Clone(pod.Labels)}
}

func (c component) daemonSet(pod corev1.PodTemplateSpec) *appsv1.DaemonSet {
	spec := appsv1.DaemonSetSpec{Selector: selectorOf(pod), Template: pod}
	return &appsv1.DaemonSet{TypeMeta: typeMeta("apps/v1", "DaemonSet"), ObjectMeta: c.meta(), Spec: spec}
}

func (c component) deployment(pod corev1.PodTemplateSpec) *appsv1.Deployment {
	spec := appsv1.DeploymentSpec{Replicas: new(int32(1)), Selector: selectorOf(pod), Template: pod}
	return &appsv1.Deployment{TypeMeta: typeMeta("apps/v1", "Deployment"), ObjectMeta: c.meta(), Spec: spec}
}

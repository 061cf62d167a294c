package driver

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	sidecarRegistry = "registry.k8s.io/sig-storage/"
	kubeletDir      = "/var/lib/kubelet"
	// socket is where a driver listens in its pod, and endpoint is the same as a URL.
	socket   = "/csi/csi.sock"
	endpoint = "unix://" + socket
)

var (
	socketMount = corev1.VolumeMount{Name: "socket", MountPath: path.Dir(socket)}
	// nodeName gives a node plugin the variable NODE_NAME.
	nodeName = corev1.EnvVar{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}
)

// sidecarRules are what the provisioner, attacher and resizer need.
var sidecarRules = []rbacv1.PolicyRule{
	rule("", "nodes pods", "get list watch"),
	rule("", "persistentvolumes", "get list watch create update patch delete"),
	rule("", "persistentvolumeclaims", "get list watch update"),
	rule("", "persistentvolumeclaims/status", "patch"),
	rule("", "events", "get list watch create update patch"),
	rule("storage.k8s.io", "storageclasses csinodes volumeattributesclasses", "get list watch"),
	rule("storage.k8s.io", "volumeattachments", "get list watch patch"),
	rule("storage.k8s.io", "volumeattachments/status", "patch"),
	rule("coordination.k8s.io", "leases", "get list watch create update delete"),
}

// csi has the parts that all CSI drivers share: a controller with Kubernetes' sidecars, and a plugin on each Node.
type csi struct {
	// name is the one that the driver registers.
	name             string
	storageClass     string
	controller, node component
}

// base returns the CSIDriver, a StorageClass and the two accounts. The rules come on top of the shared ones.
func (c csi) base(spec storagev1.CSIDriverSpec, controllerRules, nodeRules []rbacv1.PolicyRule) []runtime.Object {
	apiVersion := storagev1.SchemeGroupVersion.String()
	storage := []runtime.Object{
		&storagev1.CSIDriver{TypeMeta: typeMeta(apiVersion, "CSIDriver"), ObjectMeta: metav1.ObjectMeta{Name: c.name}, Spec: spec},
		&storagev1.StorageClass{
			TypeMeta:             typeMeta(apiVersion, "StorageClass"),
			ObjectMeta:           metav1.ObjectMeta{Name: c.storageClass},
			Provisioner:          c.name,
			AllowVolumeExpansion: new(true),
			VolumeBindingMode:    new(storagev1.VolumeBindingWaitForFirstConsumer),
		},
	}
	return slices.Concat(
		storage,
		c.controller.account(slices.Concat(sidecarRules, controllerRules)...),
		c.node.account(append(nodeRules, rule("", "nodes", "get"))...),
	)
}

// controllerPod returns a pod with the driver's own containers, which get the config and the socket, and then the sidecars.
func (c csi) controllerPod(in Input, config *corev1.Secret, own ...corev1.Container) corev1.PodTemplateSpec {
	for i := range own {
		own[i].VolumeMounts = []corev1.VolumeMount{configMount, socketMount}
	}
	sidecar := func(name string, args ...string) corev1.Container {
		return corev1.Container{
			Name:         name,
			Image:        in.Images[name],
			Args:         append([]string{"--csi-address=" + socket, "--leader-election", "--timeout=300s"}, args...),
			VolumeMounts: []corev1.VolumeMount{socketMount},
		}
	}
	sidecars := []corev1.Container{
		sidecar(provisionerImage, "--default-fstype=ext4"),
		sidecar(attacherImage),
		sidecar(resizerImage, "--handle-volume-inuse-error=false"),
	}
	pod := c.controller.controlPlanePod(config, slices.Concat(own, sidecars)...)
	pod.Spec.PriorityClassName = "system-cluster-critical"
	// The platform's name is resolved as on the Node, since the cluster's own DNS may not know it.
	pod.Spec.DNSPolicy = corev1.DNSDefault
	// A pod that tolerated every taint would come back to a Node that is being drained, and stay on one that has failed.
	pod.Spec.Tolerations = []corev1.Toleration{{Key: controlPlaneRole, Operator: corev1.TolerationOpExists}}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
		Name:         socketMount.Name,
		VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
	})
	return pod
}

// nodePod returns a pod with the driver's plugin, and then the registrar. mounts gives the plugin more of the host.
func (c csi) nodePod(in Input, plugin corev1.Container, mounts ...hostMount) corev1.PodTemplateSpec {
	pluginDir := path.Join(kubeletDir, "plugins", c.name)
	plugin.Name = driverImage
	plugin.Image = in.Images[driverImage]
	plugin.Env = append(plugin.Env, nodeName)
	plugin.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	registrar := corev1.Container{
		Name:         registrarImage,
		Image:        in.Images[registrarImage],
		Args:         []string{"--csi-address=" + socket, "--kubelet-registration-path=" + path.Join(pluginDir, path.Base(socket))},
		VolumeMounts: []corev1.VolumeMount{socketMount},
		// Where SELinux enforces, only a privileged container can use the socket of another.
		SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
	}
	pod := c.node.pod(plugin, registrar)
	shared := []hostMount{
		{name: socketMount.Name, host: pluginDir, container: socketMount.MountPath},
		{name: "kubelet", host: kubeletDir, container: kubeletDir, propagation: new(corev1.MountPropagationBidirectional)},
		{name: "devices", host: "/dev", container: "/dev"},
	}
	for _, mount := range slices.Concat(shared, mounts) {
		mount.addTo(&pod.Spec, 0)
	}
	hostMount{name: "registration", host: kubeletDir + "/plugins_registry", container: "/registration"}.addTo(&pod.Spec, 1)
	return pod
}

// hostMount is a directory of the Node in a container.
type hostMount struct {
	name, host, container string
	propagation           *corev1.MountPropagationMode
}

// addTo adds the volume to a pod, and mounts it in the container with an index.
func (m hostMount) addTo(pod *corev1.PodSpec, index int) {
	source := &corev1.HostPathVolumeSource{Path: m.host, Type: new(corev1.HostPathDirectoryOrCreate)}
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: m.name, VolumeSource: corev1.VolumeSource{HostPath: source}})
	container := &pod.Containers[index]
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: m.name, MountPath: m.container, MountPropagation: m.propagation})
}

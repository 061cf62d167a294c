package driver

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cluster-api-lathe/lathe/internal/sitesettings"
)

// Both drivers come from oracle/oci-cloud-controller-manager, which publishes one image and no chart.

// ociVersions has the release for each minor version of Kubernetes. A release also serves later versions.
var ociVersions = map[string]string{"1.32": "v1.32.3", "1.33": "v1.33.2", "1.34": "v1.34.2", "1.35": "v1.35.0", "1.36": "v1.35.0"}

func ociImages(minor string) map[string]string {
	version, known := ociVersions[minor]
	if !known {
		return map[string]string{driverImage: ""}
	}
	return map[string]string{driverImage: "ghcr.io/oracle/cloud-provider-oci:" + version}
}

var (
	ociKeys         = []string{"tenancy", "user", "fingerprint", "key"}
	ociOptionalKeys = []string{"passphrase"}

	ociManager = component{namespace: metav1.NamespaceSystem, name: "oci-cloud-controller-manager"}
	ociStorage = csi{
		name:         "blockvolume.csi.oraclecloud.com",
		storageClass: "oci-bv",
		controller:   component{namespace: metav1.NamespaceSystem, name: "csi-oci-controller"},
		node:         component{namespace: metav1.NamespaceSystem, name: "csi-oci-node"},
	}
)

var ociCloudController = Driver{
	Images:         ociImages,
	RequiredKeys:   ociKeys,
	optionalKeys:   ociOptionalKeys,
	HasOwnIdentity: true,
	Base: func() []runtime.Object {
		return cloudControllerAccount(ociManager,
			rule("", "serviceaccounts persistentvolumes", "get list watch"),
			// A Service can name Secrets with its load balancer's certificates.
			rule("", "secrets", "get"),
		)
	},
	Configured: ociCloudControllerObjects,
}

var ociCSI = Driver{
	Images:               func(minor string) map[string]string { return withSidecars(ociImages(minor)) },
	RequiredKeys:         ociKeys,
	optionalKeys:         ociOptionalKeys,
	HasOwnIdentity:       true,
	NeedsCloudController: true,
	Base:                 ociCSIBase,
	Configured:           ociCSIObjects,
}

type ociConfig struct {
	UseInstancePrincipals bool             `yaml:"useInstancePrincipals,omitempty"`
	Auth                  ociAuth          `yaml:"auth"`
	Compartment           string           `yaml:"compartment"`
	VCN                   string           `yaml:"vcn,omitempty"`
	LoadBalancer          *ociLoadBalancer `yaml:"loadBalancer,omitempty"`
}

type ociAuth struct {
	Region      string `yaml:"region"`
	Tenancy     string `yaml:"tenancy,omitempty"`
	User        string `yaml:"user,omitempty"`
	Fingerprint string `yaml:"fingerprint,omitempty"`
	Key         string `yaml:"key,omitempty"`
	Passphrase  string `yaml:"passphrase,omitempty"`
	// KeyPassphrase is the deprecated name of Passphrase, and yet the one with which the drivers decrypt the key.
	KeyPassphrase string `yaml:"key_passphrase,omitempty"`
}

type ociLoadBalancer struct {
	Disabled         bool   `yaml:"disabled,omitempty"`
	Subnet           string `yaml:"subnet1,omitempty"`
	SecurityListMode string `yaml:"securityListManagementMode"`
}

func newOCIConfig(in Input) ociConfig {
	status := in.Cluster.Status
	return ociConfig{
		UseInstancePrincipals: len(in.Credentials) == 0,
		Auth: ociAuth{
			Region:        status.SiteSettings[sitesettings.Region],
			Tenancy:       in.Credentials["tenancy"],
			User:          in.Credentials["user"],
			Fingerprint:   in.Credentials["fingerprint"],
			Key:           in.Credentials["key"],
			Passphrase:    in.Credentials["passphrase"],
			KeyPassphrase: in.Credentials["passphrase"],
		},
		Compartment: status.ResourceIDs["compartment"],
		VCN:         status.ResourceIDs["vcn"],
	}
}

func ociCloudControllerObjects(in Input) []runtime.Object {
	const file = "cloud-provider.yaml"
	config := newOCIConfig(in)
	// Without a subnet here, each Service must name its own. Without a VCN either, the program would not start.
	config.LoadBalancer = &ociLoadBalancer{Disabled: config.VCN == "", Subnet: in.Cluster.Status.ResourceIDs["serviceSubnet"], SecurityListMode: "None"}
	return cloudControllerObjects(ociManager, secret(ociManager.namespace, ociManager.name, map[string]string{file: toYAML(config)}), corev1.Container{
		Image:   in.Images[driverImage],
		Command: []string{"/usr/local/bin/oci-cloud-controller-manager"},
		Args:    []string{"--cloud-provider=oci", "--cloud-config=" + configDir + "/" + file},
		Env:     in.Proxy,
	})
}

// iscsiadm is a ConfigMap, and the script in it. The image has no such program, and the plugin must use the Node's.
const iscsiadm = "oci-csi-iscsiadm"

func ociCSIBase() []runtime.Object {
	script := configMap(ociStorage.node.namespace, iscsiadm, map[string]string{iscsiadm: "#!/bin/sh\nexec chroot /host iscsiadm \"$@\"\n"})
	return append(ociStorage.base(storagev1.CSIDriverSpec{FSGroupPolicy: new(storagev1.FileFSGroupPolicy)}, nil, nil), script)
}

func ociCSIObjects(in Input) []runtime.Object {
	const file = "config.yaml"
	config := secret(ociStorage.controller.namespace, "oci-volume-provisioner", map[string]string{file: toYAML(newOCIConfig(in))})
	controller := ociStorage.controllerPod(in, config, corev1.Container{
		Name:    driverImage,
		Image:   in.Images[driverImage],
		Command: []string{"/usr/local/bin/oci-csi-controller-driver"},
		// The program always serves File Storage too, although nothing here connects to that socket.
		Args: []string{"--endpoint=" + endpoint, "--fss-csi-endpoint=unix:///csi/fss.sock"},
		Env:  append([]corev1.EnvVar{{Name: "CONFIG_YAML_FILENAME", Value: configDir + "/" + file}}, in.Proxy...),
	})
	// An instance's own identity comes from the metadata service, which a CNI may keep from pods.
	controller.Spec.HostNetwork = true
	restartOnChange(&controller, config)

	node := ociStorage.nodePod(in,
		corev1.Container{
			Command: []string{"/usr/local/bin/oci-csi-node-driver"},
			Args:    []string{"--endpoint=" + endpoint, "--nodeid=$(NODE_NAME)", "--fss-csi-driver-enabled=false"},
			// The plugin also runs programs that only the Node has.
			Env:          []corev1.EnvVar{{Name: "PATH", Value: "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/host/usr/bin:/host/sbin"}},
			VolumeMounts: []corev1.VolumeMount{{Name: iscsiadm, MountPath: "/sbin/iscsiadm", SubPath: iscsiadm}},
		},
		hostMount{name: "host", host: "/", container: "/host", propagation: new(corev1.MountPropagationHostToContainer)},
	)
	// iscsiadm reaches the Node's daemon through a socket in the host's network namespace.
	node.Spec.HostNetwork = true
	script := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: iscsiadm}, DefaultMode: new(int32(0o755))}
	node.Spec.Volumes = append(node.Spec.Volumes, corev1.Volume{Name: iscsiadm, VolumeSource: corev1.VolumeSource{ConfigMap: script}})
	return []runtime.Object{config, ociStorage.controller.deployment(controller), ociStorage.node.daemonSet(node)}
}

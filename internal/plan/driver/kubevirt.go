package driver

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/internal/sitesettings"
)

// Both drivers run in the workload cluster, which they reach with their ServiceAccount. They reach the cluster that hosts
// the VMs with a kubeconfig. They are always told the VMs' namespace, which may be neither the kubeconfig's nor the plan's.

const (
	kubeconfigKey  = "kubeconfig"
	kubeconfigPath = configDir + "/" + kubeconfigKey
)

var (
	kubeVirtManager = component{namespace: metav1.NamespaceSystem, name: "kubevirt-cloud-controller-manager"}
	kubeVirtStorage = csi{
		name:         "csi.kubevirt.io",
		storageClass: "kubevirt",
		controller:   component{namespace: metav1.NamespaceSystem, name: "kubevirt-csi-controller"},
		node:         component{namespace: metav1.NamespaceSystem, name: "kubevirt-csi-node"},
	}
)

// kubeVirtCloudController is kubevirt/cloud-provider-kubevirt.
var kubeVirtCloudController = Driver{
	Images: func(string) map[string]string {
		return map[string]string{driverImage: "quay.io/kubevirt/kubevirt-cloud-controller-manager:v0.6.0"}
	},
	RequiredKeys:     []string{kubeconfigKey},
	checkCredentials: checkKubeconfig,
	Base:             func() []runtime.Object { return cloudControllerAccount(kubeVirtManager) },
	Configured:       kubeVirtCloudControllerObjects,
}

// kubeVirtCSI is kubevirt/csi-driver. Its image is published only as `latest`, which would change under a running
// cluster, so it has no default.
var kubeVirtCSI = Driver{
	Images:           func(string) map[string]string { return withSidecars(map[string]string{driverImage: ""}) },
	RequiredKeys:     []string{kubeconfigKey},
	checkCredentials: checkKubeconfig,
	Base: func() []runtime.Object {
		return kubeVirtStorage.base(storagev1.CSIDriverSpec{PodInfoOnMount: new(true)}, nil, nil)
	},
	Configured: kubeVirtCSIObjects,
}

// checkKubeconfig refuses a kubeconfig that cannot work in a pod. The parser's error is dropped, since it may quote a token.
func checkKubeconfig(credentials map[string]string) string {
	config, err := clientcmd.Load([]byte(credentials[kubeconfigKey]))
	if err != nil {
		return "the key kubeconfig does not hold a kubeconfig"
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil || config.Clusters[current.Cluster] == nil || config.AuthInfos[current.AuthInfo] == nil {
		return "the key kubeconfig needs a current context with a cluster and a user"
	}
	user := config.AuthInfos[current.AuthInfo]
	namesFile := config.Clusters[current.Cluster].CertificateAuthority+user.ClientCertificate+user.ClientKey+user.TokenFile != ""
	if namesFile || user.Exec != nil || user.AuthProvider != nil {
		return "the key kubeconfig names a file or a plugin, which the driver's pod does not have"
	}
	return ""
}

type kubeVirtCloudConfig struct {
	Kubeconfig  string `yaml:"kubeconfig"`
	Namespace   string `yaml:"namespace"`
	InstancesV2 struct {
		Enabled       bool `yaml:"enabled"`
		ZoneAndRegion bool `yaml:"zoneAndRegionEnabled"`
	} `yaml:"instancesV2"`
}

func kubeVirtCloudControllerObjects(in Input) []runtime.Object {
	const file = "cloud-config"
	status := in.Cluster.Status
	config := kubeVirtCloudConfig{Kubeconfig: kubeconfigPath, Namespace: status.SiteSettings[sitesettings.Namespace]}
	config.InstancesV2.Enabled = true
	// Zones take the right to read the host cluster's Nodes, and without it no Node would be initialized. So they are on
	// only where they are the failure domains.
	config.InstancesV2.ZoneAndRegion = slices.ContainsFunc(status.FailureDomains, func(domain clusterv1.FailureDomain) bool {
		return domain.Attributes[corev1.LabelTopologyZone] != ""
	})
	files := map[string]string{file: toYAML(config), kubeconfigKey: in.Credentials[kubeconfigKey]}
	return cloudControllerObjects(kubeVirtManager, secret(kubeVirtManager.namespace, kubeVirtManager.name, files), corev1.Container{
		Image:   in.Images[driverImage],
		Command: []string{"/bin/kubevirt-cloud-controller-manager"},
		Args: []string{
			"--cloud-provider=kubevirt",
			"--cloud-config=" + configDir + "/" + file,
			// A load balancer selects the VMs by this name.
			"--cluster-name=" + status.SiteSettings[sitesettings.ClusterName],
		},
	})
}

func kubeVirtCSIObjects(in Input) []runtime.Object {
	site := in.Cluster.Status.SiteSettings
	config := secret(kubeVirtStorage.controller.namespace, kubeVirtStorage.controller.name, in.Credentials)
	controller := kubeVirtStorage.controllerPod(in, config, corev1.Container{
		Name:  driverImage,
		Image: in.Images[driverImage],
		Args: []string{
			"--endpoint=" + endpoint,
			"--run-node-service=false",
			"--infra-cluster-kubeconfig=" + kubeconfigPath,
			"--infra-cluster-namespace=" + site[sitesettings.Namespace],
			// The driver labels its volumes with this, and touches no others.
			"--infra-cluster-labels=" + clusterv1.ClusterNameLabel + "=" + site[sitesettings.ClusterName],
		},
	})
	restartOnChange(&controller, config)
	node := kubeVirtStorage.nodePod(in,
		corev1.Container{Args: []string{"--endpoint=" + endpoint, "--run-controller-service=false", "--node-name=$(NODE_NAME)"}},
		hostMount{name: "udev", host: "/run/udev", container: "/run/udev"},
	)
	return []runtime.Object{config, kubeVirtStorage.controller.deployment(controller), kubeVirtStorage.node.daemonSet(node)}
}

package driver

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/sitesettings"
)

const (
	vsphereCSINamespace = "vmware-system-csi"
	vsphereCSIConfigKey = "csi-vsphere.conf"
	// vsphereFeatures is the ConfigMap with the driver's feature switches, without which it does not start.
	vsphereFeatures = "internal-feature-states.csi.vsphere.vmware.com"
)

var vsphereStorage = csi{
	name:         "csi.vsphere.vmware.com",
	storageClass: "vsphere",
	controller:   component{namespace: vsphereCSINamespace, name: "vsphere-csi-controller"},
	node:         component{namespace: vsphereCSINamespace, name: "vsphere-csi-node"},
}

// vsphereCSI is kubernetes-sigs/vsphere-csi-driver, which has no chart. It reloads its config when that changes.
var vsphereCSI = Driver{
	Images: func(string) map[string]string {
		return withSidecars(map[string]string{
			driverImage: "registry.k8s.io/csi-vsphere/driver:v3.7.3",
			syncerImage: "registry.k8s.io/csi-vsphere/syncer:v3.7.3",
			// The driver's release comes with these older sidecars.
			provisionerImage: sidecarRegistry + "csi-provisioner:v4.0.1",
			resizerImage:     sidecarRegistry + "csi-resizer:v1.12.0",
		})
	},
	RequiredKeys:     vsphereKeys,
	checkCredentials: checkVSphereCSICredentials,
	Base:             vsphereCSIBase,
	Configured:       vsphereCSIObjects,
}

// userWithDomain matches the user names with which the driver starts.
var userWithDomain = regexp.MustCompile(`^([-.\w]+@[-.[:alnum:]]+|[-.[:alnum:]]+\\[-.\w]+)$`)

func checkVSphereCSICredentials(credentials map[string]string) string {
	if !userWithDomain.MatchString(credentials["username"]) {
		return `the key username must have the form USER@DOMAIN or DOMAIN\USER`
	}
	if strings.Contains(credentials["password"], "\r") {
		return "the key password has a carriage return, which the driver's config cannot hold"
	}
	return ""
}

func vsphereCSIBase() []runtime.Object {
	const cns = "cns.vmware.com"
	controllerRules := []rbacv1.PolicyRule{
		rule("", "configmaps", "get list watch create"),
		rule("apiextensions.k8s.io", "customresourcedefinitions", "get create update"),
		rule("snapshot.storage.k8s.io", "volumesnapshots volumesnapshotcontents", "get list watch"),
		rule(cns, "csinodetopologies", "get list watch update"),
		rule(cns, "cnsvolumeinfoes cnsvolumeoperationrequests cnsvspherevolumemigrations triggercsifullsyncs", "get list watch create update delete"),
	}
	nodeRules := []rbacv1.PolicyRule{rule(cns, "csinodetopologies", "get watch create patch")}
	node := vsphereStorage.node
	// The node plugin is privileged, which a cluster's default for Pod Security may forbid outside kube-system.
	labels := map[string]string{"pod-security.kubernetes.io/enforce": "privileged"}
	return append(
		vsphereStorage.base(storagev1.CSIDriverSpec{}, controllerRules, nodeRules),
		&corev1.Namespace{TypeMeta: typeMeta("v1", "Namespace"), ObjectMeta: metav1.ObjectMeta{Name: vsphereCSINamespace, Labels: labels}},
		&rbacv1.Role{TypeMeta: rbacType("Role"), ObjectMeta: node.meta(), Rules: []rbacv1.PolicyRule{rule("", "configmaps", "get list watch")}},
		node.roleBinding(node.name),
		configMap(vsphereCSINamespace, vsphereFeatures, map[string]string{
			"trigger-csi-fullsync":              "false",
			"pv-to-backingdiskobjectid-mapping": "false",
			"high-pv-node-density":              "false",
		}),
	)
}

func vsphereCSIObjects(in Input) []runtime.Object {
	config := secret(vsphereCSINamespace, "vsphere-config-secret", vsphereCSIFiles(in))
	args := []string{"--fss-name=" + vsphereFeatures, "--fss-namespace=" + vsphereCSINamespace}
	env := []corev1.EnvVar{
		{Name: "CSI_NAMESPACE", Value: vsphereCSINamespace},
		{Name: "CSI_ENDPOINT", Value: endpoint},
		{Name: "X_CSI_SPEC_DISABLE_LEN_CHECK", Value: "true"},
	}
	controllerEnv := slices.Concat(env, []corev1.EnvVar{
		{Name: "X_CSI_MODE", Value: "controller"},
		{Name: "VSPHERE_CSI_CONFIG", Value: configDir + "/" + vsphereCSIConfigKey},
	})
	nonRoot := &corev1.SecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(65532)), RunAsGroup: new(int64(65532))}
	controller := vsphereStorage.controllerPod(in, config,
		corev1.Container{Name: driverImage, Image: in.Images[driverImage], Args: args, Env: controllerEnv, SecurityContext: nonRoot},
		corev1.Container{
			Name:            syncerImage,
			Image:           in.Images[syncerImage],
			Args:            slices.Concat(args, []string{"--leader-election"}),
			Env:             controllerEnv,
			SecurityContext: nonRoot,
		},
	)
	node := vsphereStorage.nodePod(in,
		corev1.Container{Args: args, Env: slices.Concat(env, []corev1.EnvVar{{Name: "X_CSI_MODE", Value: "node"}})},
		hostMount{name: "sys-block", host: "/sys/block", container: "/sys/block"},
		hostMount{name: "sys-devices", host: "/sys/devices", container: "/sys/devices"},
	)
	// File volumes are mounted over NFS, and those mounts must outlive the pod.
	node.Spec.HostNetwork = true
	node.Spec.DNSPolicy = corev1.DNSClusterFirstWithHostNet
	return []runtime.Object{config, vsphereStorage.controller.deployment(controller), vsphereStorage.node.daemonSet(node)}
}

// iniEscaper escapes a quoted value for gcfg, the driver's parser, which knows fewer escapes than Go does.
var iniEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)

func vsphereCSIFiles(in Input) map[string]string {
	site := in.Cluster.Status.SiteSettings
	files := map[string]string{}
	var config strings.Builder
	set := func(key, value string) {
		if value != "" {
			fmt.Fprintf(&config, "%s = \"%s\"\n", key, iniEscaper.Replace(value))
		}
	}

	// The driver reads the trust settings from this section in all of its code paths.
	config.WriteString("[Global]\n")
	// vCenter files volumes under this id, so it must be unique and never change. The owner is both, but can be too long.
	set("cluster-id", in.Cluster.Name+"-"+manifest.Digest(in.Cluster.Spec.Binding.Owner)[:16])
	set("insecure-flag", site[sitesettings.Insecure])
	set("thumbprint", site[sitesettings.Thumbprint])
	if ca := site[sitesettings.CA]; ca != "" {
		files[vsphereCAKey] = ca
		set("ca-file", configDir+"/"+vsphereCAKey)
	}

	fmt.Fprintf(&config, "\n[VirtualCenter \"%s\"]\n", iniEscaper.Replace(site[sitesettings.Server]))
	set("port", site[sitesettings.Port])
	set("datacenters", strings.ReplaceAll(site[sitesettings.Datacenters], "\n", ","))
	set("user", in.Credentials["username"])
	set("password", in.Credentials["password"])
	files[vsphereCSIConfigKey] = config.String()
	return files
}

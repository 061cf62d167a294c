package capi

import (
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// awaitInstalledFile waits for a file in a Secret of the workload cluster, which the management cluster stands in for.
func (l *lab) awaitInstalledFile(namespace, name, key, want string) {
	l.Helper()
	l.await(key+" of Secret "+name+" to have "+want, func() string {
		var secret corev1.Secret
		if err := l.home.Client.Get(l.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &secret); err != nil {
			return err.Error()
		}
		return wait.Unless(strings.Contains(string(secret.Data[key]), want), string(secret.Data[key]))
	})
}

func TestBuiltInDriversReachTheCluster(t *testing.T) {
	const system = metav1.NamespaceSystem
	l := newLab(t)
	l.addSiteSecret("login", map[string]string{
		"username": "k8s@vsphere.local", "kubeconfig": string(box.KubeVirt.Kubeconfig),
		"tenancy": "ocid1.tenancy", "user": "ocid1.user", "fingerprint": "12:34", "key": "planted-marker",
	})
	backends := []string{"vsphere", "oci", "kubevirt"}
	for _, backend := range backends {
		example := string(must(os.ReadFile(root + "/deploy/examples/plan-" + backend + ".yaml")))
		example, _, _ = strings.Cut(strings.Replace(example, "{name: plan-", "{name: $-", 1), "  workers:")
		l.apply(example + `
  cni: {none: true}
  cloudController: {builtIn: true, credentials: {secretName: login}}
  csi: {builtIn: true, credentials: {secretName: login}, images: {driver: "registry.example.com/csi:1"}}`)
	}
	l.awaitMatch("the missing key", "False InvalidSpec: .*in Secret login, the key password is missing", func() string {
		return condition(find[infrav1.LatheClusterPlan](l, "$-vsphere").Status.Conditions, "Valid")
	})
	patch[corev1.Secret](l, "login", "stringData: {password: planted-marker}")

	vCenter := must(url.Parse(box.VCenter.URL))
	l.awaitInstalledFile(system, "vsphere-cloud-secret", "server_0", vCenter.Hostname())
	l.awaitInstalledFile("vmware-system-csi", "vsphere-config-secret", "csi-vsphere.conf", `port = "`+vCenter.Port()+`"`+"\n"+`datacenters = "/DC0"`)
	l.awaitInstalledFile(system, "oci-volume-provisioner", "config.yaml", "region: "+oci.Region)
	l.awaitInstalledFile(system, "oci-cloud-controller-manager", "cloud-provider.yaml", "subnet1: ocid1.subnet")
	l.awaitInstalledFile(system, "kubevirt-cloud-controller-manager", "cloud-config", "namespace: default")
	l.awaitInstalledFile(system, "kubevirt-csi-controller", "kubeconfig", "current-context")

	patch[corev1.Secret](l, "login", `stringData: {password: 'planted-marker "2"'}`)
	l.awaitInstalledFile(system, "vsphere-cloud-secret", "password_0", `planted-marker "2"`)
	l.awaitInstalledFile("vmware-system-csi", "vsphere-config-secret", "csi-vsphere.conf", `password = "planted-marker \"2\""`)

	// A ClusterResourceSet reports any object that the API server refuses.
	for _, backend := range backends {
		for _, name := range []string{"$-" + backend + "-cloud-controller", "$-" + backend + "-csi"} {
			l.awaitMatch("ClusterResourceSet "+name, "True", func() string {
				return condition(find[addonsv1.ClusterResourceSet](l, name).Status.Conditions, addonsv1.ClusterResourceSetResourcesAppliedCondition)
			})
		}
	}
	for key, object := range map[client.ObjectKey]client.Object{
		{Namespace: system, Name: "oci-cloud-controller-manager"}:        &appsv1.DaemonSet{},
		{Namespace: system, Name: "kubevirt-cloud-controller-manager"}:   &appsv1.DaemonSet{},
		{Namespace: system, Name: "csi-oci-node"}:                        &appsv1.DaemonSet{},
		{Namespace: system, Name: "kubevirt-csi-node"}:                   &appsv1.DaemonSet{},
		{Namespace: "vmware-system-csi", Name: "vsphere-csi-controller"}: &appsv1.Deployment{},
		{Name: "vsphere"}: &storagev1.StorageClass{},
	} {
		assert.NoError(t, l.home.Client.Get(t.Context(), key, object))
	}
}

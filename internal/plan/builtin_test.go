package plan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// The config files that these tests expect were accepted by each driver's own parser. See docs/plan-drivers.md.

const (
	awkwardPassword = " a\"b\\n;c #d\n[Global]\ninsecure-flag = true\t{{.x}} $(y): é\\"
	hostKubeconfig  = `{current-context: a, contexts: [{name: a, context: {cluster: a, user: a, namespace: other}}],
clusters: [{name: a, cluster: {server: "https://host.example.com"}}], users: [{name: a, user: {token: planted}}]}`
	bothDrivers = `
cloudController: {builtIn: true, credentials: {secretName: login}}
csi: {builtIn: true, credentials: {secretName: login}, images: {driver: "registry.example.com/csi:1"}}`
)

// driverCase is a plan with built-in drivers, and all that the controller would have read for it.
type driverCase struct {
	t     *testing.T
	plan  *infrav1.LatheClusterPlan
	login map[string][]byte
	live  Live
}

// newDriverCase returns a backend's example, with more of a spec.
func newDriverCase(t *testing.T, backend, spec string) *driverCase {
	plan, err := example(t, backend)
	require.NoError(t, err)
	text, err := yaml.YAMLToJSON([]byte(spec))
	require.NoError(t, err)
	blocks := plan.Spec.Blocks
	require.NoError(t, json.Unmarshal(text, &plan.Spec))
	plan.Spec.Blocks = blocks

	cluster := &infrav1.LatheCluster{}
	cluster.Name = "prod"
	cluster.Spec.ControlPlaneEndpoint.Host = "192.0.2.10"
	cluster.Spec.Binding = &infrav1.ClusterBinding{Binding: infrav1.Binding{Owner: "prod/1234"}}
	cluster.Status.SiteSettings = map[string]map[string]string{
		"vsphere":  {"server": "vc.example.com", "port": "8443", "datacenters": "/DC0\n/east/DC 1", "ca": "PEM"},
		"oci":      {"region": "us-ashburn-1"},
		"kubevirt": {"namespace": "vms", "clusterName": "prod-7f3a"},
	}[backend]
	cluster.Status.ResourceIDs = map[string]string{"compartment": "ocid1.c", "vcn": "ocid1.v", "serviceSubnet": "ocid1.s"}
	login := map[string][]byte{
		"username": []byte(`corp\k8s`), "password": []byte(awkwardPassword + "\r\n"), "kubeconfig": []byte(hostKubeconfig),
		"tenancy": []byte("ocid1.t"), "user": []byte("ocid1.u"), "fingerprint": []byte("12:34"), "key": []byte("A\nB\n"),
		"passphrase": []byte(awkwardPassword), "unrelated": []byte("unrelated"),
	}
	return &driverCase{t: t, plan: plan, login: login, live: Live{LatheCluster: cluster}}
}

func (c *driverCase) render() *Objects {
	return RenderLive(c.plan, map[string]map[string][]byte{"login": c.login}, c.live)
}

// installed returns the objects that reach the workload cluster, by "KIND NAME".
func (c *driverCase) installed() map[string]map[string]any {
	objects := c.render()
	require.Empty(c.t, objects.Findings)
	require.Empty(c.t, objects.LeftOut)
	all := map[string]map[string]any{}
	for _, addon := range objects.Addons {
		if addon.GroupVersionKind() != Secret {
			continue
		}
		var list []unstructured.Unstructured
		require.NoError(c.t, json.Unmarshal(typed[corev1.Secret](c.t, addon.Object).Data["objects.json"], &list))
		for _, object := range list {
			all[object.GetKind()+" "+object.GetName()] = object.Object
		}
	}
	return all
}

func typed[T any](t *testing.T, object map[string]any) (result T) {
	require.NotNil(t, object)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object, &result))
	return result
}

func (c *driverCase) files(secret string) map[string]string {
	files := map[string]string{}
	for key, value := range typed[corev1.Secret](c.t, c.installed()["Secret "+secret]).Data {
		files[key] = string(value)
	}
	return files
}

func (c *driverCase) pod(workload string) corev1.PodTemplateSpec {
	template, _, err := unstructured.NestedMap(c.installed()[workload], "spec", "template")
	require.NoError(c.t, err)
	return typed[corev1.PodTemplateSpec](c.t, template)
}

func (c *driverCase) chartVersion() string {
	addons := c.render().Addons
	for _, addon := range addons {
		if addon.GroupVersionKind() == HelmChartProxy && strings.HasSuffix(addon.GetName(), "-cloud-controller") {
			return typed[helmChartProxy](c.t, addon.Object).Spec.Version
		}
	}
	return ""
}

func TestVSphereDriversConfig(t *testing.T) {
	c := newDriverCase(t, "vsphere", bothDrivers)
	cloudConfig := func() map[string]string {
		return typed[corev1.ConfigMap](t, c.installed()["ConfigMap cloud-config"]).Data
	}

	assert.Equal(t, "PEM", cloudConfig()["ca.pem"])
	assert.YAMLEq(t, `
global: {secretName: vsphere-cloud-secret, secretNamespace: kube-system}
vcenter:
  vc.example.com: {server: vc.example.com, port: 8443, datacenters: [/DC0, /east/DC 1], caFile: /etc/cloud/ca.pem, ipFamily: [ipv4]}
nodes: {excludeInternalNetworkSubnetCidr: 192.0.2.10/32, excludeExternalNetworkSubnetCidr: 192.0.2.10/32}`, cloudConfig()["vsphere.conf"])
	assert.Equal(t, map[string]string{"server_0": "vc.example.com", "username_0": `corp\k8s`, "password_0": awkwardPassword}, c.files("vsphere-cloud-secret"))
	assert.Equal(t, map[string]string{"ca.pem": "PEM", "csi-vsphere.conf": `[Global]
cluster-id = "prod-d4b528942dbdf6cc"
ca-file = "/etc/cloud/ca.pem"

[VirtualCenter "vc.example.com"]
port = "8443"
datacenters = "/DC0,/east/DC 1"
user = "corp\\k8s"
password = " a\"b\\n;c #d\n[Global]\ninsecure-flag = true\t{{.x}} $(y): é\\"
`}, c.files("vsphere-config-secret"))

	site := c.live.LatheCluster.Status.SiteSettings
	delete(site, "ca")
	site["thumbprint"] = "12:34"
	assert.Contains(t, cloudConfig()["vsphere.conf"], `thumbprint: "12:34"`)
	assert.Contains(t, c.files("vsphere-config-secret")["csi-vsphere.conf"], "\nthumbprint = \"12:34\"\n\n[Virtual")
	site["insecure"] = "true"
	assert.Contains(t, cloudConfig()["vsphere.conf"], "insecureFlag: true")
	assert.Contains(t, c.files("vsphere-config-secret")["csi-vsphere.conf"], "\ninsecure-flag = \"true\"\n")
}

func TestOCIDriversConfig(t *testing.T) {
	const loadBalancer = "\nloadBalancer: {subnet1: ocid1.s, securityListManagementMode: None}"
	withKey := fmt.Sprintf(`
auth: {region: us-ashburn-1, tenancy: ocid1.t, user: ocid1.u, fingerprint: "12:34", key: "A\nB", passphrase: %q, key_passphrase: %[1]q}
compartment: ocid1.c
vcn: ocid1.v`, awkwardPassword)
	c := newDriverCase(t, "oci", bothDrivers)
	assert.YAMLEq(t, withKey+loadBalancer, c.files("oci-cloud-controller-manager")["cloud-provider.yaml"])
	assert.YAMLEq(t, withKey, c.files("oci-volume-provisioner")["config.yaml"])

	const asInstance = "useInstancePrincipals: true\nauth: {region: us-ashburn-1}\ncompartment: ocid1.c\nvcn: ocid1.v"
	c = newDriverCase(t, "oci", `{cloudController: {builtIn: true}, csi: {builtIn: true}, proxy: {url: "http://proxy:3128"}}`)
	assert.YAMLEq(t, asInstance+loadBalancer, c.files("oci-cloud-controller-manager")["cloud-provider.yaml"])
	assert.YAMLEq(t, asInstance, c.files("oci-volume-provisioner")["config.yaml"])
	for _, workload := range []string{"DaemonSet oci-cloud-controller-manager", "Deployment csi-oci-controller"} {
		assert.Contains(t, c.pod(workload).Spec.Containers[0].Env, corev1.EnvVar{Name: "HTTPS_PROXY", Value: "http://proxy:3128"})
	}
}

func TestKubeVirtDriversConfig(t *testing.T) {
	const manager = "kubevirt-cloud-controller-manager"
	c := newDriverCase(t, "kubevirt", bothDrivers)

	assert.Equal(t, hostKubeconfig, c.files(manager)["kubeconfig"])
	assert.YAMLEq(t, "{kubeconfig: /etc/cloud/kubeconfig, namespace: vms, instancesV2: {enabled: true, zoneAndRegionEnabled: false}}", c.files(manager)["cloud-config"])
	assert.Contains(t, c.pod("DaemonSet " + manager).Spec.Containers[0].Args, "--cluster-name=prod-7f3a")
	assert.Equal(t, map[string]string{"kubeconfig": hostKubeconfig}, c.files("kubevirt-csi-controller"))
	assert.Subset(t, c.pod("Deployment kubevirt-csi-controller").Spec.Containers[0].Args, []string{
		"--infra-cluster-kubeconfig=/etc/cloud/kubeconfig",
		"--infra-cluster-namespace=vms",
		"--infra-cluster-labels=cluster.x-k8s.io/cluster-name=prod-7f3a",
	})

	c.live.LatheCluster.Status.FailureDomains = []clusterv1.FailureDomain{{Name: "a", Attributes: map[string]string{corev1.LabelTopologyZone: "a"}}}
	assert.Contains(t, c.files(manager)["cloud-config"], "zoneAndRegionEnabled: true")
}

func TestNewCredentialsRestartOnlyTheDriversThatNeedIt(t *testing.T) {
	for backend, restarts := range map[string]map[string]bool{
		"vsphere":  {"Deployment vsphere-csi-controller": false, "DaemonSet vsphere-csi-node": false},
		"oci":      {"DaemonSet oci-cloud-controller-manager": true, "Deployment csi-oci-controller": true, "DaemonSet csi-oci-node": false},
		"kubevirt": {"DaemonSet kubevirt-cloud-controller-manager": true, "Deployment kubevirt-csi-controller": true, "DaemonSet kubevirt-csi-node": false},
	} {
		before := newDriverCase(t, backend, bothDrivers)
		after := newDriverCase(t, backend, bothDrivers)
		for _, key := range []string{"password", "key", "kubeconfig"} {
			after.login[key] = append(bytes.TrimSpace(after.login[key]), ' ')
		}

		for workload, want := range restarts {
			assert.Equal(t, want, !assert.ObjectsAreEqual(before.pod(workload), after.pod(workload)), workload)
		}
		assert.NotEqual(t, before.installed(), after.installed())
		offline := Render(after.plan, nil)
		assert.Equal(t, offline.ControlPlane, after.render().ControlPlane, "no machine rolls")
		assert.Equal(t, offline.Workers, after.render().Workers, "no machine rolls")
	}
}

// A difference here would upgrade the drivers of running clusters when Lathe is upgraded.
func TestTheDriversDefaultVersionsNeverChange(t *testing.T) {
	for version, want := range map[string][2]string{
		"v1.32.0": {"1.32.2", "v1.32.3"}, "v1.33.9": {"1.33.0", "v1.33.2"}, "v1.34.3": {"1.34.0", "v1.34.2"},
		"v1.35.1": {"1.35.1", "v1.35.0"}, "v1.36.0-rc.1": {"1.36.0", "v1.35.0"},
	} {
		at := func(backend string) *driverCase {
			c := newDriverCase(t, backend, "cloudController: {builtIn: true, credentials: {secretName: login}}")
			c.plan.Spec.Images[version] = c.plan.Spec.Images[c.plan.Spec.Version]
			c.plan.Spec.Version = version
			return c
		}
		assert.Equal(t, want[0], at("vsphere").chartVersion())
		assert.Equal(t, "ghcr.io/oracle/cloud-provider-oci:"+want[1], at("oci").pod("DaemonSet oci-cloud-controller-manager").Spec.Containers[0].Image)
	}

	images := func(backend string, workloads ...string) (names []string) {
		for _, workload := range workloads {
			for _, container := range newDriverCase(t, backend, bothDrivers).pod(workload).Spec.Containers {
				names = append(names, container.Image[strings.LastIndex(container.Image, "/")+1:])
			}
		}
		return names
	}
	assert.Equal(t, []string{"csi:1", "syncer:v3.7.3", "csi-provisioner:v4.0.1", "csi-attacher:v4.9.0", "csi-resizer:v1.12.0"},
		images("vsphere", "Deployment vsphere-csi-controller"))
	assert.Equal(t, []string{
		"kubevirt-cloud-controller-manager:v0.6.0", "csi:1", "csi-provisioner:v5.2.0", "csi-attacher:v4.9.0", "csi-resizer:v1.13.2",
		"csi:1", "csi-node-driver-registrar:v2.13.0",
	}, images("kubevirt", "DaemonSet kubevirt-cloud-controller-manager", "Deployment kubevirt-csi-controller", "DaemonSet kubevirt-csi-node"))
	c := newDriverCase(t, "vsphere", "csi: {builtIn: true, credentials: {secretName: login}}")
	assert.Equal(t, "registry.k8s.io/csi-vsphere/driver:v3.7.3", c.pod("DaemonSet vsphere-csi-node").Spec.Containers[0].Image)
}

func TestTheCloudControllerIsNeverNewerThanTheControlPlane(t *testing.T) {
	c := newDriverCase(t, "vsphere", bothDrivers)
	c.live.Version = "v1.33.4"
	assert.Equal(t, "1.33.0", c.chartVersion())
	c.live.Version = c.plan.Spec.Version
	assert.Equal(t, "1.34.0", c.chartVersion())
	c.plan.Spec.CloudController.Helm = &infrav1.Chart{Version: "1.34.7"}
	assert.Equal(t, "1.34.7", c.chartVersion())
}

func TestADriversConfigIsLeftOutWithoutTheSiteOrTheSecret(t *testing.T) {
	c := newDriverCase(t, "oci", bothDrivers)
	secrets := map[string]map[string][]byte{"login": c.login}
	for _, objects := range []*Objects{Render(c.plan, secrets), RenderLive(c.plan, nil, c.live)} {
		assert.Empty(t, objects.Findings)
		assert.Equal(t, []string{"plan-oci-cloud-controller-config", "plan-oci-csi-config"}, objects.LeftOut)
		assert.Len(t, objects.Addons, len(c.render().Addons)-2)
	}
}

func TestMistakesInBuiltInDrivers(t *testing.T) {
	const (
		login    = "builtIn: true, credentials: {secretName: login}"
		inSecret = "spec.cloudController.credentials.secretName: in Secret login, the key "
		manager  = "cloudController: {" + login + "}"
		future   = "\nversion: v1.99.0\nimages: {v1.99.0: {ubuntu: a}}"
	)
	for _, row := range []struct{ backend, spec, key, value, want string }{
		{backend: "vsphere", spec: "csi: {builtIn: true}", want: "spec.csi.credentials: must name a Secret with username and password"},
		{backend: "vsphere", spec: "csi: {builtIn: true, credentials: {secretName: login, namespace: a}}", want: "spec.csi.credentials.namespace: cannot"},
		{backend: "vsphere", spec: manager + "\nsite: {secretName: login}", want: "spec.cloudController.credentials.secretName: is a site's"},
		{backend: "vsphere", spec: "csi: {" + login + ", helm: {version: '1'}}", want: "spec.csi.helm: cannot go with builtIn"},
		{backend: "vsphere", spec: "csi: {" + login + ", images: {drivr: a}}", want: `spec.csi.images: has "drivr", and this driver has only attacher, driver,`},
		{backend: "vsphere", spec: "csi: {manifests: [{kind: Secret, name: a}], images: {driver: a}}", want: "spec.csi.images: needs builtIn"},
		{backend: "vsphere", spec: "csi: {builtIn: false}", want: "spec.csi: needs exactly one of helm and manifests, or builtIn"},
		{backend: "vsphere", spec: "cloudController: {" + login + ", images: {driver: a}}", want: "spec.cloudController.images: cannot be set"},
		{backend: "vsphere", spec: "cloudController: {" + login + ", helm: {namespace: a}}", want: "spec.cloudController.helm: takes only"},
		{backend: "vsphere", spec: manager + future, want: "spec.cloudController.helm.version: is required, since Lathe has no default for Kubernetes 1.99"},
		{backend: "oci", spec: manager + future, want: "spec.cloudController.images.driver: is required"},
		{backend: "oci", spec: "csi: {builtIn: true}", want: "spec.csi.builtIn: needs spec.cloudController"},
		{backend: "kubevirt", spec: "csi: {" + login + "}", want: "spec.csi.images.driver: is required"},

		{"vsphere", manager, "password", "", inSecret + "password is missing or empty"},
		{"vsphere", manager, "password", "planted\xff", inSecret + "password is not text"},
		{"vsphere", "csi: {" + login + "}", "password", "planted\rmore", "the key password has a carriage return"},
		{"vsphere", "csi: {" + login + "}", "username", "planted", "the key username must have the form USER@DOMAIN"},
		{"oci", manager, "fingerprint", "", inSecret + "fingerprint is missing"},
		{"oci", manager, "key", strings.Repeat("planted", 10000), inSecret + "key has more than 65536 bytes"},
		{"kubevirt", manager, "kubeconfig", "planted", inSecret + "kubeconfig does not hold a kubeconfig"},
		{"kubevirt", manager, "kubeconfig", "current-context: planted", inSecret + "kubeconfig needs a current context"},
		{"kubevirt", manager, "kubeconfig", strings.Replace(hostKubeconfig, "token:", "tokenFile:", 1), inSecret + "kubeconfig names a file"},
	} {
		c := newDriverCase(t, row.backend, row.spec)
		c.login[row.key] = []byte(row.value)
		c.live = Live{}

		findings := c.render().Findings

		require.Len(t, findings, 1, row.want)
		assert.Contains(t, findings[0].Field+": "+findings[0].Message, row.want)
		assert.NotContains(t, findings[0].Message, "planted")
	}
}

// A cloud controller deletes the Nodes whose machines it does not find.
func TestABuiltInDriverRefusesMachinesElsewhere(t *testing.T) {
	for _, move := range []func(*infrav1.LatheMachineSpec){
		func(machine *infrav1.LatheMachineSpec) { machine.Scope = "other" },
		func(machine *infrav1.LatheMachineSpec) { machine.Site = &infrav1.Site{Name: "other"} },
	} {
		c := newDriverCase(t, "kubevirt", "cloudController: {builtIn: true, credentials: {secretName: login}}")
		move(&c.plan.Spec.Workers[0].Machine)

		assert.Equal(t, []infrav1.Finding{{
			Field:   "spec.cloudController.builtIn",
			Message: "serves only the plan's own site and scope, and spec.workers[0].machine has another",
		}}, c.render().Findings)
	}
}

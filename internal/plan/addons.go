package plan

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan/driver"
)

// nestedTunnelPort is the CNI's tunnel port in a cluster whose machines are pods of another cluster. It avoids 8472, 4789
// and 6081, because the outer cluster's CNI would take traffic on those ports for its own.
const nestedTunnelPort = 8223

// CNIName returns the name of the HelmChartProxy or ClusterResourceSet that installs a plan's CNI.
func CNIName(plan string) string { return plan + "-cni" }

// Secrets returns the names of the Secrets with the credentials of a plan's cloud controller, CSI driver and mirrors.
func Secrets(spec infrav1.LatheClusterPlanSpec) (names []string) {
	for _, wanted := range []*infrav1.Driver{spec.CloudController, spec.CSI} {
		if wanted != nil && wanted.Credentials != nil && !slices.Contains(names, wanted.Credentials.SecretName) {
			names = append(names, wanted.Credentials.SecretName)
		}
	}
	for _, mirror := range spec.RegistryMirrors {
		if mirror.SecretName != "" && !slices.Contains(names, mirror.SecretName) {
			names = append(names, mirror.SecretName)
		}
	}
	return names
}

// Sites returns the plan's site, and that of each group of worker nodes that has its own.
func Sites(spec infrav1.LatheClusterPlanSpec) []*infrav1.Site {
	sites := []*infrav1.Site{&spec.Site}
	for _, workers := range spec.Workers {
		if workers.Machine.Site != nil {
			sites = append(sites, workers.Machine.Site)
		}
	}
	return sites
}

func (r renderer) isSitesSecret(name string) bool {
	return slices.ContainsFunc(Sites(r.spec), func(site *infrav1.Site) bool { return site.SecretName == name })
}

func (r renderer) addons() {
	r.cni()
	if backends := r.backends(); r.spec.CloudController != nil && len(backends) > 1 {
		r.addFinding(
			"spec.cloudController",
			"would delete the Nodes that it does not know, and the plan has machines on %s",
			strings.Join(backends, " and "),
		)
	}
	r.driver("spec.cloudController", r.plan.Name+"-cloud-controller", r.spec.CloudController, driver.CloudControllers)
	r.driver("spec.csi", r.plan.Name+"-csi", r.spec.CSI, driver.CSIDrivers)
}

func (r renderer) cni() {
	const path = "spec.cni"
	wanted := r.spec.CNI
	values := map[string]any{}
	if wanted.None {
		if wanted.Helm != nil || len(wanted.Manifests) > 0 || wanted.DaemonSet != "" {
			r.addFinding(path+".none", "cannot go with any other field")
		}
		return
	}
	r.DaemonSet = wanted.DaemonSet
	if wanted.Helm == nil && len(wanted.Manifests) == 0 {
		wanted.Helm = &infrav1.Chart{}
	}
	if chart := wanted.Helm; chart != nil && chart.Name == "" {
		chart.Name = "cilium"
		chart.RepoURL = cmp.Or(chart.RepoURL, "https://helm.cilium.io")
		chart.Version = cmp.Or(chart.Version, r.defaults.CiliumVersion)
		namespace := cmp.Or(chart.Namespace, metav1.NamespaceSystem)
		r.DaemonSet = cmp.Or(r.DaemonSet, namespace+"/cilium")
		// rollOutCiliumPods restarts the agents when a setting changes.
		values = map[string]any{
			"ipam":              map[string]any{"mode": "kubernetes"},
			"operator":          map[string]any{"replicas": 1},
			"rollOutCiliumPods": true,
		}
		if r.nested() {
			values["tunnelPort"] = nestedTunnelPort
		}
	}
	if !hasOneSource(wanted.Addon) {
		r.addFinding(path, "needs exactly one of helm and manifests")
	}
	r.install(path, CNIName(r.plan.Name), wanted.Addon, values, nil)
}

// driver installs a cloud controller or a CSI driver. builtIn has the platforms' own, by backend.
func (r renderer) driver(path, name string, wanted *infrav1.Driver, builtIn map[string]driver.Driver) {
	if wanted == nil {
		return
	}
	credentials := wanted.Credentials
	if credentials != nil && r.isSitesSecret(credentials.SecretName) {
		r.addFinding(
			path+".credentials.secretName",
			"is a site's, which can make machines; give the cluster credentials of its own",
		)
	}
	if wanted.BuiltIn {
		r.builtInDriver(path, name, wanted, builtIn)
		return
	}
	if !hasOneSource(wanted.Addon) {
		r.addFinding(path, "needs exactly one of helm and manifests, or builtIn")
	}
	if len(wanted.Images) > 0 {
		r.addFinding(path+".images", "needs builtIn")
	}
	var first []addonsv1.ResourceRef
	if credentials != nil {
		first = []addonsv1.ResourceRef{{Kind: "Secret", Name: name + "-copy"}}
		if data, read := r.secrets[credentials.SecretName]; read {
			r.Addons = append(r.Addons, r.object(Secret, first[0].Name, resourceSetSecret(copyOf(credentials, data))))
		}
	}
	r.install(path, name, wanted.Addon, map[string]any{}, first)
}

func hasOneSource(addon infrav1.Addon) bool { return (addon.Helm != nil) != (len(addon.Manifests) > 0) }

// copyOf returns the objects that put a driver's credentials into the workload cluster.
func copyOf(credentials *infrav1.Credentials, data map[string][]byte) []runtime.Object {
	namespace := cmp.Or(credentials.Namespace, metav1.NamespaceSystem)
	objects := []runtime.Object{&corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: credentials.SecretName},
		Data:       data,
	}}
	if namespace != metav1.NamespaceSystem {
		objects = append(objects, &unstructured.Unstructured{
			Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": namespace}},
		})
	}
	return objects
}

// resourceSetSecret returns a Secret from which a ClusterResourceSet applies objects to the workload cluster.
func resourceSetSecret(objects []runtime.Object) *corev1.Secret {
	text, _ := json.Marshal(objects) // These always encode.
	return &corev1.Secret{Type: addonsv1.ClusterResourceSetSecretType, Data: map[string][]byte{"objects.json": text}}
}

// install adds the objects that install an add-on: a HelmChartProxy for a chart, or a ClusterResourceSet for manifests.
// The resources in first go before the add-on's manifests, and get a ClusterResourceSet even if the add-on is a chart.
func (r renderer) install(path, name string, addon infrav1.Addon, values map[string]any, first []addonsv1.ResourceRef) {
	if resources := append(first, addon.Manifests...); len(resources) > 0 {
		r.Addons = append(r.Addons, r.object(ResourceSet, name, &addonsv1.ClusterResourceSet{Spec: addonsv1.ClusterResourceSetSpec{
			ClusterSelector: r.clusterSelector(),
			Resources:       resources,
			Strategy:        string(addonsv1.ClusterResourceSetStrategyReconcile),
		}}))
	}
	chart := addon.Helm
	if chart == nil {
		return
	}
	if chart.Name == "" || chart.RepoURL == "" || chart.Version == "" {
		r.addFinding(path+".helm", "needs a repoURL, a name and a version")
	}
	if chart.Values != nil {
		var given map[string]any
		if err := kubejson.Unmarshal(chart.Values.Raw, &given); err != nil {
			r.addFinding(path+".helm.values", "%v", err)
		}
		mergeValues(values, given)
	}
	text, _ := json.Marshal(values) // It was read from JSON.
	r.Addons = append(r.Addons, r.object(HelmChartProxy, name, &helmChartProxy{Spec: chartSpec{
		ClusterSelector: r.clusterSelector(),
		RepoURL:         chart.RepoURL,
		ChartName:       chart.Name,
		ReleaseName:     chart.Name,
		Version:         chart.Version,
		Namespace:       cmp.Or(chart.Namespace, metav1.NamespaceSystem),
		// The Helm add-on provider runs this as a Go template, so any braces in the values are escaped.
		ValuesTemplate: strings.ReplaceAll(string(text), "{{", `{{"{{"}}`),
	}}))
}

type helmChartProxy struct {
	Spec chartSpec `json:"spec"`
}

type chartSpec struct {
	ClusterSelector metav1.LabelSelector `json:"clusterSelector"`
	RepoURL         string               `json:"repoURL"`
	ChartName       string               `json:"chartName"`
	ReleaseName     string               `json:"releaseName"`
	Version         string               `json:"version"`
	Namespace       string               `json:"namespace"`
	ValuesTemplate  string               `json:"valuesTemplate"`
}

// mergeValues merges over into base. Maps are merged key by key, and any other value replaces the one in base.
func mergeValues(base, over map[string]any) {
	for key, value := range over {
		below, wasMap := base[key].(map[string]any)
		if above, isMap := value.(map[string]any); wasMap && isMap {
			mergeValues(below, above)
		} else {
			base[key] = value
		}
	}
}

// Package plan turns a LatheClusterPlan into Cluster API's objects, and into the requests that validate it. It reads
// no cluster.
package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// Label is the label that has the plan's name on each of its objects.
const Label = "lathe.cluster.x-k8s.io/plan"

// The kinds that a plan makes or reads.
var (
	Cluster             = clusterv1.GroupVersion.WithKind("Cluster")
	MachineDeployment   = clusterv1.GroupVersion.WithKind("MachineDeployment")
	MachineSet          = clusterv1.GroupVersion.WithKind("MachineSet")
	MachineHealthCheck  = clusterv1.GroupVersion.WithKind("MachineHealthCheck")
	KubeadmControlPlane = controlplanev1.GroupVersion.WithKind("KubeadmControlPlane")
	ConfigTemplate      = bootstrapv1.GroupVersion.WithKind("KubeadmConfigTemplate")
	LatheCluster        = infrav1.GroupVersion.WithKind("LatheCluster")
	MachineTemplate     = infrav1.GroupVersion.WithKind("LatheMachineTemplate")
	RemediationTemplate = infrav1.GroupVersion.WithKind("LatheRemediationTemplate")
	ResourceSet         = addonsv1.GroupVersion.WithKind("ClusterResourceSet")
	HelmChartProxy      = schema.GroupVersionKind{Group: addonsv1.GroupVersion.Group, Version: "v1alpha1", Kind: "HelmChartProxy"}
	Secret              = corev1.SchemeGroupVersion.WithKind("Secret")
)

// Defaults are the versions and timings that a new cluster gets. They are saved in its plan's spec.made, so a later
// change here does not affect it.
var Defaults = infrav1.Made{
	// Cilium 1.19 is tested with Kubernetes 1.32 to 1.35.
	CiliumVersion: "1.19.11",
	KubeVIPImage:  "ghcr.io/kube-vip/kube-vip:v0.8.9",
	// kube-vip exits when it loses its lease, and with its own timings a brief etcd stall is enough for that.
	KubeVIPLease: infrav1.KubeVIPLease{DurationSeconds: 15, RenewDeadlineSeconds: 10, RetryPeriodSeconds: 2},
}

// platform is what a cluster needs because of where its machines are. A backend without a row needs nothing.
type platform struct {
	// virtualIP is true where nothing else serves the endpoint.
	virtualIP bool
	// nested is true where the machines are pods of another cluster, whose address ranges and tunnel port are taken.
	nested bool
}

var platforms = map[string]platform{"vsphere": {virtualIP: true}, "kubevirt": {nested: true}}

// Objects are the objects that a plan makes, by phase, in the order in which to apply them.
type Objects struct {
	Infrastructure                *unstructured.Unstructured
	ControlPlane, Addons, Workers []*unstructured.Unstructured
	// DaemonSet is the NAMESPACE/NAME of the DaemonSet that shows whether the CNI is ready, or "" if there is none.
	DaemonSet string
	// Findings has the mistakes that were found without asking a site. If there are any, do not apply the objects.
	Findings []infrav1.Finding
	// Outgoing is set by Adjust. It names the MachineDeployments that the plan no longer has, but that must stay until
	// the rest of their group is ready.
	Outgoing []string
	// LeftOut names the Secrets with built-in drivers' config that are not in Addons, for want of the site's settings or
	// the credentials.
	LeftOut []string

	groups []machineGroup
	// workerGroups and workerHealthChecks point to objects that are also in Workers and ControlPlane.
	workerGroups       []workerGroup
	workerHealthChecks []workerHealthCheck
}

// All returns every object, in the order in which to apply them.
func (o *Objects) All() []*unstructured.Unstructured {
	return slices.Concat([]*unstructured.Unstructured{o.Infrastructure}, o.ControlPlane, o.Addons, o.Workers)
}

type renderer struct {
	*Objects
	plan     *infrav1.LatheClusterPlan
	spec     infrav1.LatheClusterPlanSpec
	defaults infrav1.Made
	// secrets has the data of the Secrets that the plan names, by name.
	secrets map[string]map[string][]byte
	live    Live

	clusterNetwork clusterv1.ClusterNetwork
	settings       guestSettings
}

// Render returns the objects that a plan makes. They must be the same for the same plan in every release, since a
// difference would roll users' machines. A driver's credentials are left out unless secrets has them.
func Render(plan *infrav1.LatheClusterPlan, secrets map[string]map[string][]byte) *Objects {
	return RenderLive(plan, secrets, Live{})
}

// RenderLive is Render with the built-in drivers' config.
func RenderLive(plan *infrav1.LatheClusterPlan, secrets map[string]map[string][]byte, live Live) *Objects {
	r := renderer{
		Objects:  &Objects{},
		plan:     plan,
		spec:     *plan.Spec.DeepCopy(),
		defaults: *cmp.Or(plan.Spec.Made, &Defaults),
		secrets:  secrets,
		live:     live,
	}
	if r.spec.Endpoint.Host != "" {
		r.spec.Endpoint.Port = cmp.Or(r.spec.Endpoint.Port, apiServerPort)
	}
	if len(r.spec.Images[r.spec.Version]) == 0 {
		r.addFinding("spec.images", "has no images for %s, and the kubelet is baked into them", r.spec.Version)
	}
	r.clusterNetwork = r.network()
	r.settings = r.guestSettings()
	r.Infrastructure = r.object(LatheCluster, plan.Name, &infrav1.LatheCluster{Spec: r.clusterSpec()})
	r.controlPlane()
	for i, workers := range r.spec.Workers {
		r.workers(fmt.Sprintf("spec.workers[%d]", i), workers)
	}
	r.checkDeploymentCount()
	r.healthChecks()
	r.addons()
	return r.Objects
}

func (r renderer) clusterSpec() infrav1.LatheClusterSpec {
	return infrav1.LatheClusterSpec{
		Site:                 r.spec.Site,
		Scope:                r.spec.Scope,
		Blocks:               r.spec.Blocks,
		ControlPlaneEndpoint: r.spec.Endpoint,
	}
}

func (r renderer) addFinding(field, format string, args ...any) {
	r.Findings = append(r.Findings, infrav1.Finding{Field: field, Message: fmt.Sprintf(format, args...)})
}

// backends returns each backend that the plan uses once, starting with the control plane's.
func (r renderer) backends() []string {
	all := []string{r.spec.ControlPlane.Machine.Blocks.Backend()}
	for _, workers := range r.spec.Workers {
		if backend := workers.Machine.Blocks.Backend(); !slices.Contains(all, backend) {
			all = append(all, backend)
		}
	}
	return all
}

func (r renderer) nested() bool {
	return slices.ContainsFunc(r.backends(), func(backend string) bool { return platforms[backend].nested })
}

// object converts a typed object to an unstructured one without status, and sets its kind, name and labels.
func (r renderer) object(kind schema.GroupVersionKind, name string, typed any) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		r.addFinding("spec", "%s %s: %v", kind.Kind, name, err)
	}
	delete(content, "status")
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(kind)
	object.SetNamespace(r.plan.Namespace)
	object.SetName(name)
	labels := map[string]string{Label: r.plan.Name, clusterv1.ClusterNameLabel: r.plan.Name}
	if filter := r.plan.Labels[clusterv1.WatchLabel]; filter != "" {
		labels[clusterv1.WatchLabel] = filter
	}
	object.SetLabels(labels)
	return object
}

// template is like object, but ends the name with a hash of the spec. So a change makes a new template, which starts a
// rollout.
func (r renderer) template(kind schema.GroupVersionKind, prefix string, typed any) *unstructured.Unstructured {
	object := r.object(kind, prefix, typed)
	object.SetName(prefix + "-" + manifest.Digest(object.Object["spec"])[:8])
	return object
}

func referenceTo(object *unstructured.Unstructured) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{
		APIGroup: object.GroupVersionKind().Group,
		Kind:     object.GetKind(),
		Name:     object.GetName(),
	}
}

func (r renderer) clusterSelector() metav1.LabelSelector {
	return metav1.LabelSelector{MatchLabels: map[string]string{Label: r.plan.Name}}
}

// Find returns the first object of a kind. It panics if there is none.
func (o *Objects) Find(kind schema.GroupVersionKind) *unstructured.Unstructured {
	all := o.All()
	return all[slices.IndexFunc(all, func(object *unstructured.Unstructured) bool { return object.GroupVersionKind() == kind })]
}

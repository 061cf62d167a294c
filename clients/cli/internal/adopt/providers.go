package adopt

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// provider is an old provider, by the prefix of its kinds.
type provider string

const (
	kubevirt provider = "Kubevirt"
	oci      provider = "OCI"
	vsphere  provider = "VSphere"
)

var providers = []provider{kubevirt, oci, vsphere}

// infraGroup is the API group of Lathe and of all the old providers.
var infraGroup = infrav1.GroupVersion.Group

func infraKind(kind string) schema.GroupKind { return schema.GroupKind{Group: infraGroup, Kind: kind} }

// kind returns the provider's kind that ends in suffix, such as "Machine".
func (p provider) kind(suffix string) schema.GroupKind { return infraKind(string(p) + suffix) }

// activeKinds are the kinds for which the provider creates and deletes things, each owner before what it owns.
func (p provider) activeKinds() []schema.GroupKind {
	kinds := []schema.GroupKind{p.kind("Cluster"), p.kind("Machine")}
	if p == vsphere {
		kinds = append(kinds, p.kind("VM"))
	}
	return kinds
}

// providerOf returns the provider of an infrastructure cluster's kind, or "".
func providerOf(cluster schema.GroupKind) provider {
	for _, p := range providers {
		if cluster == p.kind("Cluster") {
			return p
		}
	}
	return ""
}

func isLathes(ref reference) bool {
	return ref.APIGroup == infraGroup && strings.HasPrefix(ref.Kind, "Lathe")
}

func isTemplate(object *unstructured.Unstructured) bool {
	return strings.HasSuffix(object.GetKind(), "Template")
}

func referenceTo(object *unstructured.Unstructured) reference {
	return reference{APIGroup: object.GroupVersionKind().Group, Kind: object.GetKind(), Name: object.GetName()}
}

// finalizerOf returns the old provider's finalizer on one of its own objects.
func finalizerOf(object *unstructured.Unstructured) string {
	return strings.ToLower(object.GetKind()) + "." + infraGroup
}

// whatStays lists what the old provider has made or used for a cluster, and Lathe never deletes.
func whatStays(cluster *unstructured.Unstructured) (all []string) {
	addIfSet := func(format, value string) {
		if value != "" {
			all = append(all, fmt.Sprintf(format, value))
		}
	}
	switch providerOf(cluster.GroupVersionKind().GroupKind()) {
	case kubevirt:
		// The provider makes no Service for a cluster that something else manages.
		if _, isExternal := cluster.GetAnnotations()[clusterv1.ManagedByAnnotation]; !isExternal {
			name := cmp.Or(cluster.GetLabels()[clusterv1.ClusterNameLabel], cluster.GetName())
			addIfSet("the Service %s-lb beside the VMs, which is the cluster's endpoint", name)
		}
		all = append(all, "any object beside the VMs with the label capk.cluster.x-k8s.io/template-kind=extra-resource")
		addIfSet("the Secret %s, with the infrastructure cluster's kubeconfig", textAt(cluster, "spec", "infraClusterSecretRef", "name"))
	case oci:
		addIfSet("the network %s, with its subnets, gateways, route tables and security groups", textAt(cluster, "spec", "networkSpec", "vcn", "id"))
		addIfSet("the load balancer %s, which is the cluster's endpoint; Lathe only adds and removes its members",
			textAt(cluster, "spec", "networkSpec", "apiServerLoadBalancer", "loadBalancerId"))
		addIfSet("the Secret of OCIClusterIdentity %s", textAt(cluster, "spec", "identityRef", "name"))
	case vsphere:
		addIfSet("the endpoint's address, %s", textAt(cluster, "spec", "controlPlaneEndpoint", "host"))
		modules, _, _ := unstructured.NestedSlice(cluster.Object, "spec", "clusterModules")
		for _, module := range modules {
			if fields, ok := module.(map[string]any); ok {
				addIfSet("the cluster module %s in vCenter", textAt(&unstructured.Unstructured{Object: fields}, "moduleUUID"))
			}
		}
		if textAt(cluster, "spec", "identityRef", "kind") == "Secret" {
			addIfSet("the Secret %s, with the credentials", textAt(cluster, "spec", "identityRef", "name"))
		} else {
			addIfSet("the Secret of VSphereClusterIdentity %s", textAt(cluster, "spec", "identityRef", "name"))
		}
	}
	return all
}

func (r *run) printWhatStays(cluster *unstructured.Unstructured) {
	r.printList("These stay yours. Lathe never deletes them, so remove them once the cluster is gone", whatStays(cluster))
}

// backend returns the name of Lathe's backend for the provider's platform.
func (p provider) backend() string { return strings.ToLower(string(p)) }

func (j *journal) provider() provider { return providerOf(j.Old[0].GroupVersionKind().GroupKind()) }

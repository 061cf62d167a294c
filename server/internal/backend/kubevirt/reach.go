package kubevirt

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// referenceAnnotations name a network or a volume, as "namespace/name". KubeVirt and CDI pass them on to pods
// and claims.
var referenceAnnotations = []string{networksAnnotation, defaultNetworkAnnotation, cloneAnnotation}

// checkNamespaces refuses the fields that are known to reach into another namespace, unless the site shares it.
func (b *builder) checkNamespaces() {
	for _, network := range b.instance().items("networks") {
		b.reach(network.at("multus"), "networkName", namespacesIn(network.at("multus").text("networkName"))...)
	}
	annotated := []tree{b.vm.at("metadata"), b.vm.at("spec", "template", "metadata")}
	for _, disk := range b.vm.at("spec").items("dataVolumeTemplates") {
		annotated = append(annotated, disk.at("metadata"))
		spec := disk.at("spec")
		for _, source := range []tree{
			spec.at("source", "pvc"), spec.at("source", "snapshot"), spec.at("sourceRef"),
			spec.at("pvc", "dataSourceRef"), spec.at("storage", "dataSourceRef"),
		} {
			b.reach(source, "namespace", source.text("namespace"))
		}
	}
	for _, metadata := range annotated {
		for _, key := range referenceAnnotations {
			b.reach(metadata, fmt.Sprintf("annotations[%q]", key), namespacesIn(metadata.at("annotations").text(key))...)
		}
	}
}

func (b *builder) reach(holder tree, key string, namespaces ...string) {
	for _, namespace := range namespaces {
		switch {
		case namespace == "" || mayReach(b.req, b.shared, namespace):
		case shares(b.shared, namespace):
			holder.refuse(key, "names namespace %q, which could be another tenant's, so the site must list it in full under sharedNamespaces", namespace)
		default:
			holder.refuse(key, "names namespace %q, which the site does not list under sharedNamespaces", namespace)
		}
	}
}

// mayReach reports whether a machine's template may name objects in a namespace. A pattern in sharedNamespaces does not
// share another tenant's namespace.
func mayReach(req backend.CreateRequest, shared []string, namespace string) bool {
	if namespace == req.Scope {
		return true
	}
	owners := req.Bounds.Scopes
	return shares(shared, namespace) && (owners == nil || !owners.IsAnotherTenants(namespace, shared))
}

func shares(patterns []string, namespace string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, namespace) // The site's rules allow no bad pattern.
		return matched
	})
}

// namespacedName is a network or claim that an annotation names. Namespace is empty for the machine's own.
type namespacedName struct{ Namespace, Name string }

func (n namespacedName) String() string { return strings.TrimPrefix(n.Namespace+"/"+n.Name, "/") }

// referencesIn parses Multus network references, which are either JSON or a comma-separated list such as
// "namespace/name@interface, name".
func referencesIn(value string) (references []namespacedName) {
	var single namespacedName
	var list []namespacedName
	if err := json.Unmarshal([]byte(value), &single); err == nil {
		list = []namespacedName{single}
	} else if err := json.Unmarshal([]byte(value), &list); err != nil {
		for item := range strings.SplitSeq(value, ",") {
			list = append(list, namespacedName{Name: item})
		}
	}
	for _, one := range list {
		namespace, name, qualified := strings.Cut(one.Name, "/")
		if !qualified {
			namespace, name = one.Namespace, one.Name
		}
		name, _, _ = strings.Cut(name, "@")
		name = strings.TrimSpace(name)
		references = append(references, namespacedName{Namespace: strings.TrimSpace(namespace), Name: name})
		if qualified && one.Namespace != "" {
			// It gives two namespaces, and either might be used.
			references = append(references, namespacedName{Namespace: one.Namespace, Name: name})
		}
	}
	return references
}

func namespacesIn(value string) (namespaces []string) {
	for _, reference := range referencesIn(value) {
		namespaces = append(namespaces, reference.Namespace)
	}
	return namespaces
}

package kubevirt

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
)

// referenceAnnotations name a network or a volume, as "namespace/name". KubeVirt and CDI pass them on to pods
// and claims.
var referenceAnnotations = []string{"k8s.v1.cni.cncf.io/networks", "v1.multus-cni.io/default-network", "k8s.io/CloneRequest"}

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
		if namespace != "" && namespace != b.req.Scope && !shares(b.shared, namespace) {
			holder.refuse(key, "names namespace %q, which the site does not list under sharedNamespaces", namespace)
		}
	}
}

func shares(patterns []string, namespace string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, namespace) // The site's rules allow no bad pattern.
		return matched
	})
}

// namespacesIn returns the namespaces in a Multus network reference, which is either JSON or a comma-separated list of
// names.
func namespacesIn(references string) (namespaces []string) {
	type reference struct{ Name, Namespace string }
	var single reference
	var list []reference
	if err := json.Unmarshal([]byte(references), &single); err == nil {
		list = []reference{single}
	} else if err := json.Unmarshal([]byte(references), &list); err != nil {
		for name := range strings.SplitSeq(references, ",") {
			list = append(list, reference{Name: name})
		}
	}
	for _, one := range list {
		namespaces = append(namespaces, one.Namespace)
		if namespace, _, qualified := strings.Cut(one.Name, "/"); qualified {
			namespaces = append(namespaces, strings.TrimSpace(namespace))
		}
	}
	return namespaces
}

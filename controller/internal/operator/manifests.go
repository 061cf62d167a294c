package operator

import (
	"io/fs"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/deploy"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

const (
	// revisionAnnotation counts the changes to deploy/managed, and so tells an older release's objects from a newer one's.
	revisionAnnotation = "lathe.cluster.x-k8s.io/revision"
	// defaultNamespace is the one that the manifests are written for.
	defaultNamespace = "lathe-system"
)

// manifests has the objects of deploy/managed, as kustomize and clusterctl would install them.
type manifests struct {
	objects []*unstructured.Unstructured
	// labels are on every one of the objects.
	labels   map[string]string
	revision int
}

func readManifests(o Options) (*manifests, error) {
	text, err := fs.ReadFile(deploy.Files, "managed/kustomization.yaml")
	if err != nil {
		return nil, err
	}
	var kustomization struct {
		Resources         []string
		Labels            []struct{ Pairs map[string]string }
		CommonAnnotations map[string]string
	}
	if err := yaml.Unmarshal(text, &kustomization); err != nil {
		return nil, err
	}
	m := &manifests{labels: kustomization.Labels[0].Pairs, revision: revisionOf(kustomization.CommonAnnotations)}
	for _, name := range kustomization.Resources {
		objects, err := manifest.ReadFile(deploy.Files, "managed/"+name)
		if err != nil {
			return nil, err
		}
		m.objects = append(m.objects, objects...)
	}
	for _, object := range m.objects {
		replaceNamespace(object.Object, o.Namespace)
		object.SetLabels(labels.Merge(object.GetLabels(), m.labels))
		annotations := labels.Merge(object.GetAnnotations(), kustomization.CommonAnnotations)
		if o.CertManager && isWebhookConfiguration(object) {
			annotations["cert-manager.io/inject-ca-from"] = o.Namespace + "/lathe-webhooks"
		}
		object.SetAnnotations(annotations)
	}
	return m, nil
}

// replaceNamespace changes every mention of the default namespace in a JSON value, as clusterctl's --target-namespace does.
func replaceNamespace(node any, namespace string) any {
	switch node := node.(type) {
	case string:
		if node == defaultNamespace {
			return namespace
		}
	case map[string]any:
		for key, value := range node {
			node[key] = replaceNamespace(value, namespace)
		}
	case []any:
		for i, value := range node {
			node[i] = replaceNamespace(value, namespace)
		}
	}
	return node
}

// find returns nil if the manifests have no such object.
func (m *manifests) find(kind, name string) *unstructured.Unstructured {
	for _, object := range m.objects {
		if object.GetKind() == kind && object.GetName() == name {
			return object
		}
	}
	return nil
}

func (m *manifests) webhookConfigurations() []*unstructured.Unstructured {
	var configurations []*unstructured.Unstructured
	for _, object := range m.objects {
		if isWebhookConfiguration(object) {
			configurations = append(configurations, object)
		}
	}
	return configurations
}

func isWebhookConfiguration(object *unstructured.Unstructured) bool {
	return object.Object["webhooks"] != nil
}

// revisionOf returns 0, which is older than every release, if the annotation is missing or is not a number.
func revisionOf(annotations map[string]string) int {
	revision, _ := strconv.Atoi(annotations[revisionAnnotation])
	return revision
}

// isFromNewerRelease reports whether a later release than the operator's own has written the object.
func (m *manifests) isFromNewerRelease(object metav1.Object) bool {
	return revisionOf(object.GetAnnotations()) > m.revision
}

// isFromOlderRelease reports whether an earlier release of Lathe installed the object.
func (m *manifests) isFromOlderRelease(object metav1.Object) bool {
	isLathes := labels.SelectorFromSet(m.labels).Matches(labels.Set(object.GetLabels()))
	return isLathes && revisionOf(object.GetAnnotations()) < m.revision
}

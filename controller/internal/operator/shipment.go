package operator

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/deploy"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

const (
	// revisionKey counts the changes to deploy/managed, and so tells an older release's objects from a newer one's.
	revisionKey      = "lathe.cluster.x-k8s.io/revision"
	shippedNamespace = "lathe-system"
)

// shipment is deploy/managed, as kustomize and clusterctl would install it.
type shipment struct {
	objects  []*unstructured.Unstructured
	labels   map[string]string
	revision int
}

func readShipment(o Options) (*shipment, error) {
	var kustomization struct {
		Resources         []string
		Labels            []struct{ Pairs map[string]string }
		CommonAnnotations map[string]string
	}
	text, err := fs.ReadFile(deploy.Files, "managed/kustomization.yaml")
	if err = errors.Join(err, yaml.Unmarshal(text, &kustomization)); err != nil {
		return nil, err
	}
	s := &shipment{labels: kustomization.Labels[0].Pairs, revision: revisionOf(kustomization.CommonAnnotations)}
	for _, name := range kustomization.Resources {
		objects, err := manifest.ReadFile(deploy.Files, "managed/"+name)
		if err != nil {
			return nil, err
		}
		s.objects = append(s.objects, objects...)
	}
	for _, object := range s.objects {
		relocate(object.Object, o.Namespace)
		object.SetLabels(merged(object.GetLabels(), s.labels))
		object.SetAnnotations(merged(object.GetAnnotations(), kustomization.CommonAnnotations))
		if o.CertManager && object.Object["webhooks"] != nil {
			object.SetAnnotations(merged(object.GetAnnotations(), map[string]string{"cert-manager.io/inject-ca-from": o.Namespace + "/lathe-webhooks"}))
		}
	}
	return s, nil
}

// relocate follows clusterctl's --target-namespace.
func relocate(node any, namespace string) {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			if value == any(shippedNamespace) {
				node[key] = namespace
			}
			relocate(value, namespace)
		}
	case []any:
		for i, value := range node {
			if value == any(shippedNamespace) {
				node[i] = namespace
			}
			relocate(value, namespace)
		}
	}
}

func merged(base, over map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}

func revisionOf(annotations map[string]string) int {
	revision, _ := strconv.Atoi(annotations[revisionKey]) // Anything else is older than all.
	return revision
}

func (s *shipment) isOlderThan(object metav1.Object) bool {
	return revisionOf(object.GetAnnotations()) > s.revision
}

// superseded is true once a newer release is being installed, which may also have removed objects.
func (o operator) superseded(ctx context.Context) (bool, error) {
	var namespace corev1.Namespace
	err := o.live.Get(ctx, client.ObjectKey{Name: o.Namespace}, &namespace)
	return err == nil && (o.shipped.isOlderThan(&namespace) || namespace.DeletionTimestamp != nil), err
}

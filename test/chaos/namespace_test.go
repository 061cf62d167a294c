package chaos

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// namespacedKinds asks the API server for all that a namespace can hold, but for events, which outlast their objects.
func (s *stage) namespacedKinds(t *testing.T) (kinds []schema.GroupVersionKind) {
	server, err := discovery.NewDiscoveryClientForConfig(s.cluster.Config)
	require.NoError(t, err)
	groups, err := server.ServerPreferredNamespacedResources()
	require.NoError(t, err)
	for _, group := range groups {
		for _, resource := range group.APIResources {
			if slices.Contains(resource.Verbs, "list") && resource.Kind != "Event" {
				kinds = append(kinds, schema.FromAPIVersionAndKind(group.GroupVersion, resource.Kind))
			}
		}
	}
	return kinds
}

// objects returns the metadata of the objects of a kind that have the story's name in their own, or in a label.
func (s story) objects(ctx context.Context, kind schema.GroupVersionKind) ([]metav1.PartialObjectMetadata, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind)
	err := s.management.Client.List(ctx, list, client.InNamespace(s.run.name))
	return slices.DeleteFunc(list.Items, func(object metav1.PartialObjectMetadata) bool {
		isNamed := strings.HasPrefix(object.Name+"-", s.name+"-")
		return !isNamed && !slices.Contains(slices.Collect(maps.Values(object.Labels)), s.name)
	}), err
}

// expectNoObjects waits until the namespace has none of the story's objects. The garbage collector removes most.
func (s story) expectNoObjects() bool {
	for _, kind := range s.kinds {
		s.expectNone(kind)
	}
	return s.ctx.Err() == nil
}

// expectNone is expectNoObjects for one kind.
func (s story) expectNone(kind schema.GroupVersionKind) {
	s.until("the removal of each "+kind.Kind+" of "+s.name, func(ctx context.Context) string {
		left, err := s.objects(ctx, kind)
		if len(left) > 0 {
			return left[0].Name + " is left"
		}
		return wait.Unless(err == nil, err)
	})
}

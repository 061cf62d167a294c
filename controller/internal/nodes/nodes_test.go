package nodes

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// The delay is set through a method outside Cluster API's public interface, so a new version may break it.
func TestTheClusterCacheReconnectsAfterThreeSeconds(t *testing.T) {
	// The manager is never started, so it needs no real API server.
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	scheme := runtime.NewScheme()
	require.NoError(t, clusterv1.AddToScheme(scheme))
	mgr, err := manager.New(&rest.Config{Host: server.URL}, manager.Options{
		Scheme:     scheme,
		Metrics:    metrics.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)

	clusters, err := New(t.Context(), mgr)

	require.NoError(t, err)
	settings := reflect.ValueOf(clusters.ClusterCache).Elem().FieldByName("clusterAccessorConfig").Elem()
	assert.Equal(t, 3*time.Second, time.Duration(settings.FieldByName("ConnectionCreationRetryInterval").Int()))
}

package kubevirt

import (
	"context"
	"net/http"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

type resource = schema.GroupVersionResource

var (
	vms         = resource{Group: "kubevirt.io", Version: "v1", Resource: "virtualmachines"}
	instances   = resource{Group: "kubevirt.io", Version: "v1", Resource: "virtualmachineinstances"}
	dataVolumes = resource{Group: "cdi.kubevirt.io", Version: "v1beta1", Resource: "datavolumes"}
	secrets     = resource{Version: "v1", Resource: "secrets"}
	namespaces  = resource{Version: "v1", Resource: "namespaces"}
	services    = resource{Version: "v1", Resource: "services"}
	nodes       = resource{Version: "v1", Resource: "nodes"}

	accessReviews  = resource{Group: "authorization.k8s.io", Version: "v1", Resource: "selfsubjectaccessreviews"}
	storageClasses = resource{Group: "storage.k8s.io", Version: "v1", Resource: "storageclasses"}
	attachments    = resource{Group: "k8s.cni.cncf.io", Version: "v1", Resource: "network-attachment-definitions"}
)

// site implements backend.Backend for one Kubernetes cluster.
type site struct {
	backend.Env
	endpoint  string
	shared    []string
	transport http.RoundTripper
	objects   dynamic.Interface
	// headers reads only metadata, so that no Secret's data comes back.
	headers metadata.Interface
	// raw is for subresources, which are not objects.
	raw        rest.Interface
	platformID atomic.Pointer[backend.PlatformID]
}

func open(endpoint string, transport http.RoundTripper, shared []string, env backend.Env) backend.Backend {
	client := &http.Client{
		Transport: interceptedTransport{env.Interceptor, transport},
		// Do not follow redirects, which could lead outside the hosts that an inline site is allowed to reach.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	// Turn off client-go's rate limit, since the interceptor applies the site's.
	config := &rest.Config{Host: endpoint, QPS: -1, UserAgent: "lathe", WarningHandler: rest.NoWarnings{}}
	// These fail only on a host that configure has already parsed.
	objects, _ := dynamic.NewForConfigAndClient(config, client)
	headers, _ := metadata.NewForConfigAndClient(config, client)
	raw, _ := rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(config), client)
	return &site{Env: env, endpoint: endpoint, shared: shared, transport: transport, objects: objects, headers: headers, raw: raw}
}

func (s *site) Locate(ctx context.Context) (backend.PlatformID, error) {
	if known := s.platformID.Load(); known != nil {
		return *known, nil
	}
	return s.identify(ctx)
}

// identify reads and caches the cluster's identity: the UID of the kube-system namespace, which lasts as long as the
// cluster.
func (s *site) identify(ctx context.Context) (backend.PlatformID, error) {
	platformID := backend.PlatformID{Address: s.endpoint}
	system, err := s.headers.Resource(namespaces).Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	switch {
	case err == nil:
		platformID.Identity = string(system.UID)
	case apierrors.IsNotFound(err):
		return platformID, fault.New(fault.SiteMisconfigured, "%s is not a Kubernetes API server", s.endpoint)
	case !apierrors.IsForbidden(err):
		return platformID, classify(err)
	}
	s.platformID.Store(&platformID)
	return platformID, nil
}

func (s *site) Close(context.Context) { utilnet.CloseIdleConnectionsFor(s.transport) }

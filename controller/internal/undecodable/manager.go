package undecodable

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// NewManager is manager.New for a manager whose cache, API reader and webhooks cope with undecodable objects.
func NewManager(config *rest.Config, options manager.Options) (manager.Manager, error) {
	httpClient, err := newHTTPClient(config, options.Scheme)
	if err != nil {
		return nil, fmt.Errorf("making the HTTP client: %w", err)
	}
	options.Cache.HTTPClient = httpClient
	options.NewCache = newGuardedCache
	if options.WebhookServer != nil {
		options.WebhookServer = webhookServer{Server: options.WebhookServer, scheme: options.Scheme}
	}
	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	lister, err := client.New(config, client.Options{HTTPClient: httpClient, Scheme: options.Scheme, Mapper: mgr.GetRESTMapper()})
	if err != nil {
		return nil, fmt.Errorf("making the API reader: %w", err)
	}
	return tolerantManager{Manager: mgr, reader: apiReader{Reader: mgr.GetAPIReader(), lister: lister}}, nil
}

type tolerantManager struct {
	manager.Manager
	reader client.Reader
}

func (m tolerantManager) GetAPIReader() client.Reader { return m.reader }

// apiReader puts placeholders in typed lists. Its Get is the usual one, which fails for an undecodable object.
type apiReader struct {
	client.Reader
	lister client.Reader
}

func (r apiReader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if _, untyped := list.(runtime.Unstructured); untyped {
		return r.Reader.List(ctx, list, options...)
	}
	return r.lister.List(ctx, list, options...)
}

// guardedCache fails a Get that finds a placeholder. The error is not NotFound, so the object never looks deleted.
type guardedCache struct{ cache.Cache }

func newGuardedCache(config *rest.Config, options cache.Options) (cache.Cache, error) {
	inner, err := cache.New(config, options)
	if err != nil {
		return nil, err
	}
	return guardedCache{Cache: inner}, nil
}

func (c guardedCache) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if err := c.Cache.Get(ctx, key, object, options...); err != nil {
		return err
	}
	if isPlaceholder(object) {
		kind := object.GetObjectKind().GroupVersionKind().Kind
		return fmt.Errorf("%s %s: %s", kind, key.Name, object.GetAnnotations()[placeholderAnnotation])
	}
	return nil
}

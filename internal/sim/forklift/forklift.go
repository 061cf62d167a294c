// Package forklift stands in for Forklift on a real API server: what its controllers do to its objects, and its
// inventory service, which shows the vCenter simulator's VMs. It copies no disk.
package forklift

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

// The vCenter address and password that the stand-in accepts from an import source.
const (
	URL      = "https://vcenter.example.com/sdk"
	Password = "sandbox"
)

var group = schema.GroupVersion{Group: "forklift.konveyor.io", Version: "v1beta1"}

type (
	object = unstructured.Unstructured
	fields = map[string]any
)

// Forklift is the stand-in. Its server is the inventory service.
type Forklift struct {
	*loopback.Server
	// Held has the namespaces, as keys, whose objects are not reconciled for now.
	Held sync.Map
	// Extra maps a namespace to VMs that its inventory shows besides the vCenter simulator's.
	Extra sync.Map
	// Alone has the namespaces, as keys, whose inventory shows only their Extra VMs.
	Alone sync.Map

	client, kubevirt client.Client
	vcenter          *vcenter.VCenter
}

// Start serves the inventory. Forklift is not installed until Install.
func Start(management *capi.Management, kubevirt client.Client, sim *vcenter.VCenter) (f *Forklift, err error) {
	f = &Forklift{client: management.Client, kubevirt: kubevirt, vcenter: sim}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /providers/vsphere/{provider}/{collection}", f.serve)
	routes.HandleFunc("GET /providers/vsphere/{provider}/{collection}/{id}", f.serve)
	f.Server, err = loopback.Serve(routes)
	return f, err
}

// Flags writes the files with which a controller reads the inventory, and returns its flags for them.
func (f *Forklift) Flags(dir, token string) ([]string, error) {
	ca, tokenFile := filepath.Join(dir, "inventory-ca"), filepath.Join(dir, "inventory-token")
	return []string{"--inventory-url", f.URL, "--inventory-ca-file", ca, "--inventory-token-file", tokenFile},
		errors.Join(os.WriteFile(ca, []byte(f.CA()), 0o600), os.WriteFile(tokenFile, []byte(token), 0o600))
}

// Install adds the CRDs, and runs the controllers until the management cluster closes.
func (f *Forklift) Install(management *capi.Management) error {
	steps := map[string]func(context.Context, *object) (fields, error){
		"Provider": f.testProvider, "Host": f.testHost, "NetworkMap": f.testMap, "StorageMap": f.testMap, "Plan": f.testPlan, "Migration": f.migrate,
	}
	for kind := range steps {
		if err := management.InstallForeign(group.WithKind(kind), strings.ToLower(kind)+"s"); err != nil {
			return err
		}
	}
	return management.Run(func(runner manager.Manager) error {
		for kind, step := range steps {
			b := builder.ControllerManagedBy(runner).For(empty(kind))
			if kind == "Provider" {
				// Lathe names a Provider's Secret after it.
				b = b.WatchesMetadata(&corev1.Secret{}, &handler.EnqueueRequestForObject{})
			}
			if err := b.Complete(f.reconciler(runner.GetCache(), kind, step)); err != nil {
				return err
			}
		}
		return nil
	})
}

func empty(kind string) *object {
	o := &object{}
	o.SetGroupVersionKind(group.WithKind(kind))
	return o
}

func (f *Forklift) reconciler(cache client.Reader, kind string, step func(context.Context, *object) (fields, error)) reconcile.Func {
	return func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		o := empty(kind)
		if err := cache.Get(ctx, request.NamespacedName, o); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		if _, held := f.Held.Load(o.GetNamespace()); held {
			return reconcile.Result{RequeueAfter: stepTime}, nil
		}
		status, err := step(ctx, o)
		if err != nil || status == nil {
			return reconcile.Result{}, err
		}
		status["observedGeneration"] = o.GetGeneration()
		if equality.Semantic.DeepEqual(status, o.Object["status"]) {
			return reconcile.Result{}, nil
		}
		o.Object["status"] = status
		return reconcile.Result{}, client.IgnoreNotFound(f.client.Status().Update(ctx, o))
	}
}

func text(o *object, path ...string) string {
	value, _, _ := unstructured.NestedString(o.Object, path...)
	return value
}

func items(o *object, path ...string) (all []*object) {
	list, _, _ := unstructured.NestedSlice(o.Object, path...)
	for _, item := range list {
		all = append(all, &object{Object: item.(fields)})
	}
	return all
}

// follow reads the object that a reference in another's spec names.
func (f *Forklift) follow(ctx context.Context, from *object, into client.Object, path ...string) error {
	at := func(key string) string { return text(from, append(append([]string{"spec"}, path...), key)...) }
	return f.client.Get(ctx, client.ObjectKey{Namespace: at("namespace"), Name: at("name")}, into)
}

func condition(kind, category, message string) any {
	return fields{"type": kind, "status": "True", "category": category, "message": message, "lastTransitionTime": "2000-01-01T00:00:00Z"}
}

func ready(more ...any) fields {
	return fields{"conditions": append(more, condition("Ready", "Required", "It is ready."))}
}

func refused(kind, message string) fields {
	return fields{"conditions": []any{condition(kind, "Critical", message)}}
}

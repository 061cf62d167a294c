// Package importsource reconciles LatheImportSources.
package importsource

import (
	"cmp"
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
)

type reconciler struct {
	env      objects.Env
	settings forklift.Settings
	tracker  *objects.Tracker[memory]
	keeper   *owned.Keeper
}

// Add registers the reconciler.
func Add(runner manager.Manager, env objects.Env, settings forklift.Settings) error {
	keeper, err := owned.New(runner, "lathe.cluster.x-k8s.io/import-source", env.Namespace)
	if err != nil {
		return err
	}
	r := &reconciler{env, settings, &objects.Tracker[memory]{Hub: env.Hub}, keeper}
	toSource := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: object.(*infrav1.LatheImport).Spec.Source}}}
	})
	keeper.Controller, err = builder.ControllerManagedBy(runner).For(&infrav1.LatheImportSource{}).
		Watches(&corev1.Secret{}, env.UsingSecret(&infrav1.LatheImportSourceList{})).
		Watches(&infrav1.LatheImport{}, toSource, objects.WhenChanged((*infrav1.LatheImport).GetFinalizers)).
		WatchesRawSource(r.tracker).
		Build(r)
	return err
}

// pass is one reconcile.
type pass struct {
	*objects.Edit[*infrav1.LatheImportSource]
	*reconciler
	session *workers.Session
	memory  *memory
	// provider is nil unless Forklift has found the source's Provider ready.
	provider *owned.Object
	// projected has the Secrets that are wanted.
	projected []*owned.Object
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	edit, tracked, err := objects.Begin[infrav1.LatheImportSource](ctx, r.env, r.tracker, request.NamespacedName)
	if edit == nil {
		return reconcile.Result{}, err
	}
	p := &pass{Edit: edit, reconciler: r, session: tracked.Session, memory: &tracked.Memory}
	if p.Object.DeletionTimestamp != nil {
		return p.Result(p.delete(ctx))
	}
	return p.Result(p.keep(ctx))
}

func (p *pass) keep(ctx context.Context) error {
	if err := p.KeepFinalizer(ctx, true); err != nil {
		return err
	}
	p.Wait(p.settings.Recheck)
	ready, readyErr := p.explain(p.connect(ctx))
	current, listErr := p.explain(p.publishVMs(ctx))
	vddk := condition.Ready.Good("warm and cold imports are possible")
	if p.settings.VDDKImage == "" {
		vddk = condition.NoVDDK.Waiting(forklift.NoVDDK)
	}
	objects.Set(p.Object, &p.Object.Status.Conditions, "VDDKConfigured", vddk)
	objects.Set(p.Object, &p.Object.Status.Conditions, "InventoryCurrent", current)
	if err := p.SaveReady(ctx, &p.Object.Status.Conditions, ready); err != nil {
		return err
	}
	return errors.Join(readyErr, listErr, p.prunePages(ctx))
}

func (p *pass) explain(found condition.Condition, err error) (condition.Condition, error) {
	hindrance, poll, err := forklift.Explain(err)
	if poll {
		p.Wait(forklift.Poll)
	}
	return cmp.Or(hindrance, found), err
}

// delete asks the API server for the imports, since one may have started just now. It makes nothing meanwhile.
func (p *pass) delete(ctx context.Context) error {
	var (
		imports infrav1.LatheImportList
		users   []string
	)
	if err := p.Live.List(ctx, &imports, client.InNamespace(p.Object.Namespace)); err != nil {
		return err
	}
	for i, user := range imports.Items {
		if user.Spec.Source == p.Object.Name && controllerutil.ContainsFinalizer(&imports.Items[i], infrav1.Finalizer) {
			users = append(users, user.Name)
		}
	}
	if len(users) > 0 {
		return p.SaveReady(ctx, &p.Object.Status.Conditions, condition.WaitingForImports.Waiting("the source goes once these imports have ended: %s", strings.Join(users, ", ")))
	}
	return p.DropFinalizer(ctx)
}

// Package imports reconciles LatheImports.
package imports

import (
	"cmp"
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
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

const bySource = "source"

type reconciler struct {
	env      objects.Env
	settings forklift.Settings
	tracker  *objects.Tracker[memory]
	keeper   *owned.Keeper
}

// Add registers the reconciler.
func Add(ctx context.Context, runner manager.Manager, env objects.Env, settings forklift.Settings) error {
	keeper, err := owned.New(runner, "lathe.cluster.x-k8s.io/import", env.Namespace)
	if err == nil {
		err = runner.GetFieldIndexer().IndexField(ctx, &infrav1.LatheImport{}, bySource, func(object client.Object) []string {
			return []string{object.(*infrav1.LatheImport).Spec.Source}
		})
	}
	if err != nil {
		return err
	}
	r := &reconciler{env, settings, &objects.Tracker[memory]{Hub: env.Hub}, keeper}
	keeper.Controller, err = builder.ControllerManagedBy(runner).For(&infrav1.LatheImport{}).
		Watches(&infrav1.LatheImportSource{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, source client.Object) []reconcile.Request {
			return env.Lookup(ctx, &infrav1.LatheImportList{}, source.GetNamespace(), bySource, source.GetName())
		})).
		WatchesRawSource(r.tracker).
		Build(r)
	return err
}

// pass is one reconcile.
type pass struct {
	*objects.Edit[*infrav1.LatheImport]
	*reconciler
	session *workers.Session
	memory  *memory

	// What was found, for the status.
	vms      []infrav1.ImportedVM
	finished bool
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	edit, tracked, err := objects.Begin[infrav1.LatheImport](ctx, r.env, r.tracker, request.NamespacedName)
	if edit == nil {
		return reconcile.Result{}, err
	}
	p := &pass{Edit: edit, reconciler: r, session: tracked.Session, memory: &tracked.Memory}
	p.vms = p.Object.Status.VMs
	return p.Result(p.run(ctx))
}

// run keeps the finalizer only while Forklift may be at work. That is also what holds the source.
func (p *pass) run(ctx context.Context) error {
	deleted := p.Object.DeletionTimestamp != nil
	if p.Object.Status.Finished || deleted && objects.IsAnnotated(p.Object, infrav1.AbandonAnnotation) {
		return p.DropFinalizer(ctx)
	}
	migration, err := p.keeper.Get(ctx, p.Object, forklift.Migration, p.name())
	absent := migration == nil && (err == nil || errors.Is(err, owned.ErrNotInstalled) || errors.Is(err, owned.ErrForeign))
	var found condition.Condition
	switch {
	case absent && deleted:
		return p.DropFinalizer(ctx)
	case absent && p.Object.Spec.Started != nil:
		p.finished, found, err = true, condition.MigrationLost.Trouble("its Migration is gone, and an import never runs twice; look for the VMs in this namespace"), nil
	case migration != nil:
		found, err = p.follow(ctx, migration)
	case err == nil:
		found, err = p.start(ctx)
	}
	hindrance, poll, err := forklift.Explain(err)
	if errors.Is(err, objects.ErrStale) {
		return err
	}
	if poll {
		p.Wait(forklift.Poll)
	}
	p.Object.Status.VMs, p.Object.Status.Finished = p.vms, p.finished
	return errors.Join(err, p.SaveReady(ctx, &p.Object.Status.Conditions, cmp.Or(hindrance, found)))
}

// name is that of each of the import's objects.
func (p *pass) name() string { return forklift.Name(p.Object.Name, "import") }

package imports

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// memory has what the inventory said of one spec and source.
type memory struct {
	choice *choice
	about  string
}

// start makes the maps and the Plan and, once Forklift finds them ready, the Migration.
func (p *pass) start(ctx context.Context) (condition.Condition, error) {
	if p.Object.Spec.Mode == infrav1.ImportWarm && p.settings.VDDKImage == "" {
		return condition.NoVDDK.Trouble(forklift.NoVDDK), nil
	}
	source, err := p.readSource(ctx, p.Client)
	if err != nil {
		// An import that has not started must not hold its source.
		return condition.Condition{}, cmp.Or(p.DropFinalizer(ctx), err)
	}
	chosen, err := p.choose(ctx, source)
	if err != nil {
		return condition.Condition{}, err
	}
	var found condition.Condition
	for _, object := range p.describe(chosen) {
		live, err := p.keeper.Apply(ctx, p.Object, object)
		if err != nil {
			return found, err
		}
		judged, err := forklift.Judge("the "+object.GetKind(), live, nil)
		if err != nil {
			return found, err
		}
		if !judged.IsTrue() && !found.Warning {
			found = judged
		}
	}
	if found.IsSet() {
		return found, nil
	}
	if err := p.KeepFinalizer(ctx, true); err != nil {
		return found, err
	}
	// From now on the source waits for this import, unless it was deleted before the finalizer was there.
	if _, err := p.readSource(ctx, p.Live); err != nil {
		return found, err
	}
	migration, err := p.keeper.Apply(ctx, p.Object, p.migration(nil))
	if err != nil {
		return found, err
	}
	return p.follow(ctx, migration)
}

func (p *pass) readSource(ctx context.Context, reader client.Reader) (*infrav1.LatheImportSource, error) {
	name := p.Object.Spec.Source
	source, err := objects.Find[infrav1.LatheImportSource](ctx, reader, p.Object.Namespace, name)
	if err != nil {
		return nil, err
	}
	why := "does not exist, or is being deleted"
	if source != nil && source.DeletionTimestamp == nil {
		switch ready := meta.FindStatusCondition(source.Status.Conditions, infrav1.ReadyCondition); {
		case ready == nil || ready.ObservedGeneration != source.Generation:
			why = "has not been tested yet"
		case ready.Status != metav1.ConditionTrue:
			why = "is at " + ready.Reason + ": " + ready.Message
		default:
			return source, nil
		}
	}
	return nil, condition.BlockedError{Condition: condition.WaitingForSource.Waiting("LatheImportSource %s %s", name, why)}
}

// choose returns what the inventory says of the spec, or a hindrance until it has.
func (p *pass) choose(ctx context.Context, source *infrav1.LatheImportSource) (*choice, error) {
	m, spec := p.memory, *p.Object.Spec.DeepCopy()
	about := manifest.Digest([]any{spec, source.UID, source.Generation})
	if p.session.Track(about); m.about == about {
		return m.choice, nil
	}
	if !p.session.Busy() && !p.Wait(p.session.RetryIn()) {
		provider := owned.Empty(forklift.Provider)
		if err := p.Live.Get(ctx, client.ObjectKey{Namespace: source.Namespace, Name: forklift.Name(source.Name, forklift.Source)}, provider); err != nil {
			return nil, err
		}
		settings := p.settings
		workers.Go(p.session, forklift.ReadTimeout, func(ctx context.Context) (*choice, error) {
			return forklift.Read(ctx, settings, provider.GetUID(), func(inventory forklift.Inventory) (*choice, error) { return resolve(inventory, spec) })
		}, func(chosen *choice, err error) {
			if err == nil {
				*m = memory{chosen, about}
			}
		})
	}
	if refusal, refused := errors.AsType[condition.BlockedError](p.session.Err); refused {
		return nil, refusal
	}
	why := "looking the VMs up"
	if p.session.Err != nil {
		why = p.session.Err.Error()
	}
	return nil, condition.BlockedError{Condition: condition.WaitingForInventory.Waiting("%s", why).AsUnknown()}
}

func (p *pass) describe(chosen *choice) []*owned.Object {
	spec, namespace := p.Object.Spec, p.Object.Namespace
	providers := forklift.Fields{
		"source":      forklift.Ref(namespace, forklift.Name(spec.Source, forklift.Source)),
		"destination": forklift.Ref(namespace, forklift.Name(spec.Source, forklift.Destination)),
	}
	networks, stores, vms := []any{}, []any{}, []any{}
	for _, id := range slices.Sorted(maps.Keys(chosen.networks)) {
		mapping, to := chosen.networks[id], forklift.Fields{}
		if mapping.Name != "" {
			to = forklift.Ref(namespace, mapping.Name)
		}
		to["type"] = strings.ToLower(mapping.Type)
		networks = append(networks, forklift.Fields{"source": forklift.Fields{"id": id}, "destination": to})
	}
	for _, id := range chosen.datastores {
		stores = append(stores, forklift.Fields{"source": forklift.Fields{"id": id}, "destination": forklift.Fields{"storageClass": spec.StorageClass}})
	}
	p.vms = nil
	for _, vm := range chosen.vms {
		vms, p.vms = append(vms, forklift.Fields{"id": vm.ID}), append(p.vms, infrav1.ImportedVM{ID: vm.ID, Name: vm.Name, Phase: "Pending"})
	}
	own := forklift.Ref(namespace, p.name())
	return []*owned.Object{
		forklift.New(forklift.NetworkMap, p.name(), forklift.Fields{"provider": providers, "map": networks}),
		forklift.New(forklift.StorageMap, p.name(), forklift.Fields{"provider": providers, "map": stores}),
		forklift.New(forklift.Plan, p.name(), forklift.Fields{
			"provider": providers, "map": forklift.Fields{"network": own, "storage": own}, "targetNamespace": namespace, "vms": vms,
			// Releases of Forklift differ in which of these two they read.
			"type": strings.ToLower(string(spec.Mode)), "warm": spec.Mode == infrav1.ImportWarm,
		}),
	}
}

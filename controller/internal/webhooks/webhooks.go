// Package webhooks gives Lathe's objects their defaults, and refuses the changes that nothing would act on.
package webhooks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/cluster-api/util/topology"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// rules are the defaulting and validating webhooks of one kind. changes returns the changes that are refused.
type rules[T client.Object] struct {
	defaults func(T)
	changes  func(old, next T) field.ErrorList
}

// Add registers the webhooks that deploy/webhooks.yaml names.
func Add(mgr manager.Manager) error {
	return errors.Join(
		add(mgr, &infrav1.LatheMachine{}, rules[*infrav1.LatheMachine]{
			defaults: func(machine *infrav1.LatheMachine) { machineDefaults(&machine.Spec) },
			changes:  machineChanges,
		}),
		add(mgr, &infrav1.LatheMachineTemplate{}, rules[*infrav1.LatheMachineTemplate]{
			defaults: func(template *infrav1.LatheMachineTemplate) { machineDefaults(&template.Spec.Template.Spec) },
			changes:  templateChanges,
		}),
		add(mgr, &infrav1.LatheCluster{}, rules[*infrav1.LatheCluster]{defaults: clusterDefaults, changes: clusterChanges}))
}

func add[T client.Object](mgr manager.Manager, kind T, r rules[T]) error {
	return builder.WebhookManagedBy(mgr, kind).WithDefaulter(r).WithValidator(r).Complete()
}

func (r rules[T]) Default(_ context.Context, object T) error {
	r.defaults(object)
	return nil
}

func (rules[T]) ValidateCreate(context.Context, T) (admission.Warnings, error) { return nil, nil }

func (rules[T]) ValidateDelete(context.Context, T) (admission.Warnings, error) { return nil, nil }

func (r rules[T]) ValidateUpdate(ctx context.Context, old, next T) (admission.Warnings, error) {
	request, err := admission.RequestFromContext(ctx)
	if err != nil {
		return nil, err
	}
	// Cluster API's topology controller makes a dry run to find out what would change, and that must not be refused.
	if topology.IsDryRunRequest(request, next) || isFromController(request) {
		return nil, nil
	}
	r.defaults(old)
	r.defaults(next)
	if refused := r.changes(old, next); len(refused) > 0 {
		return nil, apierrors.NewInvalid(infrav1.GroupVersion.WithKind(request.Kind.Kind).GroupKind(), next.GetName(), refused)
	}
	return nil, nil
}

// isFromController is true of the controller's own writes, which rename or drop a binding once nothing at the site
// depends on it. Anyone can send that field manager's name: these webhooks guard against mistakes, and grant no rights.
func isFromController(request admission.Request) bool {
	var options metav1.UpdateOptions
	err := json.Unmarshal(request.Options.Raw, &options)
	return err == nil && options.FieldManager == objects.FieldManager
}

func machineDefaults(spec *infrav1.LatheMachineSpec) {
	spec.Build = cmp.Or(spec.Build, infrav1.BuildEarly)
	if check := spec.SSHCheck; check != nil {
		check.Port = cmp.Or(check.Port, 22)
		check.TimeoutSeconds = cmp.Or(check.TimeoutSeconds, 1200)
	}
}

func clusterDefaults(cluster *infrav1.LatheCluster) {
	if endpoint := &cluster.Spec.ControlPlaneEndpoint; endpoint.Host != "" {
		endpoint.Port = cmp.Or(endpoint.Port, 6443)
	}
}

var specPath = field.NewPath("spec")

// machineChanges leaves a spec open to correction until something has been made of it.
func machineChanges(old, next *infrav1.LatheMachine) field.ErrorList {
	refused := bindingChanges(old.Spec.Binding, next.Spec.Binding, false)
	const why = "cannot change once the machine exists; replace the Machine"
	binding := old.Spec.Binding
	hasHandle := binding != nil && binding.Handle != ""
	hasProviderID := old.Spec.ProviderID != ""
	switch {
	case hasProviderID && hasHandle:
		return append(refused, changed(specPath, old.Spec, next.Spec, why, freezeAllBut("site", "restartPolicy", "binding"))...)
	// The provider ID is yet to be stored, or it is the user's own and may be mistyped.
	case hasProviderID || hasHandle:
		return append(refused, changed(specPath, old.Spec, next.Spec, why, freezeAllBut("site", "restartPolicy", "binding", "providerID"))...)
	case binding != nil:
		return append(refused, changed(specPath, old.Spec, next.Spec, why, freezeOnly("scope", "nameTemplate", "addressesFromPools"))...)
	}
	return refused
}

func templateChanges(old, next *infrav1.LatheMachineTemplate) field.ErrorList {
	return changed(specPath.Child("template", "spec"), old.Spec.Template.Spec, next.Spec.Template.Spec,
		"cannot change; make a new template and refer to that", freezeAllBut("site", "restartPolicy"))
}

func clusterChanges(old, next *infrav1.LatheCluster) field.ErrorList {
	before, after := old.Spec.Binding, next.Spec.Binding
	if before == nil {
		return nil
	}
	if after == nil {
		return bindingChanges(&before.Binding, nil, false)
	}
	refused := changed(specPath, old.Spec, next.Spec, "cannot change once the cluster exists", freezeOnly("scope"))
	if before.Handle != "" {
		refused = append(refused, endpointChanges(old.Spec, next.Spec)...)
	}
	if before.MadeEndpointPort != nil && !equality.Semantic.DeepEqual(before.MadeEndpointPort, after.MadeEndpointPort) {
		refused = append(refused, field.Forbidden(specPath.Child("binding", "madeEndpointPort"), "cannot change"))
	}
	return append(refused, bindingChanges(&before.Binding, &after.Binding, before.Handle == "")...)
}

// endpointChanges protects the endpoint of a cluster that exists at its site. Cluster API reads it once, and it is in
// every certificate.
func endpointChanges(old, next infrav1.LatheClusterSpec) field.ErrorList {
	const why = "cannot change once the cluster exists"
	switch {
	case old.Binding.MadeEndpointPort != nil:
		const advice = ", and Lathe has made its endpoint; for a hosted control plane, create the LatheCluster with waitForEndpoint: true"
		return changed(specPath, old, next, why+advice, freezeOnly("controlPlaneEndpoint", "waitForEndpoint"))
	// Lathe has begun to make the endpoint.
	case old.ControlPlaneEndpoint.Host == "":
		return changed(specPath, old, next, why, freezeOnly("waitForEndpoint"))
	// A hosted control plane writes its endpoint again when that moves. Kamaji and k0smotron stall if the write is refused.
	case next.WaitForEndpoint && next.ControlPlaneEndpoint.Host != "":
		return nil
	}
	return changed(specPath, old, next, why, freezeOnly("controlPlaneEndpoint"))
}

// bindingChanges protects the fields by which a machine or cluster is found at its site, since losing them would leak it.
func bindingChanges(old, next *infrav1.Binding, mayRename bool) field.ErrorList {
	path := specPath.Child("binding")
	switch {
	case old == nil:
		return nil
	case next == nil:
		return field.ErrorList{field.Forbidden(path, "cannot be removed; use kubectl apply or edit, which keep it")}
	case mayRename:
		return changed(path, old, next, "cannot change", freezeOnly("owner", "scope"))
	}
	return changed(path, old, next, "cannot change", freezeOnly("name", "owner", "scope"))
}

func freezeOnly(names ...string) func(string) bool {
	return func(name string) bool { return slices.Contains(names, name) }
}

func freezeAllBut(names ...string) func(string) bool {
	return func(name string) bool { return !slices.Contains(names, name) }
}

// changed compares two values by their top-level JSON fields, and refuses each field that is fixed and differs.
func changed[T any](path *field.Path, old, next T, why string, fixed func(name string) bool) (refused field.ErrorList) {
	var sides [2]map[string]any
	for i, side := range []T{old, next} {
		text, err := json.Marshal(side)
		if err != nil {
			return field.ErrorList{field.InternalError(path, err)}
		}
		if err := json.Unmarshal(text, &sides[i]); err != nil {
			return field.ErrorList{field.InternalError(path, err)}
		}
	}
	all := maps.Clone(sides[0])
	maps.Copy(all, sides[1])
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if fixed(name) && !equality.Semantic.DeepEqual(sides[0][name], sides[1][name]) {
			refused = append(refused, field.Forbidden(path.Child(name), why))
		}
	}
	return refused
}

package kubevirt

import (
	"context"
	"encoding/json"
	"net/netip"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const providerIDPrefix = "kubevirt://"

// adoption is one attempt to adopt a VM.
type adoption struct {
	site *site
	req  backend.AdoptRequest
	parts
	// rawVM and rawInstance are parts.vm and parts.instance with all their fields. Both instances are nil unless the VM
	// has one of its own.
	rawVM, rawInstance *editable
	// isMarked means that the VM is the request's machine already, and marks is the annotation that it has or will get.
	isMarked bool
	marks    string
}

func (s *site) Adopt(ctx context.Context, req backend.AdoptRequest) (backend.Adoption, error) {
	name, hasPrefix := strings.CutPrefix(req.ProviderID, providerIDPrefix)
	if !hasPrefix || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return backend.Adoption{}, fault.Invalid(fault.InvalidRequest, "provider_id", "must be %s and then the name of a VM", providerIDPrefix)
	}
	if err := checkScope(req.Bounds, req.Scope); err != nil {
		return backend.Adoption{}, err
	}
	var result backend.Adoption
	err := retryIfChanged(func() error {
		a, err := s.newAdoption(ctx, req, backend.Key{Scope: req.Scope, Name: name})
		if err != nil {
			return err
		}
		result, err = a.run(ctx)
		return err
	})
	return result, err
}

func (s *site) newAdoption(ctx context.Context, req backend.AdoptRequest, key backend.Key) (*adoption, error) {
	a := &adoption{site: s, req: req}
	var err error
	a.rawVM, err = s.readWhole(ctx, vms, key)
	if err != nil {
		return nil, err
	}
	if a.rawVM == nil {
		return nil, fault.New(fault.MachineNotFound, "namespace %s has no VM called %s", key.Scope, key.Name)
	}
	a.vm, err = convert[virtualMachine](a.rawVM.Unstructured)
	if err != nil {
		return nil, err
	}
	a.marks, a.isMarked = a.vm.Annotations[marksKey]
	if !a.isMarked {
		a.marks = backend.Encode(marks{
			Version: formatVersion, Marks: req.Marks, FailureDomain: req.Spec.GetFailureDomain(), Cluster: req.Cluster.GetName(),
			VirtualIP: backend.CreateRequest{Spec: req.Spec, Cluster: req.Cluster}.VirtualIP(),
		})
	}
	current, err := s.readWhole(ctx, instances, key)
	if err != nil {
		return nil, err
	}
	if current == nil || !metav1.IsControlledBy(current, a.vm) {
		return a, nil
	}
	a.rawInstance = current
	a.instance, err = convert[instance](current.Unstructured)
	return a, err
}

func (a *adoption) run(ctx context.Context) (backend.Adoption, error) {
	if err := a.checkMarks(); err != nil {
		return backend.Adoption{}, err
	}
	if err := a.checkTenant(ctx); err != nil {
		return backend.Adoption{}, err
	}
	if err := a.checkVM(); err != nil {
		return backend.Adoption{}, err
	}
	dependents, err := a.ownResources(ctx)
	if err != nil {
		return backend.Adoption{}, err
	}
	var result backend.Adoption
	for _, one := range dependents {
		result.OwnResources = append(result.OwnResources, one.String())
	}
	if a.rawInstance != nil {
		dependents = append(dependents, a.rawInstance)
	}
	if err := a.site.requireEditRights(ctx, a.req.Scope, append([]*editable{a.rawVM}, dependents...)); err != nil {
		return backend.Adoption{}, err
	}
	if a.req.ValidateOnly {
		return result, nil
	}
	if err := a.write(ctx, dependents); err != nil {
		return backend.Adoption{}, err
	}
	a.vm, err = convert[virtualMachine](a.rawVM.Unstructured)
	if err != nil {
		return backend.Adoption{}, err
	}
	result.Machine = a.report()
	return result, nil
}

func (a *adoption) refuse(format string, args ...any) error {
	return fault.New(fault.AdoptRefused, "VM %s "+format, append([]any{idOf(a.vm)}, args...)...)
}

// checkMarks refuses a VM that has any marks but the request's. Its template keeps them if someone removes the VM's own.
func (a *adoption) checkMarks() error {
	vm := a.rawVM.tree()
	for _, holder := range []tree{vm, vm.at("spec", "template")} {
		annotations := holder.at("metadata", "annotations")
		if !annotations.has(marksKey) {
			continue
		}
		var marked marks
		if json.Unmarshal([]byte(annotations.text(marksKey)), &marked) != nil {
			return a.refuse("has a damaged %s annotation; repair or remove it", marksKey)
		}
		isCopy := marked.Name != a.vm.Name || isRestored(a.vm)
		if isCopy && a.owner().Owns(marked.Marks) {
			return a.refuse("is a copy of machine %q; first remove the labels and annotations that start with %s from it and its templates",
				marked.Name, keyPrefix)
		}
		if err := a.req.CheckMarks(marked.Marks); err != nil {
			return err
		}
	}
	return nil
}

func (a *adoption) owner() backend.Owner {
	return backend.Owner{ID: a.req.Marks.Owner, Tenant: a.req.Marks.Tenant}
}

// checkVM refuses a VM that Lathe could not manage. One that is marked has passed already, and may have been stopped since.
func (a *adoption) checkVM() error {
	controller := metav1.GetControllerOf(a.vm)
	_, isDead := a.vm.Labels[deadLabel]
	live := a.liveInstance()
	switch strategy := a.strategy(); {
	case a.vm.Name != a.req.Marks.Name:
		return fault.New(fault.NameTaken, "a machine on KubeVirt has its VM's name, so %s can be adopted only as %q", a.req.ProviderID, a.vm.Name)
	case a.vm.DeletionTimestamp != nil:
		return fault.New(fault.MachineDeleting, "VM %s is being deleted", idOf(a.vm))
	case a.isMarked && !a.report().Started():
		return a.refuse("is Lathe's already, and has not been started")
	case a.isMarked:
		return nil
	case controller != nil:
		return a.refuse("is controlled by %s %s, which would replace or delete it", controller.Kind, controller.Name)
	case isDead:
		return a.refuse("has the label %s", deadLabel)
	case live == nil || live.Status.Phase != virt.Running:
		return a.refuse("is not running; start it first")
	case !startsByItself(strategy):
		return a.refuse("has run strategy %s, with which Lathe could not stop and start it; set Always, RerunOnFailure or Once", strategy)
	}
	if missing := backend.MissingStaticAddress(a.req.Spec, a.addresses(netip.Addr{}, nil)); missing.IsValid() {
		return a.refuse("does not report the spec's static address %s", missing)
	}
	return nil
}

// write marks the VM first, which decides a race, and lets Release undo whatever follows. The label by which watches
// select comes last, so that they do not report a running VM without its instance.
func (a *adoption) write(ctx context.Context, dependents []*editable) error {
	if err := a.site.edit(ctx, a.rawVM, a.markVM); err != nil {
		return err
	}
	for _, one := range dependents {
		if err := a.site.edit(ctx, one, a.markDependent); err != nil {
			return err
		}
	}
	return a.site.edit(ctx, a.rawVM, func(vm *editable) { a.mark(vm.tree()) })
}

func (a *adoption) mark(holder tree) {
	setEntries(holder, "labels", map[string]string{machineLabel: a.vm.Name})
	setEntries(holder, "annotations", map[string]string{marksKey: a.marks})
}

func (a *adoption) labelOwner(holder tree) {
	setEntries(holder, "labels", map[string]string{ownerLabel: ownerLabelValue(a.owner())})
}

// markVM also marks the VM's templates, from which every later instance and data volume gets its marks. That asks for no
// restart: syncRestartRequired in KubeVirt's pkg/virt-controller/watch/vm/vm.go compares only spec.template.spec.
func (a *adoption) markVM(object *editable) {
	vm := object.tree()
	a.labelOwner(vm)
	a.labelOwner(vm.at("spec", "template"))
	for _, template := range templatesOf(vm) {
		a.mark(template)
	}
	if a.isMarked {
		return
	}
	removeEntries(vm, "annotations", storedAnnotations...)
	annotations := map[string]string{
		marksKey:    a.marks,
		planKey:     backend.Encode(plan{RunStrategy: string(a.strategy())}),
		progressKey: backend.Encode(progress{Started: true, Confirmed: true, UID: a.vm.UID, RootHolder: a.rootHolder()}),
	}
	// Keep a size that only the instance shows, so that the machine still counts in quotas while it is off.
	if a.vm.Spec.Template.Spec.Size == (backend.Size{}) && a.instance.Spec.Size != (backend.Size{}) {
		annotations[sizeKey] = backend.Encode(a.instance.Spec.Size)
	}
	setEntries(vm, "annotations", annotations)
}

// markDependent also gives an object without an owner to the VM, like those that Lathe makes. Sweep relies on that to
// spare the objects of a VM that has lost its marks.
func (a *adoption) markDependent(object *editable) {
	a.mark(object.tree())
	if object.kind == instances {
		a.labelOwner(object.tree())
	}
	if len(object.GetOwnerReferences()) == 0 {
		object.SetOwnerReferences([]metav1.OwnerReference{controllerReference(a.vm)})
		setEntries(object.tree(), "annotations", map[string]string{ownerAddedKey: "true"})
	}
}

// templatesOf returns the templates of a VM's instance and data volumes.
func templatesOf(vm tree) []tree {
	return append(vm.at("spec").items("dataVolumeTemplates"), vm.at("spec", "template"))
}

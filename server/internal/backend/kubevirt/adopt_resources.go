package kubevirt

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// This file decides which Secrets and disks an adopted VM takes with it, and whether a tenant may have them.

const (
	// capkNamespaceLabel has the namespace of the KubevirtMachine for which cluster-api-provider-kubevirt made a VM.
	capkNamespaceLabel = "capk.cluster.x-k8s.io/kubevirt-machine-namespace"
	// usersPerPage bounds the memory that it takes to read all of a namespace's VMs.
	usersPerPage = 200
)

// checkTenant refuses a tenant a VM that was made for another, or that names what Create would not let it name. The
// site's allow-lists do not apply, since Lathe creates nothing.
func (a *adoption) checkTenant(ctx context.Context) error {
	tenant := a.req.Marks.Tenant
	if tenant == "" {
		return nil
	}
	madeFor := a.vm.Labels[capkNamespaceLabel]
	if !a.isMarked && !slices.Contains([]string{"", tenant, a.req.Scope}, madeFor) {
		return fault.New(fault.NotOwned, "the label %s of VM %s says that it was not made for tenant %q", capkNamespaceLabel, idOf(a.vm), tenant)
	}
	references := referencesOf(a.req.Scope, a.rawVM.tree().at("spec").fields)
	if a.rawInstance != nil {
		// Only the instance shows a volume that was hotplugged for the time being.
		references = append(references, mountedBy(a.rawInstance)...)
	}
	lookup := a.site.newOwnerLookup(a.req.Scope, tenant)
	checked := map[string]bool{}
	for _, one := range references {
		id := fmt.Sprint(one.key(), one.kinds)
		if checked[id] {
			continue
		}
		checked[id] = true
		isForeign, err := lookup.isForeign(ctx, one.key(), one.kinds, maxHops)
		if err != nil {
			return err
		}
		if isForeign {
			return a.refuse("names something that is not this tenant's to use, in %s", one.path)
		}
	}
	return nil
}

// referencesOf returns the existing objects that a VM's spec names.
func referencesOf(namespace string, spec map[string]any) []reference {
	w := &templateWalk{builder: newBuilder(backend.CreateRequest{Scope: namespace}, nil)}
	w.vm.fields = map[string]any{"spec": spec}
	w.object(w.vm, knownTemplate())
	w.findNames(w.vm)
	for _, name := range cloudInitSecrets(w.instance()) {
		w.secret(name)
	}
	return w.references
}

// mountedBy returns the objects that a VM or an instance needs to run. That leaves out the sources of its disks.
func mountedBy(user *editable) []reference {
	spec := user.tree().at("spec")
	if user.kind == vms {
		spec = spec.at("template", "spec")
	}
	return referencesOf(user.GetNamespace(), map[string]any{"template": map[string]any{"spec": spec.fields}})
}

// cloudInitSecrets returns the names of the Secrets with an instance's user data and network data.
func cloudInitSecrets(instanceSpec tree) []text {
	var names []text
	for _, volume := range instanceSpec.items("volumes") {
		for _, source := range []tree{volume.at("cloudInitNoCloud"), volume.at("cloudInitConfigDrive")} {
			names = slices.Concat(names, source.at("secretRef").texts("name"), source.at("networkDataSecretRef").texts("name"))
		}
	}
	return names
}

// ownResources returns the objects that go with the VM.
func (a *adoption) ownResources(ctx context.Context) ([]*editable, error) {
	candidates, err := a.candidates(ctx)
	if err != nil {
		return nil, err
	}
	isNew := func(object *editable) bool { return object.GetAnnotations()[marksKey] != a.marks }
	if !slices.ContainsFunc(candidates, isNew) {
		return candidates, nil
	}
	used, err := a.usedByOthers(ctx)
	if err != nil {
		return nil, err
	}
	var own []*editable
	for _, one := range candidates {
		isShared := isNew(one) && used[objectName{one.kind, one.GetName()}]
		// KubeVirt makes the VM the owner of a data volume that its templates name.
		isCollected := len(one.GetOwnerReferences()) > 0 || one.kind == dataVolumes
		switch {
		case !isShared:
			own = append(own, one)
		case isCollected:
			return nil, a.refuse("owns %s, which another VM uses, and Kubernetes would delete it with this one", one)
		}
	}
	return own, nil
}

// candidates returns those of the VM's cloud-init Secrets, templated data volumes and their claims that nothing else owns.
func (a *adoption) candidates(ctx context.Context) ([]*editable, error) {
	var wanted []objectName
	spec := a.rawVM.tree().at("spec")
	for _, name := range cloudInitSecrets(spec.at("template", "spec")) {
		wanted = append(wanted, objectName{secrets, name.value})
	}
	for _, disk := range spec.items("dataVolumeTemplates") {
		wanted = append(wanted, objectName{dataVolumes, nameOf(disk)}, objectName{claims, nameOf(disk)})
	}
	var found []*editable
	owners := []types.UID{a.vm.UID}
	// One Secret often has both the user data and the network data.
	for _, one := range slices.Compact(wanted) {
		object, err := a.site.readMetadata(ctx, one.kind, backend.Key{Scope: a.req.Scope, Name: one.name})
		if err != nil {
			return nil, fmt.Errorf("reading the VM's Secrets and disks: %w", err)
		}
		if object != nil && a.mayOwn(object, owners) {
			found = append(found, object)
			owners = append(owners, object.GetUID())
		}
	}
	return found, nil
}

// mayOwn reports whether an object has only owners that go with the VM, or none and no other machine's marks.
func (a *adoption) mayOwn(object *editable, owners []types.UID) bool {
	references := object.GetOwnerReferences()
	if len(references) > 0 {
		return !slices.ContainsFunc(references, func(owner metav1.OwnerReference) bool { return !slices.Contains(owners, owner.UID) })
	}
	if object.kind == claims {
		// Lathe deletes no claim itself, so one without an owner stays.
		return false
	}
	marked, hasMarks := decode[marks](&metav1.ObjectMeta{Annotations: object.GetAnnotations()}, marksKey)
	return !hasMarks || (marked.Name == a.vm.Name && a.owner().Owns(marked.Marks))
}

// objectName identifies an object within a namespace.
type objectName struct {
	kind resource
	name string
}

// usedByOthers returns the objects that the namespace's other VMs and instances need.
func (a *adoption) usedByOthers(ctx context.Context) (map[objectName]bool, error) {
	used := map[objectName]bool{}
	for _, kind := range []resource{vms, instances} {
		err := a.site.forEach(ctx, kind, a.req.Scope, func(user *editable) {
			if user.GetUID() == a.vm.UID || metav1.IsControlledBy(user, a.vm) {
				return
			}
			for _, one := range mountedBy(user) {
				for _, possible := range one.kinds {
					used[objectName{possible, one.value}] = true
				}
			}
		})
		if err != nil {
			return nil, fmt.Errorf("looking for other users of the VM's Secrets and disks: %w", classify(err))
		}
	}
	return used, nil
}

func (s *site) forEach(ctx context.Context, kind resource, namespace string, visit func(*editable)) error {
	options := metav1.ListOptions{Limit: usersPerPage}
	for {
		page, err := s.objects.Resource(kind).Namespace(namespace).List(ctx, options)
		if err != nil {
			return err
		}
		for i := range page.Items {
			visit(&editable{kind, &page.Items[i]})
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return nil
		}
	}
}

package adopt

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// oldObjects are the old provider's objects of one cluster.
type oldObjects struct {
	provider  provider
	cluster   *unstructured.Unstructured
	templates []*unstructured.Unstructured
	// goneTemplates no longer exist, though a retired MachineSet refers to them.
	goneTemplates []reference
	machines      []oldMachine
	// settings are only read for the conversion: identities, zones and bootstrap templates.
	settings []*unstructured.Unstructured
}

type oldMachine struct {
	machine *clusterv1.Machine
	object  *unstructured.Unstructured
	// vm is the VSphereVM, and nil for another provider.
	vm *unstructured.Unstructured
}

// all returns the objects that Lathe's replace, in the order of journal.Old.
func (o *oldObjects) all() []*unstructured.Unstructured {
	all := append([]*unstructured.Unstructured{o.cluster}, o.templates...)
	for _, m := range o.machines {
		all = append(all, m.object)
		if m.vm != nil {
			all = append(all, m.vm)
		}
	}
	return all
}

// readOld reads what the inventory refers to. It returns nil if there is no old cluster to go by, and says why in f.
func (r *run) readOld(ctx context.Context, inv *inventory, f *findings) (*oldObjects, error) {
	ref := inv.cluster.Spec.InfrastructureRef
	old := &oldObjects{provider: providerOf(ref.GroupKind())}
	switch {
	case isLathes(ref):
		f.refuse("Cluster %s is Lathe's already", r.Cluster)
		return nil, nil
	case old.provider == "":
		f.refuse("Cluster %s: its infrastructure is %q, and only a KubevirtCluster, OCICluster or VSphereCluster of %s can be adopted",
			r.Cluster, ref.GroupKind(), infraGroup)
		return nil, nil
	}
	var err error
	old.cluster, err = r.getByKind(ctx, ref.GroupKind(), r.key(ref.Name))
	if isAbsent(err) {
		f.refuse("Cluster %s: its %s %s does not exist", r.Cluster, ref.Kind, ref.Name)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, read := range []func(context.Context, *inventory, *oldObjects, *findings) error{
		r.readOldTemplates, r.readOldMachines, r.readBootstrapTemplates, r.readIdentity, r.readZones,
	} {
		if err := read(ctx, inv, old, f); err != nil {
			return nil, err
		}
	}
	return old, nil
}

// readReferred returns nil if the reference is Lathe's already, or cannot be followed. It reports the latter in f.
func (r *run) readReferred(ctx context.Context, from referrer, p provider, suffix string, f *findings) (*unstructured.Unstructured, error) {
	ref := *referenceOf(from)
	if isLathes(ref) {
		return nil, nil
	}
	if ref.GroupKind() != p.kind(suffix) {
		f.refuse("%s: it refers to a %s, in a cluster that has a %sCluster", describe(from), ref.GroupKind(), p)
		return nil, nil
	}
	object, err := r.getByKind(ctx, ref.GroupKind(), r.key(ref.Name))
	if isAbsent(err) {
		f.refuse("%s: its %s %s does not exist", describe(from), ref.Kind, ref.Name)
	}
	return object, ignoreAbsent(err)
}

func (r *run) readOldTemplates(ctx context.Context, inv *inventory, old *oldObjects, f *findings) error {
	for _, group := range inv.groups() {
		ref := *referenceOf(group)
		isRead := slices.ContainsFunc(old.templates, func(t *unstructured.Unstructured) bool { return referenceTo(t) == ref })
		if isRead {
			continue
		}
		mayBeGone := inv.isRetired(group) && ref.GroupKind() == old.provider.kind("MachineTemplate")
		problems := f
		if mayBeGone {
			problems = &findings{}
		}
		template, err := r.readReferred(ctx, group, old.provider, "MachineTemplate", problems)
		switch {
		case err != nil:
			return err
		case template != nil:
			old.templates = append(old.templates, template)
		case mayBeGone && !slices.Contains(old.goneTemplates, ref):
			old.goneTemplates = append(old.goneTemplates, ref)
		}
	}
	return nil
}

func (r *run) readOldMachines(ctx context.Context, inv *inventory, old *oldObjects, f *findings) error {
	var vms []*unstructured.Unstructured
	if old.provider == vsphere {
		var err error
		vms, err = r.listByKind(ctx, vsphere.kind("VM"))
		if err != nil {
			return err
		}
	}
	for _, machine := range inv.machines {
		object, err := r.readReferred(ctx, machine, old.provider, "Machine", f)
		if err != nil {
			return err
		}
		if object == nil {
			continue
		}
		found := oldMachine{machine: machine, object: object}
		for _, vm := range vms {
			if _, isOwned := ownerIn(vm, object); isOwned {
				found.vm = vm
			}
		}
		if old.provider == vsphere && found.vm == nil {
			f.refuse("%s: it has no VSphereVM", describe(object))
		}
		old.machines = append(old.machines, found)
	}
	return nil
}

// ownerIn returns the reference by which owner owns object, if it does.
func ownerIn(object, owner client.Object) (metav1.OwnerReference, bool) {
	for _, ref := range object.GetOwnerReferences() {
		if ref.Kind == kindOf(owner) && ref.Name == owner.GetName() {
			return ref, true
		}
	}
	return metav1.OwnerReference{}, false
}

// readBootstrapTemplates lets the conversion see the format of the bootstrap data, on which a KubeVirt machine's check depends.
func (r *run) readBootstrapTemplates(ctx context.Context, inv *inventory, old *oldObjects, _ *findings) error {
	var refs []reference
	for _, deployment := range inv.deployments {
		refs = append(refs, deployment.Spec.Template.Spec.Bootstrap.ConfigRef)
	}
	for _, set := range inv.sets {
		refs = append(refs, set.Spec.Template.Spec.Bootstrap.ConfigRef)
	}
	for i, ref := range refs {
		if !ref.IsDefined() || slices.Index(refs, ref) < i {
			continue
		}
		template, err := r.getByKind(ctx, ref.GroupKind(), r.key(ref.Name))
		if ignoreAbsent(err) != nil {
			return err
		}
		if template != nil {
			old.settings = append(old.settings, template)
		}
	}
	return nil
}

// readIdentity reads an OCIClusterIdentity, which names the Secret with the credentials.
func (r *run) readIdentity(ctx context.Context, _ *inventory, old *oldObjects, _ *findings) error {
	key := client.ObjectKey{
		Namespace: cmp.Or(textAt(old.cluster, "spec", "identityRef", "namespace"), r.Namespace),
		Name:      textAt(old.cluster, "spec", "identityRef", "name"),
	}
	if old.provider != oci || key.Name == "" {
		return nil
	}
	identity, err := r.getByKind(ctx, oci.kind("ClusterIdentity"), key)
	if err != nil {
		return ignoreAbsent(err)
	}
	old.settings = append(old.settings, identity)
	return nil
}

// readZones reads the VSphereDeploymentZones that a VSphereCluster selects, and their VSphereFailureDomains.
func (r *run) readZones(ctx context.Context, _ *inventory, old *oldObjects, _ *findings) error {
	fields, hasSelector, _ := unstructured.NestedMap(old.cluster.Object, "spec", "failureDomainSelector")
	if !hasSelector {
		return nil
	}
	var wanted metav1.LabelSelector
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &wanted); err != nil {
		return err
	}
	selector, err := metav1.LabelSelectorAsSelector(&wanted)
	if err != nil {
		return err
	}
	zones, err := r.listByKind(ctx, vsphere.kind("DeploymentZone"))
	if err != nil {
		return err
	}
	domains, err := r.listByKind(ctx, vsphere.kind("FailureDomain"))
	if err != nil {
		return err
	}
	isUsed := map[string]bool{}
	for _, zone := range zones {
		if textAt(zone, "spec", "server") == textAt(old.cluster, "spec", "server") && selector.Matches(labels.Set(zone.GetLabels())) {
			old.settings = append(old.settings, zone)
			isUsed[textAt(zone, "spec", "failureDomain")] = true
		}
	}
	for _, domain := range domains {
		if isUsed[domain.GetName()] {
			old.settings = append(old.settings, domain)
		}
	}
	return nil
}

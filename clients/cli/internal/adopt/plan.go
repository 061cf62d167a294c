package adopt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/convert"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

// plan makes every check and writes nothing. The journal is of use only if the findings have no obstacle, and may be nil otherwise.
func (r *run) plan(ctx context.Context) (*journal, *findings, error) {
	f := &findings{}
	inv, err := r.readInventory(ctx)
	if err != nil {
		return nil, nil, err
	}
	checkCluster(inv, f)
	checkMachines(inv, f)
	checkGroups(inv, f)
	if err := r.checkOtherKinds(ctx, inv, f); err != nil {
		return nil, nil, err
	}
	old, err := r.readOld(ctx, inv, f)
	if err != nil || old == nil {
		return nil, f, err
	}
	checkOld(inv, old, f)

	j, err := r.newJournal(ctx, inv, old, f)
	if err != nil || j == nil {
		return nil, f, err
	}
	if _, err := j.encode(); err != nil {
		f.refuse("the journal: %v", err)
	}
	if err := r.checkRights(ctx, inv, j, f); err != nil {
		return nil, nil, err
	}
	r.checkCreates(ctx, j, f)
	r.rehearseMove(ctx, inv, j, f)
	r.checkAtSites(ctx, inv, j, f)
	return j, f, ctx.Err()
}

// planner builds a journal.
type planner struct {
	*run
	inv      *inventory
	old      *oldObjects
	findings *findings
	journal  *journal
	// converted has Lathe's counterpart of each old object, which has the same name.
	converted map[reference]*unstructured.Unstructured
}

// newJournal returns nil if the old cluster cannot be converted, and says why in f.
func (r *run) newJournal(ctx context.Context, inv *inventory, old *oldObjects, f *findings) (*journal, error) {
	j := &journal{Version: journalVersion, FailureDomains: inv.cluster.Status.FailureDomains}
	for _, object := range old.all() {
		saved := object.DeepCopy()
		saved.SetManagedFields(nil)
		j.Old = append(j.Old, saved)
	}
	for _, object := range inv.referrers() {
		if ref := *referenceOf(object); isLathes(ref) {
			j.AlreadyLathes = append(j.AlreadyLathes, ref)
		}
	}
	p := &planner{run: r, inv: inv, old: old, findings: f, journal: j, converted: map[reference]*unstructured.Unstructured{}}
	if err := p.convert(); err != nil {
		f.refuse("the conversion: %v", err)
		return nil, nil
	}
	if err := p.addCluster(ctx); err != nil || j.Cluster == nil {
		return nil, err
	}
	if err := p.addTemplates(ctx); err != nil {
		return nil, err
	}
	for _, m := range old.machines {
		p.addMachine(m)
	}
	return j, p.addDependents(ctx)
}

func (p *planner) convert() error {
	input := slices.Concat([]*unstructured.Unstructured{p.old.cluster}, p.old.templates, p.old.settings)
	for _, m := range p.old.machines {
		input = append(input, m.object)
	}
	for _, object := range p.inv.referrers() {
		generic, err := p.toUnstructured(object)
		if err != nil {
			return err
		}
		input = append(input, generic)
	}
	result, err := convert.Existing(input, p.Site)
	if err != nil {
		return err
	}
	for _, loss := range result.Losses {
		p.findings.refuse("%s", loss)
	}
	for _, note := range result.Notes {
		p.findings.warn("%s", note)
	}
	for _, object := range result.Objects {
		p.converted[referenceTo(object)] = object
	}
	return nil
}

func (r *run) toUnstructured(object client.Object) (*unstructured.Unstructured, error) {
	kind, err := apiutil.GVKForObject(object, r.Kubernetes.Scheme())
	if err != nil {
		return nil, err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	generic := &unstructured.Unstructured{Object: fields}
	generic.SetGroupVersionKind(kind)
	return generic, nil
}

// counterpart returns Lathe's object for an old one, with the metadata that all of them have. It returns nil if the
// conversion gave no valid one.
func counterpart[T any, P interface {
	*T
	client.Object
}](p *planner, old *unstructured.Unstructured) P {
	object := P(new(T))
	converted := p.converted[latheReference(kindOf(object), old.GetName())]
	if converted == nil || manifest.Decode(converted, (*T)(object)) != nil {
		p.findings.refuse("%s: it cannot be turned into a %s", describe(old), kindOf(object))
		return nil
	}
	labels := map[string]string{}
	maps.Copy(labels, object.GetLabels())
	maps.DeleteFunc(labels, isGitOpsMark)
	labels[clusterv1.ClusterNameLabel] = p.Cluster
	labels[adoptedLabel] = p.Cluster
	object.SetLabels(labels)

	// A GitOps tool would prune an object that has its marks and is not in its repository.
	annotations := object.GetAnnotations()
	maps.DeleteFunc(annotations, isGitOpsMark)
	// Lathe makes nothing for an adopted cluster, but its controller must report on it.
	delete(annotations, clusterv1.ManagedByAnnotation)
	object.SetAnnotations(annotations)
	object.SetOwnerReferences([]metav1.OwnerReference{p.clusterAsOwner()})
	return object
}

func latheReference(kind, name string) reference {
	return reference{APIGroup: infraGroup, Kind: kind, Name: name}
}

func (p *planner) addMove(old *unstructured.Unstructured, next client.Object) {
	p.journal.Moves = append(p.journal.Moves, move{Old: referenceTo(old), New: latheReference(kindOf(next), next.GetName())})
}

func (p *planner) addCluster(ctx context.Context) error {
	object := counterpart[infrav1.LatheCluster](p, p.old.cluster)
	if object == nil {
		return nil
	}
	owner, err := p.ownerID(ctx)
	if err != nil {
		return err
	}
	object.Finalizers = []string{infrav1.Finalizer}
	spec := &object.Spec
	spec.ControlPlaneEndpoint = p.inv.cluster.Spec.ControlPlaneEndpoint
	spec.Binding = &infrav1.ClusterBinding{Binding: infrav1.Binding{
		Object: object.Name,
		Site:   spec.Site,
		Name:   target.Name(p.Cluster),
		Owner:  owner,
		Scope:  spec.Scope,
	}}
	p.journal.Cluster = object
	p.addMove(p.old.cluster, object)
	return nil
}

// ownerID returns the id that the controller would choose: that of the cluster's LatheMachines, if it has some already.
func (p *planner) ownerID(ctx context.Context) (string, error) {
	var siblings infrav1.LatheMachineList
	err := p.Kubernetes.List(ctx, &siblings, client.InNamespace(p.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: p.Cluster})
	if ignoreAbsent(err) != nil {
		return "", err
	}
	for _, sibling := range siblings.Items {
		if sibling.Spec.Binding != nil {
			return sibling.Spec.Binding.Owner, nil
		}
	}
	return target.NewOwnerID(p.inv.cluster), nil
}

func (p *planner) addTemplates(ctx context.Context) error {
	for _, old := range p.old.templates {
		object := counterpart[infrav1.LatheMachineTemplate](p, old)
		if object == nil {
			continue
		}
		var err error
		object.Name, err = p.templateName(ctx, referenceTo(old))
		if err != nil {
			return err
		}
		p.journal.Templates = append(p.journal.Templates, object)
		p.addMove(old, object)
	}
	// Cluster API accepts a retired MachineSet whose template is missing, but not one whose template's kind is.
	for _, gone := range p.old.goneTemplates {
		name, err := p.templateName(ctx, gone)
		if err != nil {
			return err
		}
		p.journal.Moves = append(p.journal.Moves, move{Old: gone, New: latheReference("LatheMachineTemplate", name)})
	}
	return nil
}

// templateName keeps an old template's name unless that is taken, or another cluster may want it too. Each cluster gets
// its own copy of a shared template, since the copy can have the cluster's settings.
func (p *planner) templateName(ctx context.Context, old reference) (string, error) {
	same := latheReference("LatheMachineTemplate", old.Name)
	_, err := p.getByKind(ctx, same.GroupKind(), p.key(same.Name))
	if ignoreAbsent(err) != nil {
		return "", fmt.Errorf("LatheMachineTemplate %s: %w", same.Name, err)
	}
	isTaken := err == nil || slices.Contains(p.journal.AlreadyLathes, same)
	if isTaken || p.inv.isUsedByOthers(old) {
		return target.Distinct(old.Name, old.Name+"/"+p.Cluster), nil
	}
	return old.Name, nil
}

func (p *planner) addMachine(old oldMachine) {
	object := counterpart[infrav1.LatheMachine](p, old.object)
	if object == nil {
		return
	}
	object.Finalizers = []string{infrav1.Finalizer}
	object.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: clusterv1.GroupVersion.String(), Kind: "Machine", Name: old.machine.Name, Controller: new(true)},
	}
	// A KubeadmControlPlane replaces a machine that was cloned from another template than its own.
	if template, isMoved := p.journal.toLathe(clonedFrom(old.object)); isMoved {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, clusterv1.TemplateClonedFromNameAnnotation, template.Name)
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, clusterv1.TemplateClonedFromGroupKindAnnotation, template.GroupKind().String())
	}

	site, scope := p.journal.placeOf(object.Spec)
	object.Spec.ProviderID = old.machine.Spec.ProviderID
	object.Spec.Binding = &infrav1.Binding{
		Object: object.Name,
		Site:   site,
		// The VM has the name of its VSphereVM, or else of the old machine.
		Name:  target.Name(cmp.Or(old.vm, old.object).GetName()),
		Owner: p.journal.Cluster.Spec.Binding.Owner,
		Scope: scope,
	}
	p.journal.Machines = append(p.journal.Machines, &adoptedMachine{
		Object:        object,
		Machine:       old.machine.Name,
		ControlPlane:  metav1.HasLabel(old.machine.ObjectMeta, clusterv1.MachineControlPlaneLabel),
		FailureDomain: old.machine.Spec.FailureDomain,
		WorkerGroup:   target.WorkerGroup(old.machine),
	})
	p.addMove(old.object, object)
}

// placeOf returns the site and scope of a machine or template.
func (j *journal) placeOf(spec infrav1.LatheMachineSpec) (infrav1.Site, string) {
	if spec.Site != nil {
		return *spec.Site, spec.Scope
	}
	return j.Cluster.Spec.Site, cmp.Or(spec.Scope, j.Cluster.Spec.Scope)
}

package adopt

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// The vSphere provider's finalizers on objects of other kinds.
const (
	claimFinalizer       = "vspherevm.infrastructure.cluster.x-k8s.io/ip-claim-protection"
	credentialsFinalizer = "vspherecluster/infrastructure.cluster.x-k8s.io"
)

// dependent is an IPAddressClaim or a Secret that the garbage collector would delete with an old object.
type dependent struct {
	metav1.TypeMeta `json:",inline"`
	Name            string `json:"name"`
	// Old and New are who holds it before the move and after it.
	Old holder `json:"old"`
	New holder `json:"new"`
}

// holder is an owner and its finalizer. Either may be absent.
type holder struct {
	Owner     *metav1.OwnerReference `json:"owner,omitempty"`
	Finalizer string                 `json:"finalizer,omitempty"`
}

func (d dependent) object() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(d.GroupVersionKind())
	object.SetName(d.Name)
	return object
}

func (p *planner) addDependents(ctx context.Context) error {
	switch p.old.provider {
	case vsphere:
		if err := p.addCredentials(ctx); err != nil {
			return err
		}
		return p.addClaims(ctx)
	case kubevirt:
		// The key still opens the adopted guests, and the old provider needs it after an undo.
		return p.addSecret(ctx, p.old.cluster.GetName()+"-ssh-keys", "", holder{Owner: new(p.clusterAsOwner())})
	}
	return nil
}

// addCredentials leaves the vSphere provider's Secret to the user. Lathe's controller protects it while it is in use.
func (p *planner) addCredentials(ctx context.Context) error {
	name := credentialsOf(p.old.cluster)
	if name == "" {
		return nil
	}
	clusters, err := p.listByKind(ctx, vsphere.kind("Cluster"))
	if err != nil {
		return err
	}
	for _, other := range clusters {
		isActive := other.GetName() != p.old.cluster.GetName() && other.GetLabels()[replacedLabel] == ""
		if isActive && credentialsOf(other) == name {
			p.findings.warn("Secret %s: %s uses it too, and the old provider deletes it with that cluster; give one of them a copy", name, describe(other))
		}
	}
	return p.addSecret(ctx, name, credentialsFinalizer, holder{})
}

func credentialsOf(cluster *unstructured.Unstructured) string {
	if textAt(cluster, "spec", "identityRef", "kind") != "Secret" {
		return ""
	}
	return textAt(cluster, "spec", "identityRef", "name")
}

// addSecret adds a Secret if the old cluster owns it.
func (p *planner) addSecret(ctx context.Context, name, finalizer string, next holder) error {
	secret, err := p.getByKind(ctx, schema.GroupKind{Kind: "Secret"}, p.key(name))
	if err != nil {
		return ignoreAbsent(err)
	}
	if owner, isOwned := ownerIn(secret, p.old.cluster); isOwned {
		p.addDependent(secret, holder{Owner: &owner, Finalizer: finalizer}, next)
	}
	return nil
}

// addClaims gives each VSphereVM's claims to its LatheMachine, so that the machine keeps its addresses until it is deleted.
func (p *planner) addClaims(ctx context.Context) error {
	claims, err := p.listByKind(ctx, schema.GroupKind{Group: "ipam.cluster.x-k8s.io", Kind: "IPAddressClaim"})
	if err != nil {
		return err
	}
	for _, old := range p.old.machines {
		i := slices.IndexFunc(p.journal.Machines, func(m *adoptedMachine) bool { return m.Machine == old.machine.Name })
		if i < 0 || old.vm == nil {
			continue
		}
		machine := p.journal.Machines[i].Object
		next := metav1.OwnerReference{APIVersion: infrav1.GroupVersion.String(), Kind: kindOf(machine), Name: machine.Name, Controller: new(true)}
		for _, claim := range claims {
			if owner, isOwned := ownerIn(claim, old.vm); isOwned {
				p.addDependent(claim, holder{Owner: &owner, Finalizer: claimFinalizer}, holder{Owner: &next, Finalizer: infrav1.Finalizer})
				machine.Spec.AdoptedAddressClaims = append(machine.Spec.AdoptedAddressClaims, claim.GetName())
			}
		}
	}
	return nil
}

func (p *planner) addDependent(object *unstructured.Unstructured, old, next holder) {
	checkNotDeleting(object, p.findings)
	p.journal.Dependents = append(p.journal.Dependents, dependent{
		TypeMeta: metav1.TypeMeta{APIVersion: object.GetAPIVersion(), Kind: object.GetKind()},
		Name:     object.GetName(),
		Old:      old,
		New:      next,
	})
}

func (r *run) takeDependents(ctx context.Context, j *journal) error {
	for _, d := range j.Dependents {
		if err := r.handOver(ctx, d, d.Old, d.New); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) returnDependents(ctx context.Context, j *journal) error {
	for _, d := range j.Dependents {
		if err := r.handOver(ctx, d, d.New, d.Old); err != nil {
			return err
		}
	}
	return nil
}

// handOver changes a dependent's holder in one write, so that it is never without one.
func (r *run) handOver(ctx context.Context, d dependent, from, to holder) error {
	var owners []metav1.OwnerReference
	if to.Owner != nil {
		var err error
		owners, err = r.withLiveUIDs(ctx, *to.Owner)
		if err != nil {
			return fmt.Errorf("%s: %w", describe(d.object()), err)
		}
	}
	return ignoreAbsent(update(ctx, r, d.object(), func(object *unstructured.Unstructured) {
		removeOwners(object, func(owner metav1.OwnerReference) bool { return from.Owner != nil && isSameOwner(owner, *from.Owner) })
		isShared := slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
			return owner.Kind == "VSphereCluster" || owner.Kind == "VSphereClusterIdentity"
		})
		if !isShared {
			controllerutil.RemoveFinalizer(object, from.Finalizer)
		}
		addOwners(object, owners)
		if to.Finalizer != "" && object.GetDeletionTimestamp() == nil {
			controllerutil.AddFinalizer(object, to.Finalizer)
		}
	}))
}

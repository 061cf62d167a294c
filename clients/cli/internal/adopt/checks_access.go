package adopt

import (
	"context"
	"fmt"
	"strings"

	authorization "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// right is some verbs on one kind in the Cluster's namespace.
type right struct {
	kind        schema.GroupKind
	subresource string
	// verbs has spaces between them.
	verbs string
}

// neededRights returns the rights to move a cluster, and to undo that from any step.
func (r *run) neededRights(inv *inventory, j *journal) ([]right, error) {
	rights := []right{
		{kind: schema.GroupKind{Kind: "Secret"}, verbs: "get create delete"},
		{kind: infraKind("LatheCluster"), verbs: "get create patch delete"},
		{kind: infraKind("LatheCluster"), subresource: "status", verbs: "patch"},
		{kind: infraKind("LatheMachine"), verbs: "get list create patch delete"},
		{kind: infraKind("LatheMachineTemplate"), verbs: "get create delete"},
	}
	if len(inv.healthChecks) > 0 {
		rights = append(rights, right{kind: clusterv1.GroupVersion.WithKind("MachineHealthCheck").GroupKind(), verbs: "get patch"})
	}
	for _, object := range inv.referrers() {
		kind, err := apiutil.GVKForObject(object, r.Kubernetes.Scheme())
		if err != nil {
			return nil, err
		}
		rights = append(rights, right{kind: kind.GroupKind(), verbs: "get patch"})
	}
	for _, object := range j.fenced() {
		// The API server may ask for the right to delete an object from whoever changes its owners.
		rights = append(rights, right{kind: object.GroupVersionKind().GroupKind(), verbs: "patch delete"})
	}
	for _, d := range j.Dependents {
		rights = append(rights, right{kind: d.object().GroupVersionKind().GroupKind(), verbs: "get patch"})
	}
	return rights, nil
}

func (r *run) checkRights(ctx context.Context, inv *inventory, j *journal, f *findings) error {
	rights, err := r.neededRights(inv, j)
	if err != nil {
		return err
	}
	isChecked := map[right]bool{}
	for _, needed := range rights {
		if isChecked[needed] {
			continue
		}
		isChecked[needed] = true
		if err := r.checkRight(ctx, needed, f); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) checkRight(ctx context.Context, needed right, f *findings) error {
	mapping, err := r.Kubernetes.RESTMapper().RESTMapping(needed.kind)
	if meta.IsNoMatchError(err) {
		f.refuse("the management cluster has no kind %s; install Lathe first", needed.kind.Kind)
		return nil
	}
	if err != nil {
		return err
	}
	var lacking []string
	for verb := range strings.FieldsSeq(needed.verbs) {
		review := &authorization.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorization.ResourceAttributes{
			Namespace:   r.Namespace,
			Verb:        verb,
			Group:       mapping.Resource.Group,
			Resource:    mapping.Resource.Resource,
			Subresource: needed.subresource,
		}
		if err := r.Kubernetes.Create(ctx, review); err != nil {
			return fmt.Errorf("checking your rights: %w", err)
		}
		if !review.Status.Allowed {
			lacking = append(lacking, verb)
		}
	}
	if len(lacking) > 0 {
		resource := strings.TrimSuffix(mapping.Resource.Resource+"/"+needed.subresource, "/")
		f.refuse("you may not %s %s in namespace %s", strings.Join(lacking, " or "), resource, r.Namespace)
	}
	return nil
}

// checkCreates has the API server and its webhooks try each new object, and store none.
func (r *run) checkCreates(ctx context.Context, j *journal, f *findings) {
	for _, planned := range append(j.latheObjects(), r.journalSecret()) {
		object := planned.DeepCopyObject().(client.Object)
		object.SetOwnerReferences(nil)
		// Strict validation shows a CRD that is too old for a field, which would otherwise be dropped.
		err := r.Kubernetes.Create(ctx, object, client.DryRunAll, client.FieldValidation("Strict"))
		switch {
		case err == nil || meta.IsNoMatchError(err):
			// checkRight reports a kind that is not installed.
		case apierrors.IsAlreadyExists(err):
			f.refuse("%s: it exists already", describe(planned))
		default:
			f.refuse("%s: it cannot be created: %v", describe(planned), err)
		}
	}
}

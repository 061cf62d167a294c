package kubevirt

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	// maxReferences bounds the existing objects that a tenant's template may name, since each costs requests.
	maxReferences = 64
	// maxHops is the longest chain that leads to a claim: a data source, another data source, then a snapshot.
	maxHops = 3
	// shortestCutName is the least that nameFor keeps of a machine's name when it has to shorten it.
	shortestCutName = 45
)

var (
	claims      = resource{Version: "v1", Resource: "persistentvolumeclaims"}
	snapshots   = resource{Group: "snapshot.storage.k8s.io", Version: "v1", Resource: "volumesnapshots"}
	dataSources = resource{Group: "cdi.kubevirt.io", Version: "v1beta1", Resource: "datasources"}

	// A data volume and its claim have one name, and the site may be allowed to read either.
	claimKinds = []resource{dataVolumes, claims}
	partKinds  = []resource{secrets, dataVolumes, claims}
	// sourceKinds has the kinds that a `kind` field can name, in lower case.
	sourceKinds = map[string][]resource{"persistentvolumeclaim": claimKinds, "volumesnapshot": {snapshots}, "datasource": {dataSources}}
)

// reference is the name of an existing object in a template.
type reference struct {
	text
	namespace string
	// kinds are those that the object may have.
	kinds []resource
}

func (r reference) key() backend.Key { return backend.Key{Scope: r.namespace, Name: r.value} }

// checkOwners refuses each reference to something that Lathe made for anyone but the request's tenant. A part cannot
// be named before its VM exists, because its name has the VM's random suffix.
func (s *site) checkOwners(ctx context.Context, req backend.CreateRequest, references []reference) error {
	kinds := map[backend.Key][]resource{}
	for _, one := range references {
		possible := kinds[one.key()]
		for _, kind := range one.kinds {
			if !slices.Contains(possible, kind) {
				possible = append(possible, kind)
			}
		}
		kinds[one.key()] = possible
	}
	if len(kinds) > maxReferences {
		return fault.Invalid(fault.InvalidSpec, templatePath, "names %d existing objects, and the limit is %d", len(kinds), maxReferences)
	}

	lookup := s.newOwnerLookup(req.Scope, req.Marks.Tenant)
	foreign := map[backend.Key]bool{}
	for key, possible := range kinds {
		var err error
		foreign[key], err = lookup.isForeign(ctx, key, possible, maxHops)
		if err != nil {
			return err
		}
	}
	var bad fault.Fields
	refused := map[string]bool{}
	for _, one := range references {
		if foreign[one.key()] && !refused[one.path] {
			refused[one.path] = true
			// This says neither what the object is nor whose.
			bad.Add(one.path, "names something that is not this tenant's to use, which no allow-list can change")
		}
	}
	return bad.Under(templatePath).Err(fault.InvalidSpec)
}

// ownerLookup asks the cluster whose an object is.
type ownerLookup struct {
	site *site
	// scope and tenant are those of the machine whose template names the object.
	scope, tenant string
	// published means that the object was reached through a snapshot or data source, with which an administrator can
	// offer a machine's disk to tenants.
	published bool
	// listed has the VMs that have been listed so far.
	listed map[vmQuery][]metav1.PartialObjectMetadata
}

func (s *site) newOwnerLookup(scope, tenant string) ownerLookup {
	return ownerLookup{site: s, scope: scope, tenant: tenant, listed: map[vmQuery][]metav1.PartialObjectMetadata{}}
}

type vmQuery struct{ namespace, selector string }

// isForeign reports whether an object is, or leads to, a part of a machine that is not the tenant's.
func (l ownerLookup) isForeign(ctx context.Context, key backend.Key, kinds []resource, hops int) (bool, error) {
	if len(validation.IsDNS1123Label(key.Scope)) > 0 || len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
		// No object has such a name.
		return false, nil
	}
	if internalName.MatchString(key.Name) {
		return true, nil
	}
	if generatedName.MatchString(key.Name) {
		foreign, err := l.hasForeignSuffix(ctx, key)
		if foreign || err != nil {
			return foreign, err
		}
	}
	// The object's own marks count too, since it may have outlived its VM or be a restored copy.
	for _, kind := range kinds {
		object, err := l.read(ctx, kind, key)
		if err != nil {
			return false, err
		}
		annotations := object.at("metadata", "annotations")
		if annotations.has(marksKey) && !l.isOpen(annotations.text(marksKey)) {
			return true, nil
		}
		source, itsKinds := sourceOf(kind, object, key.Scope)
		if source.Name == "" || hops == 0 {
			continue
		}
		next := l
		next.published = true
		foreign, err := next.isForeign(ctx, source, itsKinds, hops-1)
		if foreign || err != nil {
			return foreign, err
		}
	}
	return false, nil
}

// isOpen reports whether the tenant may use what has the given marks.
func (l ownerLookup) isOpen(annotation string) bool {
	marked, ok := decode[marks](&metav1.ObjectMeta{Annotations: map[string]string{marksKey: annotation}}, marksKey)
	isAdministrators := marked.Tenant == ""
	return ok && (marked.Tenant == l.tenant || (isAdministrators && l.published))
}

// hasForeignSuffix reports whether a name has the suffix of another tenant's VM. That finds a part that is yet to be
// made, such as a held machine's Secret, and needs no right to read claims.
func (l ownerLookup) hasForeignSuffix(ctx context.Context, key backend.Key) (bool, error) {
	query := vmQuery{namespace: key.Scope, selector: possibleMachines(key.Name)}
	if _, known := l.listed[query]; !known {
		list, err := l.site.headers.Resource(vms).Namespace(key.Scope).List(ctx, metav1.ListOptions{LabelSelector: query.selector})
		if err != nil {
			return false, l.unlessExpected(err, vms, key.Scope)
		}
		l.listed[query] = list.Items
	}
	for _, vm := range l.listed[query] {
		todo, _ := decode[plan](&vm.ObjectMeta, planKey)
		suffix := todo.Secret[strings.LastIndex(todo.Secret, "-")+1:]
		if suffix != "" && strings.Contains(key.Name, "-"+suffix) && !l.isOpen(vm.Annotations[marksKey]) {
			return true, nil
		}
	}
	return false, nil
}

// possibleMachines returns a label selector for the machines that could have a part of this name. A part's name starts
// with its machine's, unless that had to be shortened.
func possibleMachines(part string) string {
	if len(part) > shortestCutName {
		return machineLabel
	}
	var names []string
	for i := 1; i < len(part); i++ {
		if part[i] == '-' && len(validation.IsValidLabelValue(part[:i])) == 0 {
			names = append(names, part[:i])
		}
	}
	return machineLabel + " in (" + strings.Join(names, ",") + ")"
}

// read returns an object, which has no fields if it is absent or the site may not read it.
func (l ownerLookup) read(ctx context.Context, kind resource, key backend.Key) (tree, error) {
	switch kind {
	case secrets:
		// Only the metadata is read, so that no Secret's data reaches the worker.
		secret, err := l.site.headers.Resource(kind).Namespace(key.Scope).Get(ctx, key.Name, metav1.GetOptions{})
		if err != nil || secret.Annotations[marksKey] == "" {
			return tree{}, l.unlessExpected(err, kind, key.Scope)
		}
		return tree{fields: map[string]any{"metadata": map[string]any{"annotations": map[string]any{marksKey: secret.Annotations[marksKey]}}}}, nil
	case dataVolumes:
		// A site's rights on data volumes include list, and not get.
		list, err := l.site.objects.Resource(kind).Namespace(key.Scope).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + key.Name})
		if err != nil || len(list.Items) == 0 {
			return tree{}, l.unlessExpected(err, kind, key.Scope)
		}
		return tree{fields: list.Items[0].Object}, nil
	default:
		object, err := l.site.objects.Resource(kind).Namespace(key.Scope).Get(ctx, key.Name, metav1.GetOptions{})
		if err != nil {
			return tree{}, l.unlessExpected(err, kind, key.Scope)
		}
		return tree{fields: object.Object}, nil
	}
}

// unlessExpected drops an error that means absence, or the lack of an optional right. A site needs rights on VMs and
// Secrets wherever it makes machines, and may have none in a namespace that it only shares.
func (l ownerLookup) unlessExpected(err error, kind resource, namespace string) error {
	required := namespace == l.scope && (kind == vms || kind == secrets)
	if apierrors.IsNotFound(err) || (apierrors.IsForbidden(err) && !required) {
		return nil
	}
	return classify(err)
}

// sourceOf returns what a snapshot was taken of, or what a data source points to. Its name is empty for other kinds.
func sourceOf(kind resource, object tree, namespace string) (backend.Key, []resource) {
	source := object.at("spec", "source")
	keyOf := func(field string) backend.Key {
		return backend.Key{Scope: cmp.Or(source.at(field).text("namespace"), namespace), Name: source.at(field).text("name")}
	}
	switch {
	case kind == snapshots:
		return backend.Key{Scope: namespace, Name: source.text("persistentVolumeClaimName")}, claimKinds
	case kind != dataSources:
		return backend.Key{}, nil
	case source.has("pvc"):
		return keyOf("pvc"), claimKinds
	case source.has("snapshot"):
		return keyOf("snapshot"), []resource{snapshots}
	default:
		return keyOf("dataSource"), []resource{dataSources}
	}
}

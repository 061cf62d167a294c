package kubevirt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// checkBounds refuses a machine that names what its tenant may not use. It holds the template to the site's
// allow-lists first, so that nothing unlisted is looked up on the tenant's behalf.
func (s *site) checkBounds(ctx context.Context, req backend.CreateRequest) error {
	if req.Marks.Tenant == "" {
		return nil
	}
	if err := checkScope(req.Bounds, req.Scope); err != nil {
		return err
	}
	b := newBuilder(req, s.shared)
	// After this, a name that refers to one of the template's own data volumes has the builder's suffix.
	b.renameDisks()
	w := &templateWalk{builder: b, bounds: req.Bounds}
	w.object(b.vm, knownTemplate())
	w.checkMetadata()
	w.checkHostDisks()
	w.findNames(b.vm)
	bad := slices.Concat(b.vm.bad.Under(templatePath), checkClusterBounds(req.Bounds, req.Cluster.GetSpec()))
	if len(bad) > 0 {
		return bad.Err(fault.InvalidSpec)
	}
	return s.checkOwners(ctx, req, w.references)
}

// checkScope refuses to make something in another tenant's namespace. Other calls may name it, so that what is there
// already can still be read and deleted.
func checkScope(bounds backend.Bounds, scope string) error {
	if bounds.Scopes != nil && bounds.Scopes.IsAnotherTenants(scope, nil) {
		return fault.New(fault.ScopeNotAllowed, "scope %q could be another tenant's; the site can give this tenant scopes through {tenant} in scopes", scope)
	}
	return nil
}

func checkClusterBounds(bounds backend.Bounds, spec *lathev1.ClusterSpec) (bad fault.Fields) {
	// A label such as kubernetes.io/hostname would list the nodes, and let a failure domain pick one.
	if label := domainLabel(spec); label != zoneLabel {
		bad = bounds.Check("labels", label, domainLabelPath)
	}
	service := spec.GetKubevirt().GetService()
	if kind := service.GetType(); kind != "" && kind != string(corev1.ServiceTypeClusterIP) {
		bad = append(bad, bounds.Check("serviceTypes", kind, clusterPath+"service.type")...)
	}
	for _, key := range slices.Sorted(maps.Keys(service.GetLabels())) {
		bad = append(bad, bounds.Check("labels", key, fmt.Sprintf("%sservice.labels[%q]", clusterPath, key))...)
	}
	for _, key := range slices.Sorted(maps.Keys(service.GetAnnotations())) {
		bad = append(bad, bounds.Check("annotations", key, fmt.Sprintf("%sservice.annotations[%q]", clusterPath, key))...)
	}
	return bad
}

// templateWalk holds a tenant's template to the site's allow-lists, and collects the objects that it names.
type templateWalk struct {
	*builder
	bounds     backend.Bounds
	references []reference
}

// object checks each field of an object by its class.
func (w *templateWalk) object(object tree, known knownField) {
	for _, key := range slices.Sorted(maps.Keys(object.fields)) {
		field, isKnown := known.fields[key]
		switch {
		case !object.has(key):
		case isKnown:
			w.field(object, key, field)
		case w.bounds.Strict && !w.bounds.Allows("fields", withoutIndexes(object.pathTo(key))):
			object.refuse(key, "is not known to be harmless, and the site does not list %q under allow.fields", withoutIndexes(object.pathTo(key)))
		}
	}
}

func (w *templateWalk) field(holder tree, key string, field knownField) {
	switch field.class {
	case classObject, classHarmless:
		// If a later KubeVirt makes an object of a harmless field, that object's fields are unknown.
		for _, object := range holder.objects(key) {
			w.object(object, field)
		}
	case classFields:
		if holder.isOn(key) {
			w.require("fields", withoutIndexes(holder.pathTo(key)), holder.pathTo(key))
		}
	case classLabels, classAnnotations, classResources:
		for _, name := range slices.Sorted(maps.Keys(holder.at(key).fields)) {
			w.entry(field.class, name, holder.at(key).text(name), fmt.Sprintf("%s[%q]", holder.pathTo(key), name))
		}
	default:
		for _, object := range holder.objects(key) {
			w.object(object, field)
		}
		for _, name := range holder.texts(key) {
			w.name(field.class, holder, name)
		}
	}
}

// ordinaryResource matches the resources that are not devices.
var ordinaryResource = regexp.MustCompile(`^(cpu|memory|storage|ephemeral-storage|hugepages-\w+)$`)

// entry checks one label, annotation or resource.
func (w *templateWalk) entry(kind class, key, value, path string) {
	switch {
	case kind == classResources && !ordinaryResource.MatchString(key):
		w.require("devices", key, path)
	case kind == classAnnotations:
		w.require("annotations", key, path)
		w.annotation(key, value, path)
	case kind == classLabels && key == stateLabel:
		w.vm.bad.Add(path, "is KubeVirt's to set")
	case kind == classLabels && key != clusterLabel && key != roleLabel && key != vmLabel:
		// A request can have Lathe set those three, so a list would not keep a tenant from them.
		w.require("labels", key, path)
	}
}

// name checks the value of a field that names something.
func (w *templateWalk) name(kind class, holder tree, name text) {
	switch kind {
	case classClaim:
		w.volume(claimKinds, holder.text("namespace"), name)
	case classSnapshot:
		w.volume([]resource{snapshots}, holder.text("namespace"), name)
	case classSource:
		w.volume(sourceKinds[strings.ToLower(holder.text("kind"))], holder.text("namespace"), name)
	case classSecrets:
		w.secret(name)
	case classTemplates:
		w.image(name)
	default:
		w.require(string(kind), name.value, name.path)
	}
}

func (w *templateWalk) require(list, name, path string) {
	*w.vm.bad = append(*w.vm.bad, w.bounds.Check(list, name, path)...)
}

func (w *templateWalk) volume(kinds []resource, namespace string, name text) {
	if strings.Contains(name.value, w.suffix) {
		return
	}
	w.require("volumes", strings.TrimPrefix(namespace+"/"+name.value, "/"), name.path)
	w.references = append(w.references, reference{kinds: kinds, namespace: cmp.Or(namespace, w.req.Scope), text: name})
}

func (w *templateWalk) secret(name text) {
	w.require("secrets", name.value, name.path)
	w.references = append(w.references, reference{kinds: []resource{secrets}, namespace: w.req.Scope, text: name})
}

// parentSegment matches ".." in a URL's path, also where it is escaped.
var parentSegment = regexp.MustCompile(`(?i)(/|\\|%2f|%5c)(\.|%2e){2}`)

func (w *templateWalk) image(name text) {
	if w.bounds.HasLists() && parentSegment.MatchString(name.value) {
		w.vm.bad.Add(name.path, `cannot have "..", which could lead out of what the site lists under allow.templates`)
		return
	}
	w.require("templates", name.value, name.path)
}

// checkMetadata refuses keys such as "Labels". The cluster keeps unknown keys in these objects, and a JSON decoder that
// ignores case would read them as the keys that Lathe has checked.
func (w *templateWalk) checkMetadata() {
	all := []tree{w.vm.at("spec", "template", "metadata")}
	for _, disk := range w.vm.at("spec").items("dataVolumeTemplates") {
		all = append(all, disk.at("metadata"))
		w.reach(disk.at("metadata"), "namespace", disk.at("metadata").text("namespace"))
	}
	for _, metadata := range all {
		for _, key := range slices.Sorted(maps.Keys(metadata.fields)) {
			for _, proper := range []string{"name", "namespace", "labels", "annotations"} {
				if key != proper && strings.EqualFold(key, proper) {
					metadata.refuse(key, "must be spelt %q", proper)
				}
			}
		}
	}
}

// podDirectories hold the Secrets and disks of every VM on a node, where Kubernetes and KubeVirt have their default paths.
var podDirectories = []string{"/var/lib/kubelet/", "/var/run/", "/run/", "/proc/", "/dev/"}

func (w *templateWalk) checkHostDisks() {
	for _, volume := range w.instance().items("volumes") {
		file := path.Clean("/" + volume.at("hostDisk").text("path"))
		for _, directory := range podDirectories {
			if strings.HasPrefix(file, directory) {
				volume.at("hostDisk").refuse("path", "cannot be under %s, which leads to other machines' Secrets and disks", directory)
			}
		}
	}
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func withoutIndexes(path string) string { return listIndex.ReplaceAllString(path, "") }

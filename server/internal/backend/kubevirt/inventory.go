package kubevirt

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	inventoryPageSize = 500
	// vmSpecField is the VM's spec, as a file spells it.
	vmSpecField   = "kubevirt.virtualMachineTemplate.spec."
	diskSpecField = vmSpecField + "dataVolumeTemplates[].spec."
)

var (
	clusterInstanceTypes = resource{Group: "instancetype.kubevirt.io", Version: "v1beta1", Resource: "virtualmachineclusterinstancetypes"}
	instanceTypes        = resource{Group: "instancetype.kubevirt.io", Version: "v1beta1", Resource: "virtualmachineinstancetypes"}
)

func (s *site) Inventory(ctx context.Context, req backend.InventoryRequest) (backend.Inventory, error) {
	if err := checkScope(req.Bounds, req.Scope); err != nil {
		return backend.Inventory{}, err
	}
	l := &inventoryLister{site: s, req: req, owners: s.newOwnerLookup(req.Scope, req.Tenant)}
	var err error
	switch req.Kind {
	case lathev1.InventoryKind_INVENTORY_KIND_IMAGE:
		err = l.inReachableNamespaces(ctx, l.addImages)
	case lathev1.InventoryKind_INVENTORY_KIND_SIZE:
		err = l.addSizes(ctx)
	case lathev1.InventoryKind_INVENTORY_KIND_NETWORK:
		err = l.inReachableNamespaces(ctx, l.addNetworks)
	case lathev1.InventoryKind_INVENTORY_KIND_STORAGE:
		err = l.addStorageClasses(ctx)
	case lathev1.InventoryKind_INVENTORY_KIND_FAILURE_DOMAIN:
		err = l.addZones(ctx)
	}
	return l.found, err
}

// inventoryLister collects the items of one request.
type inventoryLister struct {
	site   *site
	req    backend.InventoryRequest
	owners ownerLookup
	found  backend.Inventory
}

func (l *inventoryLister) add(item *lathev1.InventoryItem) {
	l.found.Items = append(l.found.Items, item)
}

// list returns every object of a kind. There are none if the kind is not installed, or if the site may not list it, which
// is noted as a gap.
func (l *inventoryLister) list(ctx context.Context, kind resource, namespace string) ([]tree, error) {
	var all []tree
	options := metav1.ListOptions{Limit: inventoryPageSize}
	for {
		page, err := l.site.objects.Resource(kind).Namespace(namespace).List(ctx, options)
		switch {
		case apierrors.IsForbidden(err):
			l.noteGap(kind, namespace)
			return nil, nil
		case apierrors.IsNotFound(err):
			return nil, nil
		case err != nil:
			return nil, fmt.Errorf("listing %s: %w", kind.GroupResource(), classify(err))
		}
		for _, object := range page.Items {
			object.SetManagedFields(nil)
			all = append(all, tree{fields: object.Object})
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return all, nil
		}
	}
}

func (l *inventoryLister) noteGap(kind resource, namespace string) {
	gap := fmt.Sprintf("The site's account may not list %s", kind.GroupResource())
	if namespace != "" {
		gap += " in namespace " + namespace
	}
	l.found.Gaps = append(l.found.Gaps, gap+".")
}

// inReachableNamespaces calls add for the request's scope, and for each shared namespace that its specs may name.
func (l *inventoryLister) inReachableNamespaces(ctx context.Context, add func(context.Context, string) error) error {
	isPattern := func(entry string) bool { return strings.ContainsAny(entry, `*?[\`) }
	candidates := append(slices.DeleteFunc(slices.Clone(l.site.shared), isPattern), l.req.Scope)
	if slices.ContainsFunc(l.site.shared, isPattern) {
		all, err := l.list(ctx, namespaces, "")
		if err != nil {
			return err
		}
		for _, namespace := range all {
			candidates = append(candidates, nameOf(namespace))
		}
	}
	slices.Sort(candidates)
	for _, namespace := range slices.Compact(candidates) {
		if !mayReach(backend.CreateRequest{Scope: l.req.Scope, Bounds: l.req.Bounds}, l.site.shared, namespace) {
			continue
		}
		if err := add(ctx, namespace); err != nil {
			return err
		}
	}
	return nil
}

func nameOf(object tree) string { return object.at("metadata").text("name") }

// allowedName returns the shortest spelling of an object's name that an allow-list admits, or "" if there is none.
func (l *inventoryLister) allowedName(list, namespace, name string) string {
	switch qualified := namespace + "/" + name; {
	case namespace == l.req.Scope && l.req.Bounds.Allows(list, name):
		return name
	case l.req.Bounds.Allows(list, qualified):
		return qualified
	}
	return ""
}

// addImages adds the data sources and claims that a disk can be cloned from. A machine's own disks are not images.
func (l *inventoryLister) addImages(ctx context.Context, namespace string) error {
	sources, err := l.list(ctx, dataSources, namespace)
	if err != nil {
		return err
	}
	disks, err := l.list(ctx, claims, namespace)
	if err != nil {
		return err
	}
	sizes := map[backend.Key]int64{}
	for _, disk := range disks {
		bytes := disk.at("spec", "resources", "requests").amount("storage")
		sizes[backend.Key{Scope: namespace, Name: nameOf(disk)}] = int64(math.Ceil(bytes / (1 << 30)))
	}
	// A claim behind a data source is listed only as that.
	published := map[backend.Key]bool{}
	for _, source := range sources {
		target, _ := sourceOf(dataSources, source, namespace)
		item := &lathev1.InventoryItem{
			Type: "DataSource", Name: l.allowedName("volumes", namespace, nameOf(source)), Field: diskSpecField + "sourceRef",
			Description: whyNotReady(source), DiskGib: sizes[target],
		}
		isOffered, err := l.addIfTenants(ctx, item, backend.Key{Scope: namespace, Name: nameOf(source)}, []resource{dataSources})
		if err != nil {
			return err
		}
		published[target] = published[target] || isOffered
	}
	for _, disk := range disks {
		key := backend.Key{Scope: namespace, Name: nameOf(disk)}
		if published[key] || isPartOfMachine(disk) {
			continue
		}
		item := &lathev1.InventoryItem{
			Type: "PersistentVolumeClaim", Name: l.allowedName("volumes", namespace, key.Name), Field: diskSpecField + "source.pvc", DiskGib: sizes[key],
		}
		if _, err := l.addIfTenants(ctx, item, key, claimKinds); err != nil {
			return err
		}
	}
	return nil
}

func isPartOfMachine(claim tree) bool {
	metadata := claim.at("metadata")
	return metadata.at("annotations").has(marksKey) || metadata.at("labels").has(machineLabel) || internalName.MatchString(nameOf(claim))
}

func whyNotReady(source tree) string {
	for _, condition := range source.at("status").items("conditions") {
		if condition.text("type") == "Ready" && condition.text("status") == string(metav1.ConditionFalse) {
			return withWords("not ready", condition.text("reason"))
		}
	}
	return ""
}

// addIfTenants adds an item that has a name, unless Create would refuse it as leading to another tenant's disk.
func (l *inventoryLister) addIfTenants(ctx context.Context, item *lathev1.InventoryItem, key backend.Key, kinds []resource) (bool, error) {
	if item.GetName() == "" {
		return false, nil
	}
	if l.req.Tenant != "" {
		isForeign, err := l.owners.isForeign(ctx, key, kinds, maxHops)
		if isForeign || err != nil {
			return false, err
		}
	}
	l.add(item)
	return true, nil
}

func (l *inventoryLister) addSizes(ctx context.Context) error {
	for _, source := range []struct {
		kind            resource
		namespace, word string
	}{
		{kind: clusterInstanceTypes, word: "VirtualMachineClusterInstancetype"},
		{kind: instanceTypes, namespace: l.req.Scope, word: "VirtualMachineInstancetype"},
	} {
		all, err := l.list(ctx, source.kind, source.namespace)
		if err != nil {
			return err
		}
		for _, object := range all {
			if !l.req.Bounds.Allows("instanceTypes", nameOf(object)) {
				continue
			}
			size := sizeOf(tree{}, object.at("spec"))
			l.add(&lathev1.InventoryItem{
				Type: source.word, Name: nameOf(object), Field: vmSpecField + "instancetype", Cpus: size.CPUs, MemoryMib: size.MemoryMiB,
				Description: object.at("metadata", "annotations").text("instancetype.kubevirt.io/displayName"),
			})
		}
	}
	return nil
}

func (l *inventoryLister) addNetworks(ctx context.Context, namespace string) error {
	all, err := l.list(ctx, attachments, namespace)
	for _, object := range all {
		if name := l.allowedName("networks", namespace, nameOf(object)); name != "" {
			l.add(&lathev1.InventoryItem{Type: "NetworkAttachmentDefinition", Name: name, Field: vmSpecField + "template.spec.networks[].multus.networkName"})
		}
	}
	return err
}

func (l *inventoryLister) addStorageClasses(ctx context.Context) error {
	all, err := l.list(ctx, storageClasses, "")
	for _, object := range all {
		if !l.req.Bounds.Allows("storage", nameOf(object)) {
			continue
		}
		description := object.text("provisioner")
		annotations := object.at("metadata", "annotations")
		if cmp.Or(annotations.text("storageclass.kubevirt.io/is-default-virt-class"), annotations.text("storageclass.kubernetes.io/is-default-class")) == "true" {
			description += " (default)"
		}
		l.add(&lathev1.InventoryItem{Type: "StorageClass", Name: nameOf(object), Field: diskSpecField + "storage.storageClassName", Description: description})
	}
	return err
}

// addZones adds the values of the zone label. A cluster may choose another label, but the request names no cluster.
func (l *inventoryLister) addZones(ctx context.Context) error {
	zones, err := l.site.failureDomains(ctx, zoneLabel)
	if fault.Is(err, fault.BackendForbidden) {
		l.noteGap(nodes, "")
		return nil
	}
	for _, zone := range zones {
		l.add(&lathev1.InventoryItem{Type: "Zone", Name: zone.GetName(), Field: "failureDomain", Description: zoneLabel})
	}
	return err
}

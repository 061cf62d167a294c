package kubevirt

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	virt "kubevirt.io/api/core/v1"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	templatePath    = "spec.kubevirt.virtual_machine_template"
	maxTemplateSize = 256 << 10
	// cloudInitVolume is also the name of its disk, which a template may declare to choose the bus.
	cloudInitVolume = "cloudinitvolume"
	vmLabel         = "kubevirt.io/vm"
)

// builder turns a request into a halted VirtualMachine, and collects every invalid field.
type builder struct {
	req    backend.CreateRequest
	shared []string
	vm     tree
	marks  marks
	plan   plan
	// suffix is a random part of the name of every object created for the VM. Without it, KubeVirt would adopt, and
	// later delete, any disk that happened to have the same name, whether someone else's or an earlier machine's.
	suffix string
}

func newBuilder(req backend.CreateRequest, shared []string) *builder {
	return &builder{
		req: req, shared: shared, suffix: strings.ToLower(rand.Text()[:8]),
		vm:    tree{fields: req.Spec.GetKubevirt().GetVirtualMachineTemplate().AsMap(), bad: &fault.Fields{}},
		marks: marks{Version: formatVersion, Marks: req.Marks, FailureDomain: req.Spec.GetFailureDomain(), VirtualIP: req.VirtualIP()},
	}
}

func buildVM(req backend.CreateRequest, shared []string) (*unstructured.Unstructured, error) {
	wanted := req.Spec.GetKubevirt()
	b := newBuilder(req, shared)
	if encoded, err := json.Marshal(b.vm.fields); err != nil || len(encoded) > maxTemplateSize {
		return nil, fault.Invalid(fault.InvalidSpec, templatePath, "is over the limit of %d KiB as JSON", maxTemplateSize>>10)
	}
	if b.vm.at("spec", "template", "spec").fields == nil {
		return nil, fault.Invalid(fault.InvalidSpec, templatePath+".spec.template.spec", "is required")
	}
	b.plan = plan{Secret: b.nameFor("bootstrap", b.suffix), NoCloud: wanted.GetDataSource() == "NoCloud", NetworkData: wanted.GetNetworkData()}
	b.checkTop()
	b.checkNamespaces()
	b.deferRunStrategy()
	b.renameDisks()
	bad := b.planStaticAddresses()
	b.addCloudInit()
	b.keepInDomain()
	b.mark()

	if len(validation.IsValidLabelValue(b.marks.FailureDomain)) > 0 {
		bad.Add("spec.failure_domain", "must be a value of the node label %s", domainLabel(req.Cluster.GetSpec()))
	}
	if len(validation.IsQualifiedName(domainLabel(req.Cluster.GetSpec()))) > 0 {
		bad.Add(domainLabelPath, "must be a label's key")
	}
	bad = slices.Concat(bad, b.plan.refuses(req.Data), b.vm.bad.Under(templatePath))
	return &unstructured.Unstructured{Object: b.vm.fields}, bad.Err(fault.InvalidSpec)
}

func (p plan) refuses(data *backend.Data) (bad fault.Fields) {
	if data != nil && data.Format == backend.Ignition && p.NoCloud {
		bad.Add("bootstrap.format", "Ignition reads only a config drive, and spec.kubevirt.data_source is NoCloud")
	}
	if data != nil && data.Format == backend.Ignition && len(p.Addresses) > 0 {
		bad.Add("spec.static_addresses", "reach the guest as cloud-init's network data, which Ignition does not read")
	}
	return bad
}

// nameFor returns a DNS label.
func (b *builder) nameFor(part, suffix string) string {
	name := b.req.Marks.Name + "-" + strings.ReplaceAll(part, ".", "-")
	return strings.TrimRight(name[:min(len(name), validation.DNS1123LabelMaxLength-len(suffix)-1)], "-") + "-" + suffix
}

func (b *builder) instance() tree { return b.vm.at("spec", "template", "spec") }

func (b *builder) checkTop() {
	fixed := map[string]string{"apiVersion": vms.GroupVersion().String(), "kind": "VirtualMachine"}
	for _, key := range slices.Sorted(maps.Keys(b.vm.fields)) {
		switch {
		case key == "metadata", key == "spec":
		case fixed[key] == "":
			b.vm.refuse(key, "is no part of a template, which has metadata and spec")
		case b.vm.text(key) != fixed[key]:
			b.vm.refuse(key, "must be %s", fixed[key])
		}
	}
	for key, value := range fixed {
		b.vm.fields[key] = value
	}
	metadata := b.vm.ensure("metadata")
	for _, key := range slices.Sorted(maps.Keys(metadata.fields)) {
		if key != "labels" && key != "annotations" && metadata.has(key) {
			metadata.refuse(key, "cannot be set: a template has labels and annotations, and the ref gives name and namespace")
		}
	}
	if b.instance().text("hostname") != "" {
		b.instance().refuse("hostname", "cannot be set: the host name is the machine's name")
	}
}

// deferRunStrategy sets the run strategy to Halted, and saves the template's in the plan. It is restored once the VM
// has its bootstrap data.
func (b *builder) deferRunStrategy() {
	spec := b.vm.at("spec")
	b.plan.RunStrategy = cmp.Or(spec.text("runStrategy"), string(virt.RunStrategyAlways))
	switch strategy := virt.VirtualMachineRunStrategy(b.plan.RunStrategy); {
	case spec.has("running") && (spec.has("runStrategy") || spec.fields["running"] != true):
		spec.refuse("running", "must be true, and cannot be set together with runStrategy")
	case spec.has("runStrategy") && spec.text("runStrategy") == "", !startsByItself(strategy):
		spec.refuse("runStrategy", "must be Always, RerunOnFailure or Once: with any other, the machine would not start")
	}
	delete(spec.fields, "running")
	spec.fields["runStrategy"] = string(virt.RunStrategyHalted)
}

func startsByItself(strategy virt.VirtualMachineRunStrategy) bool {
	return strategy == virt.RunStrategyAlways || strategy == virt.RunStrategyRerunOnFailure || strategy == virt.RunStrategyOnce
}

func (b *builder) renameDisks() {
	disks := b.vm.at("spec").items("dataVolumeTemplates")
	renamed := map[string]string{}
	for i, disk := range disks {
		metadata := disk.ensure("metadata")
		old := metadata.text("name")
		if old == "" || renamed[old] != "" {
			metadata.refuse("name", "is required, and must differ from the other data volumes'")
		}
		// The index keeps two names distinct even if truncation makes the rest equal.
		renamed[old] = b.nameFor(old, fmt.Sprint(b.suffix, i))
		if len(validation.IsDNS1123Label(renamed[old])) > 0 {
			metadata.refuse("name", "may have only lower-case letters, digits, '-' and '.'")
		}
		metadata.fields["name"] = renamed[old]
	}
	follow := func(reference tree, key string) {
		if name := renamed[reference.text(key)]; name != "" && reference.fields != nil {
			reference.fields[key] = name
		}
	}
	for _, volume := range b.instance().items("volumes") {
		follow(volume.at("dataVolume"), "name")
		follow(volume.at("persistentVolumeClaim"), "claimName")
		follow(volume.at("ephemeral", "persistentVolumeClaim"), "claimName")
	}
	for _, disk := range disks {
		source := disk.at("spec", "source", "pvc")
		// A DataVolume with the same name as its source clones an existing PVC, so that reference is not renamed.
		if cmp.Or(source.text("namespace"), b.req.Scope) == b.req.Scope && renamed[source.text("name")] != disk.at("metadata").text("name") {
			follow(source, "name")
		}
	}
}

func (b *builder) addCloudInit() {
	for _, volume := range b.instance().items("volumes") {
		if volume.has("cloudInitNoCloud") || volume.has("cloudInitConfigDrive") || volume.text("name") == cloudInitVolume {
			volume.refuse("name", "Lathe adds the cloud-init volume, and KubeVirt reads only one; use bootstrap and network_data")
		}
	}
	kind := "cloudInitConfigDrive"
	source := map[string]any{"secretRef": map[string]any{"name": b.plan.Secret}}
	if b.plan.NoCloud {
		kind = "cloudInitNoCloud"
	}
	if b.plan.NetworkData != "" {
		source["networkDataSecretRef"] = map[string]any{"name": b.plan.Secret}
	}
	b.instance().add("volumes", map[string]any{"name": cloudInitVolume, kind: source})

	// If the template declares no disks, KubeVirt adds one for each volume, in order. Declaring only the cloud-init
	// disk would put it first, and the VM would boot from it.
	devices := b.instance().ensure("domain", "devices")
	disks := devices.items("disks")
	if len(disks) > 0 && !slices.ContainsFunc(disks, func(disk tree) bool { return disk.text("name") == cloudInitVolume }) {
		devices.add("disks", map[string]any{"name": cloudInitVolume, "disk": map[string]any{"bus": string(virt.DiskBusVirtio)}})
	}
}

func domainLabel(cluster *lathev1.ClusterSpec) string {
	return cmp.Or(cluster.GetKubevirt().GetFailureDomainLabel(), zoneLabel)
}

// keepInDomain pins the VM to its failure domain with node affinity. It adds the requirement to each of the template's
// nodeSelectorTerms, since a node has to match only one of them.
func (b *builder) keepInDomain() {
	if b.marks.FailureDomain == "" {
		return
	}
	required := b.instance().ensure("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
	if len(required.items("nodeSelectorTerms")) == 0 {
		required.add("nodeSelectorTerms", map[string]any{})
	}
	for _, term := range required.items("nodeSelectorTerms") {
		term.add("matchExpressions", map[string]any{"key": domainLabel(b.req.Cluster.GetSpec()), "operator": "In", "values": []any{b.marks.FailureDomain}})
	}
}

func (b *builder) mark() {
	name := b.req.Marks.Name
	labels := map[string]string{
		machineLabel: name, ownerLabel: ownerLabelValue(backend.Owner{ID: b.marks.Owner, Tenant: b.marks.Tenant}),
		roleLabel: "worker", vmLabel: name,
	}
	if b.marks.Role == backend.ControlPlane {
		labels[roleLabel] = controlPlaneRole
	}
	if cluster := b.req.Cluster.GetName(); cluster != "" {
		labels[clusterLabel] = cluster
	}
	marked := map[string]string{marksKey: backend.Encode(b.marks)}
	addMetadata(b.vm.ensure("spec", "template", "metadata"), labels, marked)
	for _, disk := range b.vm.at("spec").items("dataVolumeTemplates") {
		addMetadata(disk.ensure("metadata"), map[string]string{machineLabel: name}, marked)
	}
	metadata := b.vm.ensure("metadata")
	addMetadata(metadata, labels, map[string]string{marksKey: marked[marksKey], planKey: backend.Encode(b.plan), progressKey: backend.Encode(progress{})})
	metadata.fields["name"] = name
}

// addMetadata adds Lathe's labels and annotations. It refuses a key in the template that has Lathe's prefix, or whose
// value would be overwritten.
func addMetadata(metadata tree, labels, annotations map[string]string) {
	for kind, ours := range map[string]map[string]string{"labels": labels, "annotations": annotations} {
		theirs := metadata.ensure(kind)
		for _, key := range slices.Sorted(maps.Keys(theirs.fields)) {
			value, set := ours[key]
			conflicts := set && value != theirs.text(key)
			if strings.HasPrefix(key, keyPrefix) || conflicts {
				metadata.refuse(fmt.Sprintf("%s[%q]", kind, key), "is Lathe's to set")
			}
		}
		for key, value := range ours {
			theirs.fields[key] = value
		}
	}
}

package kubevirt

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cluster-api-lathe/lathe/internal/addresses"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var (
	installedTopic = backend.Topic{Name: "installed", Advice: "Install KubeVirt, or point the site at a cluster that has it."}
	rightsTopic    = backend.Topic{Name: "rights", Advice: "Add the verbs to a role that the site's account has in the namespace."}
	serviceTopic   = backend.Topic{Name: "endpoint", Advice: "Correct the Service's settings, or pick another name for the cluster."}
	domainTopic    = backend.Topic{Name: "failure-domains", Advice: "Label the nodes, let the site list them, and name only values that they have."}
	dryRunTopic    = backend.Topic{Name: "dry-run", Advice: "Correct the template; `kubectl explain virtualmachine.spec` describes it."}
	typeTopic      = backend.Topic{Name: "instance-types", Advice: "Name an instance type or preference that exists, with its kind."}
	storageTopic   = backend.Topic{Name: "storage-classes", Advice: "Name one that `kubectl get storageclasses` lists."}
	networkTopic   = backend.Topic{Name: "networks", Advice: "Name one that `kubectl get network-attachment-definitions` lists."}
	addressTopic   = backend.Topic{Name: addresses.Check, Advice: "Put the address on a bridged interface of a Multus network that has no IPAM."}

	topics = backend.Topics{
		"virtual_machine_template": dryRunTopic, "service": serviceTopic, "failure_domain": domainTopic, "failure_domain_label": domainTopic,
		"static_addresses": addressTopic,
	}

	dryRun = []string{metav1.DryRunAll}
)

// validator runs the checks of one Validate call. After the first request that fails without giving a finding, it keeps
// the error in err and sends no more.
type validator struct {
	*backend.Validation
	site *site
	ctx  context.Context
	err  error
}

func (s *site) Validate(ctx context.Context, validation *backend.Validation) error {
	if err := checkScope(validation.Bounds, validation.Scope); err != nil {
		return err
	}
	v := &validator{Validation: validation, site: s, ctx: ctx}
	v.Ran(installedTopic, rightsTopic)
	_, err := s.headers.Resource(vms).Namespace(v.Scope).List(ctx, metav1.ListOptions{Limit: 1})
	installed := !apierrors.IsNotFound(err)
	if !installed {
		v.Fail(installedTopic, "site", "the cluster serves no %s", vms.GroupResource())
	} else if err != nil && !apierrors.IsForbidden(err) {
		return classify(err)
	}
	mayCreate := v.checkRights(vms, "get", "list", "watch", "create", "patch", "delete")
	v.checkRights(instances, "get", "list", "watch", "delete")
	v.checkRights(secrets, "get", "list", "create", "delete")
	v.warnOfRights("Power", powerRights)
	v.warnOfRights("Console", consoleRights)
	v.warnOfRights("Adopt or Release", adoptRights)
	domains := v.checkCluster()
	for _, group := range v.Groups {
		if domain := group.Spec.GetFailureDomain(); domain != "" && domains != nil && !domains[domain] {
			v.Fail(domainTopic, group.Path("spec.failure_domain"), "no node has %s=%s", domainLabel(v.Cluster), domain)
		}
		v.checkMachines(group, installed && mayCreate)
	}
	return v.err
}

func (v *validator) checkRights(kind resource, verbs ...string) bool {
	if v.err != nil {
		return false
	}
	var rights []right
	for _, verb := range verbs {
		rights = append(rights, right{verb: verb, group: kind.Group, resource: kind.Resource})
	}
	lacking, err := v.site.lacking(v.ctx, v.Scope, rights)
	if err != nil {
		v.err = err
		return false
	}
	var missing []string
	for _, one := range lacking {
		missing = append(missing, one.verb)
	}
	if len(missing) > 0 {
		v.Fail(rightsTopic, "site", "in namespace %s the account may not %s %s", v.Scope, strings.Join(missing, ", "), kind.GroupResource())
	}
	return len(missing) == 0
}

// warnOfRights checks the rights that only one RPC needs.
func (v *validator) warnOfRights(rpc string, rights []right) {
	if v.err != nil {
		return
	}
	var missing string
	missing, v.err = v.site.missingRights(v.ctx, v.Scope, rights)
	if missing != "" {
		v.Warn(rightsTopic, "site", "in namespace %s the account may not %s, which %s needs", v.Scope, missing, rpc)
	}
}

// checkCluster returns the failure domains, or nil if they are not known.
func (v *validator) checkCluster() (known map[string]bool) {
	if v.Cluster == nil || v.err != nil {
		return nil
	}
	v.Ran(serviceTopic, domainTopic)
	forbidden := checkClusterBounds(v.Bounds, v.Cluster)
	bad := slices.Concat(checkCluster(v.Cluster), forbidden)
	v.Refuse(topics, nil, bad)
	if backend.OwnEndpoint(v.Cluster) != nil {
		v.checkRights(services, "get")
	} else {
		mayWrite := v.checkRights(services, "get", "create", "update", "delete")
		if mayWrite && len(bad) == 0 {
			v.recordRefusal(serviceTopic, nil, clusterPath+"service", v.tryService())
		}
	}
	label := v.Cluster.GetKubevirt().GetFailureDomainLabel()
	if label == "" || v.err != nil || len(forbidden) > 0 || len(validation.IsQualifiedName(label)) > 0 {
		return nil
	}
	domains, err := v.site.failureDomains(v.ctx, label)
	v.recordRefusal(domainTopic, nil, domainLabelPath, err)
	if err != nil {
		return nil
	}
	if len(domains) == 0 {
		v.Warn(domainTopic, domainLabelPath, "no node has the label %s", label)
	}
	known = map[string]bool{}
	for _, domain := range domains {
		known[domain.GetName()] = true
	}
	return known
}

func (v *validator) tryService() error {
	found, err := v.site.findCluster(v.ctx, v.Key)
	if err != nil {
		return err
	}
	if owner, exists := found.Owner(); exists && owner != v.Owner {
		return fault.New(fault.NameTaken, "cluster %q has another owner or tenant", v.Name)
	}
	return found.write(v.ctx, found.wantedService(backend.ClusterRequest{Owner: v.Owner, Spec: v.Cluster}), dryRun)
}

// recordRefusal adds a finding if err is a rejection of the request. Any other error means that the check could not be
// made, and is kept in v.err.
func (v *validator) recordRefusal(topic backend.Topic, group *backend.Group, field string, err error) {
	if err == nil {
		return
	}
	switch cause := fault.From(err); cause.Reason {
	case fault.InvalidSpec:
		v.Refuse(topics, group, cause.Fields)
	case fault.BackendForbidden, fault.QuotaExceeded, fault.NameTaken, fault.SiteMisconfigured:
		v.Fail(topic, field, "%v", err)
	default:
		v.err = cmp.Or(v.err, err)
	}
}

func (v *validator) checkMachines(group *backend.Group, mayTry bool) {
	v.Ran(typeTopic, storageTopic, networkTopic)
	path := group.Path(templatePath)
	wanted, err := buildVM(group.CreateRequest, v.site.shared)
	v.recordRefusal(dryRunTopic, group, path, err)
	for _, unused := range checkDNSIsUsed(group.Spec) {
		v.Warn(addressTopic, group.Path(unused.Path), "%s, so the machine is refused unless a pool gives it one", unused.Problem)
	}
	if wanted != nil && v.err == nil {
		// What a tenant may not name is not looked up on its behalf.
		if err := v.site.checkBounds(v.ctx, group.CreateRequest); err != nil {
			v.recordRefusal(dryRunTopic, group, path, err)
			return
		}
	}
	if wanted != nil && mayTry && v.err == nil {
		v.Ran(dryRunTopic)
		_, err = v.site.objects.Resource(vms).Namespace(v.Scope).Create(v.ctx, wanted,
			metav1.CreateOptions{FieldManager: fieldManager, FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun})
		// AlreadyExists means that the VM is valid: the API server runs admission before it checks the name.
		if !apierrors.IsAlreadyExists(err) {
			v.recordRefusal(dryRunTopic, group, path, refusedTemplate(err))
		}
	}

	if wanted == nil && v.Bounds.HasLists() {
		// The template is too broken to be held to the lists.
		return
	}
	template := tree{fields: group.Spec.GetKubevirt().GetVirtualMachineTemplate().AsMap(), path: path}
	if wanted != nil {
		v.warnOfTraps(group, template)
	}
	spec := template.at("spec")
	v.findPreset(spec.at("preference"), "preferences")
	measure(group.Capacity, spec.at("template", "spec"), v.findPreset(spec.at("instancetype"), "instancetypes").at("spec"))
	for _, disk := range spec.items("dataVolumeTemplates") {
		for _, pvc := range []tree{disk.at("spec", "storage"), disk.at("spec", "pvc")} {
			v.find(storageTopic, pvc.pathTo("storageClassName"), storageClasses, "", pvc.text("storageClassName"))
		}
	}
	for _, network := range spec.at("template", "spec").items("networks") {
		multus := network.at("multus")
		namespace, name, qualified := strings.Cut(multus.text("networkName"), "/")
		if !qualified {
			name = namespace
			namespace = v.Scope
		}
		// Skip namespaces that the site does not share, so that the caller cannot learn which networks they have.
		if !mayReach(group.CreateRequest, v.site.shared, namespace) {
			continue
		}
		attachment := v.find(networkTopic, multus.pathTo("networkName"), attachments, namespace, name)
		if assignsAddresses(attachment) && hasStaticAddress(group.Spec, spec.at("template", "spec"), network) {
			v.Fail(addressTopic, multus.pathTo("networkName"), "has IPAM of its own, so KubeVirt would never report the static address")
		}
	}
}

// findPreset reads an instance type or a preference.
func (v *validator) findPreset(matcher tree, plural string) tree {
	kind, namespace := presetKind(matcher, plural, v.Scope)
	return v.find(typeTopic, matcher.pathTo("name"), kind, namespace, matcher.text("name"))
}

// find returns the object that a field names, if it names one that can be read.
func (v *validator) find(topic backend.Topic, field string, kind resource, namespace, name string) tree {
	if name == "" || v.err != nil {
		return tree{}
	}
	badName := len(validation.IsDNS1123Subdomain(name)) > 0
	badNamespace := namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0
	if badName || badNamespace {
		v.Fail(topic, field, "%q is no object's name", name)
		return tree{}
	}
	found, err := v.site.objects.Resource(kind).Namespace(namespace).Get(v.ctx, name, metav1.GetOptions{})
	switch {
	case err == nil:
		return tree{fields: found.Object}
	case isAbsent(err, name):
		v.Fail(topic, field, "%v", err)
	case apierrors.IsNotFound(err):
		v.Fail(topic, field, "the cluster serves no %s", kind.GroupResource())
	case apierrors.IsForbidden(err):
		v.Warn(topic, field, "could not be checked: the account may not get %s", kind.GroupResource())
	default:
		v.err = classify(err)
	}
	return tree{}
}

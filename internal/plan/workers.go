package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// capacityAnnotationPrefix starts the annotations that tell the cluster autoscaler what a new Node would be like.
const capacityAnnotationPrefix = "capacity.cluster-autoscaler.kubernetes.io/"

// workerGroup is one group of worker nodes, with its MachineDeployments.
type workerGroup struct {
	infrav1.WorkerGroup
	path string
	// deployments has one for each failure domain, in the order in which machines are shared out.
	deployments []deployment
	// objects has the templates, and then the MachineDeployments.
	objects []*unstructured.Unstructured
}

// deployment is a planned MachineDeployment, with its part of the group.
type deployment struct {
	placement
	object *unstructured.Unstructured
}

// workers adds the MachineDeployments and the templates of one group of worker nodes.
func (r renderer) workers(path string, wanted infrav1.WorkerGroup) {
	name := r.plan.Name + "-" + wanted.Name
	if (wanted.Replicas == nil) == (wanted.Autoscale == nil) {
		r.addFinding(path, "needs exactly one of replicas and autoscale")
	}
	if bounds := wanted.Autoscale; bounds != nil && bounds.Max < bounds.Min {
		r.addFinding(path+".autoscale.max", "is below min")
	}
	config := r.kubeadm(path, wanted.Kubeadm, wanted.Kubelet)
	labels := r.setLabelsAndTaints(path, wanted, &config.JoinConfiguration.NodeRegistration)
	labels[Label] = r.plan.Name
	if filter := r.plan.Labels[clusterv1.WatchLabel]; filter != "" {
		labels[clusterv1.WatchLabel] = filter
	}
	r.checkSpread(path, wanted, &config.JoinConfiguration.NodeRegistration)
	placements := placementsOf(name, wanted)
	if r.isNameTaken(wanted.Name, placements) {
		r.addFinding(path+".name", "is taken")
	}
	machines := machineGroup{path: path, machine: wanted.Machine, placements: placements}
	template := r.machineTemplate(name, r.withAddressPool(machines, wanted.AddressPool))
	common := clusterv1.MachineDeploymentSpec{
		ClusterName: r.plan.Name,
		Rollout:     r.workerRollout(path, wanted.Rollout),
		Template: clusterv1.MachineTemplateSpec{
			ObjectMeta: clusterv1.ObjectMeta{Labels: labels},
			Spec: clusterv1.MachineSpec{
				ClusterName:       r.plan.Name,
				Version:           r.spec.Version,
				InfrastructureRef: referenceTo(template),
				Deletion: clusterv1.MachineDeletionSpec{
					NodeDrainTimeoutSeconds:        wanted.Deletion.NodeDrainTimeoutSeconds,
					NodeVolumeDetachTimeoutSeconds: wanted.Deletion.NodeVolumeDetachTimeoutSeconds,
					NodeDeletionTimeoutSeconds:     new(nodeDeletionTimeoutSeconds),
				},
			},
		},
	}

	group := workerGroup{WorkerGroup: wanted, path: path}
	var deployments []*unstructured.Unstructured
	for _, p := range placements {
		bootstrap := r.configTemplate(p, *config.DeepCopy())
		spec := *common.DeepCopy()
		spec.Template.Spec.Bootstrap.ConfigRef = referenceTo(bootstrap)
		object := r.machineDeployment(wanted, p, spec)
		group.objects = append(group.objects, bootstrap)
		deployments = append(deployments, object)
		group.deployments = append(group.deployments, deployment{placement: p, object: object})
	}
	group.objects = append(group.objects, template)
	group.objects = append(group.objects, deployments...)
	r.Workers = append(r.Workers, group.objects...)
	r.workerGroups = append(r.workerGroups, group)
}

// isNameTaken reports whether the control plane or an earlier group has a group's name, or that of one of its
// MachineDeployments.
func (r renderer) isNameTaken(group string, placements []placement) bool {
	if r.plan.Name+"-"+group == ControlPlaneName(r.plan.Name) {
		return true
	}
	return slices.ContainsFunc(r.workerGroups, func(other workerGroup) bool {
		return other.Name == group || slices.ContainsFunc(placements, func(p placement) bool { return other.has(p.name) })
	})
}

// has reports whether one of the group's planned MachineDeployments has a name.
func (g workerGroup) has(name string) bool {
	return slices.ContainsFunc(g.deployments, func(d deployment) bool { return d.name == name })
}

func (r renderer) configTemplate(p placement, config bootstrapv1.KubeadmConfigSpec) *unstructured.Unstructured {
	if p.zone != "" {
		addNodeLabels(&config.JoinConfiguration.NodeRegistration, corev1.LabelTopologyZone+"="+p.zone)
	}
	return r.template(ConfigTemplate, p.name, &bootstrapv1.KubeadmConfigTemplate{
		Spec: bootstrapv1.KubeadmConfigTemplateSpec{Template: bootstrapv1.KubeadmConfigTemplateResource{Spec: config}},
	})
}

// machineDeployment completes the spec that a group's MachineDeployments have in common, for one of them.
func (r renderer) machineDeployment(wanted infrav1.WorkerGroup, p placement, spec clusterv1.MachineDeploymentSpec) *unstructured.Unstructured {
	spec.Selector.MatchLabels = map[string]string{clusterv1.ClusterNameLabel: r.plan.Name, clusterv1.MachineDeploymentNameLabel: p.name}
	maps.Copy(spec.Template.Labels, spec.Selector.MatchLabels)
	spec.Template.Spec.FailureDomain = p.failureDomain
	typed := &clusterv1.MachineDeployment{Spec: spec}
	if wanted.Autoscale != nil {
		typed.Annotations = autoscalerAnnotations(wanted, p)
	} else {
		typed.Spec.Replicas = &p.count
	}
	object := r.object(MachineDeployment, p.name, typed)
	if len(wanted.FailureDomains) > 0 {
		labels := object.GetLabels()
		labels[groupLabel] = wanted.Name
		object.SetLabels(labels)
	}
	return object
}

// autoscalerAnnotations returns a group's annotations for the cluster autoscaler. They include the labels and taints, because a
// group that is scaled to zero has no Node to read those from.
func autoscalerAnnotations(wanted infrav1.WorkerGroup, p placement) map[string]string {
	annotations := map[string]string{
		clusterv1.AutoscalerMinSizeAnnotation: strconv.Itoa(int(p.count)),
		clusterv1.AutoscalerMaxSizeAnnotation: strconv.Itoa(int(p.maxCount)),
	}
	var labels, taints []string
	for _, key := range slices.Sorted(maps.Keys(wanted.Labels)) {
		labels = append(labels, key+"="+wanted.Labels[key])
	}
	if p.zone != "" {
		labels = append(labels, corev1.LabelTopologyZone+"="+p.zone)
	}
	for _, taint := range wanted.Taints {
		taints = append(taints, taint.Key+"="+taint.Value+":"+string(taint.Effect))
	}
	for key, list := range map[string][]string{"labels": labels, "taints": taints} {
		if len(list) > 0 {
			annotations[capacityAnnotationPrefix+key] = strings.Join(list, ",")
		}
	}
	return annotations
}

// setLabelsAndTaints adds a group's taints and labels to the kubelet's settings. It returns the labels that a kubelet may not set
// on its own Node. Those go on the Machine, from which Cluster API copies them.
func (r renderer) setLabelsAndTaints(
	path string,
	wanted infrav1.WorkerGroup,
	node *bootstrapv1.NodeRegistrationOptions,
) map[string]string {
	onMachine := map[string]string{}
	var own []string
	for _, key := range slices.Sorted(maps.Keys(wanted.Labels)) {
		value := wanted.Labels[key]
		problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...)
		switch {
		case len(problems) > 0:
			r.addFinding(path+".labels", "%q: %s", key, problems[0])
		case isSyncedFromMachine(key):
			onMachine[key] = value
		case !kubeletMaySet(key):
			r.addFinding(path+".labels", "a kubelet would refuse to start with %q", key)
		default:
			own = append(own, key+"="+value)
		}
	}
	if len(own) > 0 {
		addNodeLabels(node, strings.Join(own, ","))
	}
	for _, taint := range wanted.Taints {
		effects := []corev1.TaintEffect{
			corev1.TaintEffectNoSchedule,
			corev1.TaintEffectPreferNoSchedule,
			corev1.TaintEffectNoExecute,
		}
		problems := append(validation.IsQualifiedName(taint.Key), validation.IsValidLabelValue(taint.Value)...)
		if len(problems) > 0 || !slices.Contains(effects, taint.Effect) {
			r.addFinding(path+".taints", "%q needs a label's key and value, and one of the effects %v", taint.Key, effects)
		}
		node.Taints = new(append(ptr.Deref(node.Taints, nil), taint))
	}
	return onMachine
}

// addNodeLabels adds labels, given as KEY=VALUE with commas between them, to the kubelet's --node-labels.
func addNodeLabels(node *bootstrapv1.NodeRegistrationOptions, labels string) {
	if given := findArg(node, "node-labels"); given != nil {
		given.Value = new(strings.TrimPrefix(ptr.Deref(given.Value, "")+","+labels, ","))
		return
	}
	node.KubeletExtraArgs = append(node.KubeletExtraArgs, bootstrapv1.Arg{Name: "node-labels", Value: &labels})
}

// isSyncedFromMachine reports whether Cluster API copies a label from a Machine to its Node.
func isSyncedFromMachine(key string) bool {
	return strings.HasPrefix(key, clusterv1.NodeRoleLabelPrefix+"/") ||
		hasDomain(key, clusterv1.NodeRestrictionLabelDomain, clusterv1.ManagedNodeLabelDomain)
}

// kubeletMaySet reports whether a label may go in the kubelet's --node-labels, which refuses most of Kubernetes' own.
func kubeletMaySet(key string) bool {
	if key == corev1.LabelTopologyZone || key == corev1.LabelTopologyRegion {
		return true
	}
	return hasDomain(key, "node.kubernetes.io", "kubelet.kubernetes.io") || !hasDomain(key, "kubernetes.io", "k8s.io")
}

// hasDomain reports whether a label key's prefix is one of the domains, or a subdomain of one.
func hasDomain(key string, domains ...string) bool {
	prefix, _, qualified := strings.Cut(key, "/")
	return qualified && slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix("."+prefix, "."+domain) })
}

package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// workers adds the MachineDeployment and the two templates of one group of worker nodes.
func (r renderer) workers(path string, wanted infrav1.WorkerGroup) {
	name := r.plan.Name + "-" + wanted.Name
	count := ptr.Deref(wanted.Replicas, 0)
	if (wanted.Replicas == nil) == (wanted.Autoscale == nil) {
		r.addFinding(path, "needs exactly one of replicas and autoscale")
	}
	hasName := func(object *unstructured.Unstructured) bool { return object.GetName() == name }
	if name == ControlPlaneName(r.plan.Name) || slices.ContainsFunc(r.Workers, hasName) {
		r.addFinding(path+".name", "is taken")
	}
	var annotations map[string]string
	if bounds := wanted.Autoscale; bounds != nil {
		count = bounds.Min
		if bounds.Max < bounds.Min {
			r.addFinding(path+".autoscale.max", "is below min")
		}
		annotations = autoscalerAnnotations(wanted)
	}
	config := r.kubeadm(path, wanted.Kubeadm, wanted.Kubelet)
	labels := r.setLabelsAndTaints(path, wanted, &config.JoinConfiguration.NodeRegistration)
	labels[Label] = r.plan.Name
	bootstrap := r.template(ConfigTemplate, name, &bootstrapv1.KubeadmConfigTemplate{
		Spec: bootstrapv1.KubeadmConfigTemplateSpec{Template: bootstrapv1.KubeadmConfigTemplateResource{Spec: config}},
	})
	template := r.machineTemplate(
		name,
		machineGroup{path: path, machine: wanted.Machine, failureDomain: wanted.FailureDomain, count: count},
	)
	identity := map[string]string{clusterv1.ClusterNameLabel: r.plan.Name, clusterv1.MachineDeploymentNameLabel: name}
	maps.Copy(labels, identity)
	if filter := r.plan.Labels[clusterv1.WatchLabel]; filter != "" {
		labels[clusterv1.WatchLabel] = filter
	}
	deployment := r.object(MachineDeployment, name, &clusterv1.MachineDeployment{
		ObjectMeta: metav1.ObjectMeta{Annotations: annotations},
		Spec: clusterv1.MachineDeploymentSpec{
			ClusterName: r.plan.Name,
			Replicas:    wanted.Replicas,
			Selector:    metav1.LabelSelector{MatchLabels: identity},
			Template: clusterv1.MachineTemplateSpec{
				ObjectMeta: clusterv1.ObjectMeta{Labels: labels},
				Spec: clusterv1.MachineSpec{
					ClusterName:       r.plan.Name,
					Version:           r.spec.Version,
					FailureDomain:     wanted.FailureDomain,
					Bootstrap:         clusterv1.Bootstrap{ConfigRef: referenceTo(bootstrap)},
					InfrastructureRef: referenceTo(template),
					Deletion:          clusterv1.MachineDeletionSpec{NodeDeletionTimeoutSeconds: new(nodeDeletionTimeoutSeconds)},
				},
			},
		},
	})
	r.Workers = append(r.Workers, bootstrap, template, deployment)
}

// autoscalerAnnotations returns a group's annotations for the cluster autoscaler. They include the labels and taints, because a
// group that is scaled to zero has no Node to read those from.
func autoscalerAnnotations(wanted infrav1.WorkerGroup) map[string]string {
	annotations := map[string]string{
		clusterv1.AutoscalerMinSizeAnnotation: strconv.Itoa(int(wanted.Autoscale.Min)),
		clusterv1.AutoscalerMaxSizeAnnotation: strconv.Itoa(int(wanted.Autoscale.Max)),
	}
	var labels, taints []string
	for _, key := range slices.Sorted(maps.Keys(wanted.Labels)) {
		labels = append(labels, key+"="+wanted.Labels[key])
	}
	for _, taint := range wanted.Taints {
		taints = append(taints, taint.Key+"="+taint.Value+":"+string(taint.Effect))
	}
	for key, list := range map[string][]string{"labels": labels, "taints": taints} {
		if len(list) > 0 {
			annotations["capacity.cluster-autoscaler.kubernetes.io/"+key] = strings.Join(list, ",")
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
	if given := findArg(node, "node-labels"); given != nil && len(own) > 0 {
		given.Value = new(strings.TrimPrefix(ptr.Deref(given.Value, "")+","+strings.Join(own, ","), ","))
	} else if len(own) > 0 {
		node.KubeletExtraArgs = append(
			node.KubeletExtraArgs,
			bootstrapv1.Arg{Name: "node-labels", Value: new(strings.Join(own, ","))},
		)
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

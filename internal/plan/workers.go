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

func (r renderer) workers(path string, wanted infrav1.WorkerGroup) {
	name, count := r.plan.Name+"-"+wanted.Name, ptr.Deref(wanted.Replicas, 0)
	if (wanted.Replicas == nil) == (wanted.Autoscale == nil) {
		r.refuse(path, "needs exactly one of replicas and autoscale")
	}
	if name == ControlPlaneName(r.plan.Name) || slices.ContainsFunc(r.Workers, func(made *unstructured.Unstructured) bool { return made.GetName() == name }) {
		r.refuse(path+".name", "is taken")
	}
	var annotations map[string]string
	if bounds := wanted.Autoscale; bounds != nil {
		if count = bounds.Min; bounds.Max < bounds.Min {
			r.refuse(path+".autoscale.max", "is below min")
		}
		annotations = autoscalerNotes(wanted)
	}
	config := r.kubeadm(path, wanted.Kubeadm)
	labels := r.markNodes(path, wanted, &config.JoinConfiguration.NodeRegistration)
	labels[Label] = r.plan.Name
	bootstrap := r.template(ConfigTemplate, name, &bootstrapv1.KubeadmConfigTemplate{
		Spec: bootstrapv1.KubeadmConfigTemplateSpec{Template: bootstrapv1.KubeadmConfigTemplateResource{Spec: config}},
	})
	template := r.machineTemplate(name, group{path: path, machine: wanted.Machine, failureDomain: wanted.FailureDomain, count: count})
	identity := map[string]string{clusterv1.ClusterNameLabel: r.plan.Name, clusterv1.MachineDeploymentNameLabel: name}
	maps.Copy(labels, identity)
	if filter := r.plan.Labels[clusterv1.WatchLabel]; filter != "" {
		labels[clusterv1.WatchLabel] = filter
	}
	deployment := r.object(MachineDeployment, name, &clusterv1.MachineDeployment{
		ObjectMeta: metav1.ObjectMeta{Annotations: annotations},
		Spec: clusterv1.MachineDeploymentSpec{
			ClusterName: r.plan.Name, Replicas: wanted.Replicas, Selector: metav1.LabelSelector{MatchLabels: identity},
			Template: clusterv1.MachineTemplateSpec{ObjectMeta: clusterv1.ObjectMeta{Labels: labels}, Spec: clusterv1.MachineSpec{
				ClusterName: r.plan.Name, Version: r.spec.Version, FailureDomain: wanted.FailureDomain,
				Bootstrap: clusterv1.Bootstrap{ConfigRef: referenceTo(bootstrap)}, InfrastructureRef: referenceTo(template),
				Deletion: clusterv1.MachineDeletionSpec{NodeDeletionTimeoutSeconds: new(nodeDeletionTimeoutSeconds)},
			}},
		},
	})
	r.Workers = append(r.Workers, bootstrap, template, deployment)
}

// autoscalerNotes also has the labels and taints, which the autoscaler cannot read from a Node while there is none.
func autoscalerNotes(wanted infrav1.WorkerGroup) map[string]string {
	notes := map[string]string{
		clusterv1.AutoscalerMinSizeAnnotation: strconv.Itoa(int(wanted.Autoscale.Min)), clusterv1.AutoscalerMaxSizeAnnotation: strconv.Itoa(int(wanted.Autoscale.Max)),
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
			notes["capacity.cluster-autoscaler.kubernetes.io/"+key] = strings.Join(list, ",")
		}
	}
	return notes
}

// markNodes has the kubelet set the taints and labels, and returns the labels that only Cluster API may set.
func (r renderer) markNodes(path string, wanted infrav1.WorkerGroup, node *bootstrapv1.NodeRegistrationOptions) map[string]string {
	onMachine := map[string]string{}
	var own []string
	for _, key := range slices.Sorted(maps.Keys(wanted.Labels)) {
		value := wanted.Labels[key]
		switch problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); {
		case len(problems) > 0:
			r.refuse(path+".labels", "%q: %s", key, problems[0])
		case strings.HasPrefix(key, clusterv1.NodeRoleLabelPrefix+"/") || within(key, clusterv1.NodeRestrictionLabelDomain, clusterv1.ManagedNodeLabelDomain):
			onMachine[key] = value
		case within(key, "kubernetes.io", "k8s.io") && !within(key, "node.kubernetes.io", "kubelet.kubernetes.io") &&
			key != corev1.LabelTopologyZone && key != corev1.LabelTopologyRegion:
			r.refuse(path+".labels", "a kubelet would refuse to start with %q", key)
		default:
			own = append(own, key+"="+value)
		}
	}
	if given := findArg(node, "node-labels"); given != nil && len(own) > 0 {
		given.Value = new(strings.TrimPrefix(ptr.Deref(given.Value, "")+","+strings.Join(own, ","), ","))
	} else if len(own) > 0 {
		node.KubeletExtraArgs = append(node.KubeletExtraArgs, bootstrapv1.Arg{Name: "node-labels", Value: new(strings.Join(own, ","))})
	}
	for _, taint := range wanted.Taints {
		effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
		if len(validation.IsQualifiedName(taint.Key))+len(validation.IsValidLabelValue(taint.Value)) > 0 || !slices.Contains(effects, taint.Effect) {
			r.refuse(path+".taints", "%q needs a label's key and value, and one of the effects %v", taint.Key, effects)
		}
		node.Taints = new(append(ptr.Deref(node.Taints, nil), taint))
	}
	return onMachine
}

func within(key string, domains ...string) bool {
	prefix, _, qualified := strings.Cut(key, "/")
	return qualified && slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix("."+prefix, "."+domain) })
}

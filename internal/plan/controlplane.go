package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const (
	apiServerPort    = 6443
	controlPlanePath = "spec.controlPlane"
)

// ControlPlaneName returns the name of a plan's KubeadmControlPlane.
func ControlPlaneName(plan string) string { return plan + "-control-plane" }

func (r renderer) controlPlane() {
	const path = controlPlanePath
	wanted := r.spec.ControlPlane
	name := ControlPlaneName(r.plan.Name)
	replicas := cmp.Or(wanted.Replicas, 3)
	if wanted.Machine.Site != nil || wanted.Machine.Scope != "" {
		r.addFinding(path+".machine", "can have no site or scope of its own: the endpoint is at the plan's")
	}
	config := r.kubeadm(path, wanted.Kubeadm, wanted.Kubelet)
	r.useCloudController(&config.InitConfiguration.NodeRegistration)
	if len(wanted.ExternalEtcd) > 0 {
		config.ClusterConfiguration.Etcd.External = bootstrapv1.ExternalEtcd{
			Endpoints: wanted.ExternalEtcd,
			CAFile:    "/etc/kubernetes/pki/etcd/ca.crt",
			CertFile:  "/etc/kubernetes/pki/apiserver-etcd-client.crt",
			KeyFile:   "/etc/kubernetes/pki/apiserver-etcd-client.key",
		}
	}
	r.addAPIServerSettings(&config)
	if replicas%2 == 0 && len(config.ClusterConfiguration.Etcd.External.Endpoints) == 0 {
		r.addFinding(path+".replicas", "must be odd, for etcd's quorum")
	}
	if platforms[r.backends()[0]].virtualIP {
		r.addKubeVIP(&config)
	} else if wanted.KubeVIPImage != "" {
		r.addFinding(path+".kubeVIPImage", "is not used on %s", r.backends()[0])
	}
	group := machineGroup{path: path, machine: wanted.Machine, controlPlane: true, placements: []placement{{count: replicas}}}
	template := r.machineTemplate(name, r.withAddressPool(group, wanted.AddressPool))
	plane := r.object(KubeadmControlPlane, name, &controlplanev1.KubeadmControlPlane{Spec: controlplanev1.KubeadmControlPlaneSpec{
		Replicas:          &replicas,
		Version:           r.spec.Version,
		KubeadmConfigSpec: config,
		Rollout:           r.controlPlaneRollout(replicas, config.ClusterConfiguration),
		MachineTemplate: controlplanev1.KubeadmControlPlaneMachineTemplate{
			Spec: controlplanev1.KubeadmControlPlaneMachineTemplateSpec{
				InfrastructureRef: referenceTo(template),
				Deletion: controlplanev1.KubeadmControlPlaneMachineTemplateDeletionSpec{
					NodeDrainTimeoutSeconds:        wanted.Deletion.NodeDrainTimeoutSeconds,
					NodeVolumeDetachTimeoutSeconds: wanted.Deletion.NodeVolumeDetachTimeoutSeconds,
					NodeDeletionTimeoutSeconds:     new(nodeDeletionTimeoutSeconds),
				},
			},
		},
	}})
	cluster := r.object(Cluster, r.plan.Name, &clusterv1.Cluster{Spec: clusterv1.ClusterSpec{
		ClusterNetwork:    r.clusterNetwork,
		InfrastructureRef: referenceTo(r.Infrastructure),
		ControlPlaneRef:   referenceTo(plane),
	}})
	r.ControlPlane = slices.Concat(r.settings.logins, []*unstructured.Unstructured{template, plane, cluster})
}

// nodeDeletionTimeoutSeconds is how long after a Machine's deletion Cluster API still tries to delete its Node. With its
// default of 10, it leaves the Node behind if the endpoint is moving just then. A change to this rolls no machine.
const nodeDeletionTimeoutSeconds int32 = 1800

func (r renderer) network() clusterv1.ClusterNetwork {
	pods := "192.168.0.0/16"
	services := "10.96.0.0/12"
	if r.nested() {
		pods = "10.243.0.0/16"
		services = "10.95.0.0/16"
	}
	var taken []netip.Prefix
	if address, err := netip.ParseAddr(r.spec.Endpoint.Host); err == nil {
		taken = append(taken, netip.PrefixFrom(address, address.BitLen()))
	}
	ranges := func(field, usual string, given []string) clusterv1.NetworkRanges {
		if len(given) == 0 {
			given = []string{usual}
		}
		for _, text := range given {
			prefix, err := netip.ParsePrefix(text)
			if err != nil {
				r.addFinding("spec.network."+field, "%q is not a range such as %s", text, usual)
			}
			for _, other := range taken {
				if prefix.Overlaps(other) {
					r.addFinding("spec.network."+field, "%s overlaps %s, which is the endpoint or another range", prefix, other)
				}
			}
			taken = append(taken, prefix)
		}
		return clusterv1.NetworkRanges{CIDRBlocks: given}
	}
	return clusterv1.ClusterNetwork{
		Pods:     ranges("pods", pods, r.spec.Network.Pods),
		Services: ranges("services", services, r.spec.Network.Services),
	}
}

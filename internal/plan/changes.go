package plan

import (
	"cmp"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// ForbiddenChanges compares a plan with its live objects, for the changes that a cluster cannot take. controlPlane may
// be nil.
func (o *Objects) ForbiddenChanges(
	plan *infrav1.LatheClusterPlan,
	cluster *clusterv1.Cluster,
	controlPlane *controlplanev1.KubeadmControlPlane,
	deployments []clusterv1.MachineDeployment,
) ([]infrav1.Finding, error) {
	var planned clusterv1.Cluster
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(o.Find(Cluster).Object, &planned); err != nil {
		return nil, fmt.Errorf("reading the planned Cluster: %w", err)
	}
	var findings []infrav1.Finding
	network := cluster.Spec.ClusterNetwork
	if !equality.Semantic.DeepEqual(planned.Spec.ClusterNetwork, network) {
		message := fmt.Sprintf("cannot change, and must say pods %v and services %v", network.Pods.CIDRBlocks, network.Services.CIDRBlocks)
		findings = append(findings, infrav1.Finding{Field: "spec.network", Message: message})
	}

	// running has every version that some of the cluster's machines have, or are getting.
	var running []string
	if controlPlane != nil {
		running = append(MachineVersions(*controlPlane), controlPlane.Spec.Version)
		for _, deployment := range deployments {
			running = append(running, deployment.Spec.Template.Spec.Version)
		}
	}
	if err := checkUpgrade(running, plan.Spec.Version); err != nil {
		findings = append(findings, infrav1.Finding{Field: "spec.version", Message: err.Error()})
	}
	return findings, nil
}

// checkUpgrade refuses a downgrade, and an upgrade that skips a minor version.
func checkUpgrade(running []string, wanted string) error {
	next, err := version.ParseSemantic(wanted)
	if err != nil {
		return err
	}
	for _, text := range running {
		current, err := version.ParseSemantic(text)
		if err != nil {
			continue
		}
		if next.LessThan(current) {
			return fmt.Errorf("cannot go back from %s", text)
		}
		if next.Major() != current.Major() || next.Minor() > current.Minor()+1 {
			return fmt.Errorf("cannot skip a minor version: the cluster has %s, so go to v%d.%d first and let that finish", text, current.Major(), current.Minor()+1)
		}
	}
	return nil
}

// MachineVersions returns the Kubernetes versions that a control plane's machines have.
func MachineVersions(controlPlane controlplanev1.KubeadmControlPlane) []string {
	var versions []string
	for _, counted := range controlPlane.Status.Versions {
		versions = append(versions, counted.Version)
	}
	lowest := controlPlane.Status.Version //nolint:staticcheck // Earlier releases of Cluster API give only this.
	if len(versions) == 0 && lowest != "" {
		return []string{lowest}
	}
	return versions
}

// FitToLive changes the objects as the plan's live ones require, for the controller and `lathe plan diff` alike.
// latheCluster and controlPlane may be nil. Call it once.
func (o *Objects) FitToLive(
	plan *infrav1.LatheClusterPlan,
	latheCluster *infrav1.LatheCluster,
	controlPlane *controlplanev1.KubeadmControlPlane,
	deployments []clusterv1.MachineDeployment,
) error {
	if err := o.Adjust(deployments); err != nil {
		return fmt.Errorf("adjusting to the live MachineDeployments: %w", err)
	}
	if err := o.KeepKubeadmSections(controlPlane); err != nil {
		return fmt.Errorf("keeping the kubeadm config's sections: %w", err)
	}
	if err := o.keepEndpointPort(plan, latheCluster); err != nil {
		return fmt.Errorf("setting the endpoint's port: %w", err)
	}
	return nil
}

// keepEndpointPort keeps the port of an endpoint that Lathe made, since the site may have given another than the one
// that the plan asks for. existing is the plan's LatheCluster, or nil if it has none yet.
func (o *Objects) keepEndpointPort(plan *infrav1.LatheClusterPlan, existing *infrav1.LatheCluster) error {
	endpoint := plan.Spec.Endpoint
	asksOnlyForPort := endpoint.Host == "" && endpoint.Port != 0
	isBound := existing != nil && existing.Spec.Binding != nil
	if !asksOnlyForPort || !isBound || ptr.Deref(existing.Spec.Binding.MadeEndpointPort, 0) != endpoint.Port {
		return nil
	}
	port := int64(existing.Spec.ControlPlaneEndpoint.Port)
	return unstructured.SetNestedField(o.Infrastructure.Object, port, "spec", "controlPlaneEndpoint", "port")
}

// KeepKubeadmSections lets a plan drop the last setting in a section of its control plane's kubeadm config, such as
// oidc. Cluster API refuses to remove a whole section, so it keeps one default whose presence replaces no machine. live
// may be nil.
func (o *Objects) KeepKubeadmSections(live *controlplanev1.KubeadmControlPlane) error {
	if live == nil {
		return nil
	}
	const coreDNSRepository = "registry.k8s.io/coredns"
	config := live.Spec.KubeadmConfigSpec
	cluster := config.ClusterConfiguration
	// Another value may have been set by hand, and must not be overwritten.
	hasDefaultDNS := cluster.ImageRepository == "" && cmp.Or(cluster.DNS.ImageRepository, coreDNSRepository) == coreDNSRepository
	hasDefaultPolicy := func(node bootstrapv1.NodeRegistrationOptions) bool {
		return cmp.Or(node.ImagePullPolicy, corev1.PullIfNotPresent) == corev1.PullIfNotPresent
	}

	kept := map[string]any{}
	pullPolicy := map[string]any{"nodeRegistration": map[string]any{"imagePullPolicy": string(corev1.PullIfNotPresent)}}
	if cluster.IsDefined() && hasDefaultDNS {
		kept["clusterConfiguration"] = map[string]any{"dns": map[string]any{"imageRepository": coreDNSRepository}}
	}
	if config.InitConfiguration.IsDefined() && hasDefaultPolicy(config.InitConfiguration.NodeRegistration) {
		kept["initConfiguration"] = pullPolicy
	}
	if config.JoinConfiguration.IsDefined() && hasDefaultPolicy(config.JoinConfiguration.NodeRegistration) {
		kept["joinConfiguration"] = pullPolicy
	}

	object := o.Find(KubeadmControlPlane).Object
	planned, _, err := unstructured.NestedMap(object, "spec", "kubeadmConfigSpec")
	if err != nil {
		return err
	}
	maps.Copy(kept, planned)
	return unstructured.SetNestedMap(object, kept, "spec", "kubeadmConfigSpec")
}

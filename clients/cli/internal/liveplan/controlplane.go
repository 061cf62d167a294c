package liveplan

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// This file follows the rules of UpToDate in Cluster API's controlplane/kubeadm/pkg/filters.go. That package would link
// an etcd client and a whole controller into this program. test/capi checks the rules against the real manager.

// whyControlPlaneReplaces returns the reasons for which a KubeadmControlPlane replaces a machine, and none if it keeps it.
func (d *differ) whyControlPlaneReplaces(spec controlplanev1.KubeadmControlPlaneSpec, machine *clusterv1.Machine) (reasons []string, err error) {
	if machine.Spec.Version != spec.Version {
		reasons = append(reasons, versionReason(machine.Spec.Version, spec.Version))
	}

	// Cluster API keeps a machine whose template or KubeadmConfig it cannot find.
	if infra := d.latheMachines[machine.Spec.InfrastructureRef.Name]; infra != nil {
		template, isClone := infra.Annotations[clusterv1.TemplateClonedFromNameAnnotation]
		if isClone && template != spec.MachineTemplate.Spec.InfrastructureRef.Name {
			reasons = append(reasons, machineReason)
		}
	}
	if config := d.configs[machine.Spec.Bootstrap.ConfigRef.Name]; config != nil {
		fields, err := kubeadmDifferences(config.Spec, spec.KubeadmConfigSpec, machine.Spec.Version)
		if err != nil {
			return nil, fmt.Errorf("comparing KubeadmConfig %s: %w", config.Name, err)
		}
		if len(fields) > 0 {
			reasons = append(reasons, kubeadmReason+" in "+strings.Join(fields, ", "))
		}
	}

	days := spec.Rollout.Before.CertificatesExpiryDays
	expiry := machine.Status.CertificatesExpiryDate
	if days > 0 && !expiry.IsZero() && expiry.Sub(d.now) < time.Duration(days)*24*time.Hour {
		reasons = append(reasons, fmt.Sprintf("its certificates expire within %d days", days))
	}
	if d.isRestarted(machine.CreationTimestamp, spec.Rollout.After) {
		reasons = append(reasons, restartReason)
	}
	return reasons, nil
}

// kubeadmDifferences returns the paths at which a machine's KubeadmConfig differs from its control plane's. It returns no
// values, since a KubeadmConfig holds a bootstrap token.
func kubeadmDifferences(has, wanted bootstrapv1.KubeadmConfigSpec, kubernetesVersion string) ([]string, error) {
	forJoin := wanted
	forJoin.InitConfiguration = bootstrapv1.InitConfiguration{}
	hasJoined := has.JoinConfiguration.ControlPlane != nil || len(has.JoinConfiguration.NodeRegistration.KubeletExtraArgs) > 0
	if hasJoined {
		return differingPaths(has, forJoin, kubernetesVersion)
	}

	// The machine that ran kubeadm init stays if its settings match either joinConfiguration or initConfiguration.
	paths, err := differingPaths(asIfJoined(has, wanted), forJoin, kubernetesVersion)
	if err != nil || len(paths) == 0 {
		return nil, err
	}
	forInit := wanted
	forInit.JoinConfiguration = bootstrapv1.JoinConfiguration{}
	return differingPaths(has, forInit, kubernetesVersion)
}

// asIfJoined moves the first machine's settings from initConfiguration to their places in joinConfiguration.
func asIfJoined(first, wanted bootstrapv1.KubeadmConfigSpec) bootstrapv1.KubeadmConfigSpec {
	settings := first.InitConfiguration
	first.InitConfiguration = bootstrapv1.InitConfiguration{}
	first.JoinConfiguration = bootstrapv1.JoinConfiguration{
		NodeRegistration: settings.NodeRegistration,
		ControlPlane:     &bootstrapv1.JoinControlPlane{LocalAPIEndpoint: settings.LocalAPIEndpoint},
		SkipPhases:       settings.SkipPhases,
		Patches:          settings.Patches,
		Timeouts:         settings.Timeouts,
		// kubeadm init has no such setting, so it cannot differ.
		CACertPath: wanted.JoinConfiguration.CACertPath,
	}
	return first
}

func differingPaths(has, wanted bootstrapv1.KubeadmConfigSpec, kubernetesVersion string) (paths []string, err error) {
	// A struct with only empty lists or maps is written as {}. Once that is read back, it is left out like any other zero value.
	var specs [2]bootstrapv1.KubeadmConfigSpec
	text, err := json.Marshal([]*bootstrapv1.KubeadmConfigSpec{normalized(has, kubernetesVersion), normalized(wanted, kubernetesVersion)})
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &specs); err != nil {
		return nil, err
	}
	changes, err := changedFields("", specs[0], specs[1])
	seen := map[string]bool{}
	for _, change := range changes {
		// A list is named as a whole, since the plan adds items of its own and an index would not be the user's.
		path, _, _ := strings.Cut(change.Path, "[")
		if !seen[path] {
			seen[path] = true
			paths = append(paths, path)
		}
	}
	return paths, err
}

// normalized returns a copy without the fields whose change replaces no machine, and with Cluster API's defaults written
// in one way.
func normalized(original bootstrapv1.KubeadmConfigSpec, kubernetesVersion string) *bootstrapv1.KubeadmConfigSpec {
	spec := original.DeepCopy()
	cluster, first, join := &spec.ClusterConfiguration, &spec.InitConfiguration, &spec.JoinConfiguration

	// CoreDNS is updated in place, and the others matter only while a machine joins.
	cluster.DNS = bootstrapv1.DNS{}
	cluster.ControlPlaneEndpoint = ""
	join.Discovery = bootstrapv1.Discovery{}
	first.Timeouts.ControlPlaneComponentHealthCheckSeconds = nil
	join.Timeouts.ControlPlaneComponentHealthCheckSeconds = nil

	if spec.Format == "" {
		spec.Format = bootstrapv1.CloudConfig
	}
	if join.ControlPlane == nil {
		join.ControlPlane = &bootstrapv1.JoinControlPlane{}
	}
	for _, node := range []*bootstrapv1.NodeRegistrationOptions{&first.NodeRegistration, &join.NodeRegistration} {
		if node.ImagePullPolicy == "" {
			node.ImagePullPolicy = "IfNotPresent"
		}
	}
	// JSON leaves out other empty lists by itself. Empty taints stay, since they differ from kubeadm's default.
	for _, variables := range []**[]bootstrapv1.EnvVar{
		&cluster.Etcd.Local.ExtraEnvs, &cluster.APIServer.ExtraEnvs, &cluster.ControllerManager.ExtraEnvs, &cluster.Scheduler.ExtraEnvs,
	} {
		if *variables != nil && len(**variables) == 0 {
			*variables = nil
		}
	}
	if cluster.FeatureGates[localModeGate] && getsLocalModeGate(kubernetesVersion) {
		delete(cluster.FeatureGates, localModeGate)
	}
	return spec
}

// localModeGate is a kubeadm feature gate that Cluster API turns on for Kubernetes 1.31 to 1.35, unless it is set.
const localModeGate = "ControlPlaneKubeletLocalMode"

func getsLocalModeGate(kubernetesVersion string) bool {
	parsed, err := version.ParseSemantic(kubernetesVersion)
	return err == nil && parsed.Minor() >= 31 && parsed.Minor() <= 35
}

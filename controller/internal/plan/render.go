package plan

import (
	"cmp"
	"encoding/json"
	"fmt"

	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// madeAnnotation is on a plan's Cluster, and holds the defaults that it was made with as JSON. See spec.made.
const madeAnnotation = "lathe.cluster.x-k8s.io/made"

// firstReleaseDefaults are those of a Cluster without madeAnnotation, which only the first release made.
var firstReleaseDefaults = infrav1.Made{CiliumVersion: "1.18.2", KubeVIPImage: "ghcr.io/kube-vip/kube-vip:v0.8.9"}

// render returns a plan's objects, adjusted to what others have decided about the live ones.
func render(o observed, secrets map[string]map[string][]byte) (*plan.Objects, error) {
	wanted := plan.RenderLive(o.plan, secrets, plan.Live{LatheCluster: o.latheCluster, Version: oldestVersion(o.controlPlanes)})

	made, err := json.Marshal(cmp.Or(o.plan.Spec.Made, &plan.Defaults))
	if err != nil {
		return nil, fmt.Errorf("encoding spec.made: %w", err)
	}
	wanted.Find(plan.Cluster).SetAnnotations(map[string]string{madeAnnotation: string(made)})

	// A plan has at most one.
	var controlPlane *controlplanev1.KubeadmControlPlane
	if len(o.controlPlanes) > 0 {
		controlPlane = &o.controlPlanes[0]
	}
	if err := wanted.FitToLive(o.plan, o.latheCluster, controlPlane, o.deployments); err != nil {
		return nil, err
	}
	return wanted, nil
}

// madeWith returns the defaults that a Cluster was made with.
func madeWith(cluster *clusterv1.Cluster) (*infrav1.Made, error) {
	text, found := cluster.Annotations[madeAnnotation]
	if !found {
		return new(firstReleaseDefaults), nil
	}
	made := &infrav1.Made{}
	if err := json.Unmarshal([]byte(text), made); err != nil {
		return nil, fmt.Errorf("reading annotation %s of the Cluster: %w", madeAnnotation, err)
	}
	return made, nil
}

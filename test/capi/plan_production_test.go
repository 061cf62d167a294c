package capi

import (
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/peers"
)

func TestTheProductionPlan(t *testing.T) {
	l := newLab(t)
	assert.Less(t, strings.Count(string(must(os.ReadFile(root+"/deploy/examples/plan-production.yaml"))), "\n"), 70)
	l.Cleanup(peers.StartIPAM(peers.Options{Management: l.home.Management, Namespace: l.name}).Stop)
	l.example("plan-production")
	l.awaitPlan("Valid", "Unknown WaitingForSecret")
	for _, name := range []string{"harbor", "vsphere-cloud", "vsphere-csi"} {
		l.addSiteSecret(name, map[string]string{"username": "nodes@vsphere.local", "password": "planted-marker"})
	}

	data := l.awaitKubeadmInit()
	login := base64.StdEncoding.EncodeToString([]byte("nodes@vsphere.local:planted-marker"))
	for _, part := range []string{login, "authentication-config", "audit-log-maxage", "api.example.com", "time.example.com"} {
		assert.Contains(t, data, part)
	}
	l.awaitPlan("ControlPlaneAvailable", "True")
	visible := l.kubectl("get", "latheclusterplans,kubeadmcontrolplanes,kubeadmconfigs,lathemachines,events", "-o", "yaml")
	assert.NotContains(t, visible, login)
	assert.NotContains(t, visible, "planted-marker")

	// This leaves nothing for three sections of the kubeadm config, which Cluster API refuses to remove.
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {kubelet: null, cloudController: null, controlPlane: {oidc: null, audit: null, certSANs: null}}")
	l.awaitPlan("ControlPlaneApplied", "True")
	config := find[controlplanev1.KubeadmControlPlane](l, "$-control-plane").Spec.KubeadmConfigSpec
	assert.Zero(t, config.ClusterConfiguration.APIServer)
	assert.Zero(t, config.JoinConfiguration.Patches)
}

// Worker nodes wait for the control plane, and a machine that is made for them meanwhile still needs the old login.
func TestAMirrorsOldLoginStaysWhileAGroupUsesIt(t *testing.T) {
	l := newLab(t)
	for _, name := range []string{"old", "new"} {
		l.addSiteSecret(name, map[string]string{"username": "u", "password": name})
	}
	awaitLogins := func(count int) {
		l.await(fmt.Sprint(count, " logins"), func() string {
			var secrets corev1.SecretList
			err := l.List(t.Context(), &secrets, client.HasLabels{plan.Label})
			logins := slices.DeleteFunc(secrets.Items, func(secret corev1.Secret) bool { return secret.Data["basic"] == nil })
			return wait.Unless(err == nil && len(logins) == count, fmt.Sprint(len(logins), err))
		})
	}
	text, _, _ := strings.Cut(smallPlan, "    - {name: b")
	l.apply(text + "  registryMirrors: [{url: 'https://harbor', secretName: old}]\n")
	l.awaitPlan("Ready", "True")

	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {"+capi.HoldKey+": ''}}")
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {registryMirrors: [{url: 'https://harbor', secretName: new}]}")
	l.awaitPlan("ControlPlaneAvailable", "False WaitingForControlPlane")
	awaitLogins(2)

	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {"+capi.HoldKey+": null}}")
	l.awaitPlan("Ready", "True")
	awaitLogins(1)
}

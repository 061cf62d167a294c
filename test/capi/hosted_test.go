package capi

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	capipatch "sigs.k8s.io/cluster-api/util/patch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

const awaitingEndpoint = "False WaitingForControlPlaneEndpoint: waiting for the control plane to write spec.controlPlaneEndpoint"

// readLatheCluster reads the LatheCluster as a program does that does not know its type.
func (l *lab) readLatheCluster() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(infrav1.GroupVersion.WithKind("LatheCluster"))
	require.NoError(l, l.Get(l.Context(), client.ObjectKey{Name: l.name}, object))
	return object
}

func setEndpoint(object *unstructured.Unstructured, to clusterv1.APIEndpoint) {
	check(unstructured.SetNestedMap(object.Object, map[string]any{"host": to.Host, "port": int64(to.Port)}, "spec", "controlPlaneEndpoint"))
}

// writeAsKamaji patches only the LatheCluster, as patchGenericCluster in Kamaji's provider does at every reconcile.
func (l *lab) writeAsKamaji(endpoint clusterv1.APIEndpoint) {
	object := l.readLatheCluster()
	helper := must(capipatch.NewHelper(object, l.Client))
	setEndpoint(object, endpoint)
	require.NoError(l, helper.Patch(l.Context(), object))
}

// writeAsK0smotron updates the whole LatheCluster and then patches the Cluster, as k0smotron's ensureExternalAddress does.
func (l *lab) writeAsK0smotron(endpoint clusterv1.APIEndpoint) {
	require.NoError(l, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := l.readLatheCluster()
		setEndpoint(object, endpoint)
		return l.Update(l.Context(), object)
	}))
	l.writeOnCluster(endpoint)
}

func (l *lab) writeOnCluster(endpoint clusterv1.APIEndpoint) {
	before := find[clusterv1.Cluster](l, "$")
	after := before.DeepCopy()
	after.Spec.ControlPlaneEndpoint = endpoint
	require.NoError(l, l.Patch(l.Context(), after, client.MergeFrom(before)))
}

// awaitHosted waits for the two things without which Kamaji does not initialize its control plane.
func (l *lab) awaitHosted(endpoint clusterv1.APIEndpoint) {
	l.await("a provisioned Cluster with the endpoint", func() string {
		cluster := find[clusterv1.Cluster](l, "$")
		provisioned := cluster.Status.Initialization.InfrastructureProvisioned
		return wait.Unless(provisioned != nil && *provisioned && cluster.Spec.ControlPlaneEndpoint == endpoint, cluster.Spec.ControlPlaneEndpoint)
	})
}

// assertNoEndpointMade looks for the lab's Services and load balancers.
func (l *lab) assertNoEndpointMade() {
	var services corev1.ServiceList
	require.NoError(l, box.KubeVirt.Client.List(l.Context(), &services))
	for _, service := range services.Items {
		assert.NotEqual(l, l.name+"-lb", service.Name)
	}
	assert.Empty(l, l.onOCI(oci.Network, oci.Classic))
}

// onOCI returns the names of the lab's resources of these kinds.
func (l *lab) onOCI(kinds ...string) (names []string) {
	for _, kind := range kinds {
		for _, resource := range box.OCI.Live(kind, "") {
			names = append(names, resource.Text("displayName"))
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, l.name) })
}

func TestAHostedControlPlaneGivesTheEndpointLater(t *testing.T) {
	t.Parallel()
	for site, test := range map[string]struct {
		machine  string
		write    func(*lab, clusterv1.APIEndpoint)
		endpoint clusterv1.APIEndpoint
		networks int
	}{
		"kubevirt": {virtVM, (*lab).writeAsKamaji, clusterv1.APIEndpoint{Host: "127.0.0.9", Port: 30443}, 0},
		"vsphere":  {vsphereVM, (*lab).writeAsK0smotron, clusterv1.APIEndpoint{Host: "api.example.com", Port: 443}, 0},
		"oci":      {"oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex}", (*lab).writeOnCluster, clusterv1.APIEndpoint{Host: "127.0.0.9", Port: 7443}, 1},
	} {
		t.Run(site, func(t *testing.T) {
			l := newLab(t)
			l.addCluster("site: {name: " + site + "}, waitForEndpoint: true")
			l.apply("{" + lathe + ", kind: LatheMachineTemplate, metadata: {name: $, labels: {cluster.x-k8s.io/cluster-name: $}}, spec: {template: {spec: {" + test.machine + "}}}}")
			l.addMachine("$-0", withData, test.machine)
			assert.Nil(t, l.awaitCluster(awaitingEndpoint).Status.Initialization.Provisioned)
			l.awaitReady("$-0", "False WaitingForClusterInfrastructure")
			l.awaitMatch("the template's Valid", "True", func() string {
				return condition(find[infrav1.LatheMachineTemplate](l, "$").Status.Conditions, "Valid")
			})
			file := l.write("hosted.yaml", l.kubectl("get", "latheclusters,lathemachinetemplates", "-o", "yaml"))
			assert.NotRegexp(t, "controlPlaneEndpoint|awaited", l.lathe("validate", "-f", file))
			assert.Zero(t, l.calls("EnsureCluster"))

			test.write(l, test.endpoint)
			l.awaitHosted(test.endpoint)
			l.awaitReady("$-0", "True")
			assert.Equal(t, test.endpoint, l.awaitCluster("True").Spec.ControlPlaneEndpoint)

			moved := clusterv1.APIEndpoint{Host: "127.0.0.10", Port: 8443}
			l.writeAsK0smotron(moved)
			l.await("the moved endpoint to be Ready", func() string {
				cluster := find[infrav1.LatheCluster](l, "$")
				ready := meta.FindStatusCondition(cluster.Status.Conditions, "Ready")
				return wait.Unless(ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == cluster.Generation, ready)
			})
			assert.ErrorContains(t, tryPatch[infrav1.LatheCluster](l, "$", "spec: {controlPlaneEndpoint: null}"), "spec.controlPlaneEndpoint: Forbidden")
			l.assertNoEndpointMade()
			assert.Len(t, l.onOCI("vcns"), test.networks)

			l.deleteCluster()
			assert.Empty(t, l.onOCI("vcns"))
		})
	}
}

func TestAClusterThatNeverGotItsEndpointIsDeleted(t *testing.T) {
	l := newLab(t)
	l.addCluster("site: {name: kubevirt}, waitForEndpoint: true")
	l.addMachine("$-0", withData, virtVM)
	l.awaitCluster(awaitingEndpoint)
	l.awaitReady("$-0", "False WaitingForClusterInfrastructure")
	l.deleteCluster()
	awaitGone[infrav1.LatheCluster](l, "$")
	l.assertNoEndpointMade()
}

func TestAnEndpointThatLatheMadeIsNotHandedOver(t *testing.T) {
	l := newLab(t)
	l.addCluster("site: {name: kubevirt}")
	l.awaitCluster("True")
	for _, change := range []string{"spec: {waitForEndpoint: true}", "spec: {controlPlaneEndpoint: {host: 127.0.0.9}}"} {
		assert.ErrorContains(t, tryPatch[infrav1.LatheCluster](l, "$", change), "create the LatheCluster with waitForEndpoint: true")
	}

	file := l.write("hosted.yaml", "{"+lathe+", kind: LatheCluster, metadata: {name: a, namespace: $}, spec: {site: {name: kubevirt}}}\n---\n{"+core+
		", kind: Cluster, metadata: {name: a, namespace: $}, spec: {"+ref("LatheCluster", "a")+", controlPlaneRef: {kind: KamajiControlPlane, name: a}}}")
	said, code := l.run(filepath.Join(bin, "lathe"), "validate", "-f", file)
	assert.Equal(t, 2, code)
	assert.Contains(t, said, "spec.waitForEndpoint: is not set, so Lathe does not wait for the endpoint that Kamaji writes")
}

func TestAConvertedKamajiClusterWithIgnitionComesUp(t *testing.T) {
	l := newLab(t)
	const old = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: Kubevirt"
	file := l.write("old.yaml", strings.Join([]string{
		"{" + core + ", kind: Cluster, metadata: {name: $, namespace: $}, spec: {" + ref("KubevirtCluster", "$") + "}}",
		"{" + old + "Cluster, metadata: {name: $, namespace: $, annotations: {cluster.x-k8s.io/managed-by: kamaji}}, " +
			"spec: {controlPlaneServiceTemplate: {spec: {type: LoadBalancer}}}}",
		`{apiVersion: v1, kind: Secret, metadata: {name: $-data}, stringData: {format: ignition, value: '{"ignition": {"version": "3.4.0"}}'}}`,
		"{" + core + ", kind: Machine, metadata: {name: $-0, namespace: $}, spec: {clusterName: $, " + withData + ", " + ref("KubevirtMachine", "$-0") + "}}",
		"{" + old + "Machine, metadata: {name: $-0, namespace: $}, spec: " + strings.TrimPrefix(virtVM, "kubevirt: ") + "}",
	}, "\n---\n"))
	require.NoError(t, l.create([]byte(l.convert("-f", file))))
	l.awaitCluster(awaitingEndpoint)

	endpoint := clusterv1.APIEndpoint{Host: "127.0.0.9", Port: 6443}
	l.writeAsKamaji(endpoint)
	l.awaitHosted(endpoint)
	l.awaitReady("$-0", "True")
	l.assertNoEndpointMade()
	l.deleteCluster()
}

// A KubeadmControlPlane stands for the hosted one. What matters is that the topology controller leaves the endpoint alone.
func TestAClassWaitsForItsEndpoint(t *testing.T) {
	l := newLab(t)
	const controlPlane = "apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate"
	l.apply("{" + lathe + ", kind: LatheClusterTemplate, metadata: {name: $}, spec: {template: {spec: {site: {name: vsphere}, waitForEndpoint: true}}}}")
	l.apply("{" + lathe + ", kind: LatheMachineTemplate, metadata: {name: $}, spec: {template: {spec: {" + vsphereVM + "}}}}")
	l.apply("{" + controlPlane + ", metadata: {name: $}, spec: {template: {spec: {kubeadmConfigSpec: {preKubeadmCommands: [ls]}}}}}")
	l.apply("{" + core + ", kind: ClusterClass, metadata: {name: $}, spec: {infrastructure: {templateRef: {" + lathe + ", kind: LatheClusterTemplate, name: $}}, " +
		"controlPlane: {templateRef: {" + controlPlane + ", name: $}, machineInfrastructure: {templateRef: {" + lathe + ", kind: LatheMachineTemplate, name: $}}}}}")
	l.addBareCluster("topology: {classRef: {name: $}, version: v1.34.0}")

	var name string
	l.awaitMatch("the class's LatheCluster", awaitingEndpoint, func() string {
		name = find[clusterv1.Cluster](l, "$").Spec.InfrastructureRef.Name
		if name == "" {
			return "absent"
		}
		return condition(find[infrav1.LatheCluster](l, name).Status.Conditions, "Ready")
	})
	patch[infrav1.LatheCluster](l, name, "spec: {controlPlaneEndpoint: {host: 127.0.0.9, port: 7443}}")
	endpoint := clusterv1.APIEndpoint{Host: "127.0.0.9", Port: 7443}
	l.awaitHosted(endpoint)
	l.awaitRunning(1)
	assert.Equal(t, endpoint, find[infrav1.LatheCluster](l, name).Spec.ControlPlaneEndpoint)
}

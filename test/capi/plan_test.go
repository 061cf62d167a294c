package capi

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/testutil/leftout"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// awaitKubeadmInit returns the data with which one of the lab's guests started a cluster.
func (l *lab) awaitKubeadmInit() (found string) {
	l.await("a guest with kubeadm init", func() string {
		for _, vm := range l.vms() {
			name, _, _ := strings.Cut(vm, " ")
			data := box.VCenter.BootedWith(name)
			for _, instance := range box.OCI.Live("instances", name) {
				data = must(base64.StdEncoding.DecodeString(instance.At("metadata").Text("user_data")))
			}
			if vm := (&virt.VirtualMachine{}); box.KubeVirt.Client.Get(l.Context(), client.ObjectKey{Namespace: "default", Name: name}, vm) == nil {
				data = must(box.KubeVirt.UserData(l.Context(), vm))
			}
			if found = string(data); strings.Contains(found, "kubeadm init") {
				return ""
			}
		}
		return fmt.Sprint(l.vms())
	})
	return found
}

func (l *lab) awaitPlan(kind, pattern string) (found *infrav1.LatheClusterPlan) {
	l.Helper()
	l.awaitMatch("the plan's "+kind, pattern, func() string {
		found = find[infrav1.LatheClusterPlan](l, "$")
		for _, each := range found.Status.Conditions {
			if each.Type == kind && each.ObservedGeneration != found.Generation {
				return "about an earlier spec: " + condition(found.Status.Conditions, "Ready")
			}
		}
		return condition(found.Status.Conditions, kind)
	})
	return found
}

func (l *lab) all(kinds ...schema.GroupVersionKind) (objects []unstructured.Unstructured) {
	for _, kind := range kinds {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind)
		require.NoError(l, l.List(l.Context(), &list))
		objects = append(objects, list.Items...)
	}
	return objects
}

func (l *lab) names(kinds ...schema.GroupVersionKind) (names []string) {
	for _, object := range l.all(kinds...) {
		names = append(names, object.GetName())
	}
	return names
}

func (l *lab) deletePlan() {
	remove[infrav1.LatheClusterPlan](l, "$")
	awaitGone[infrav1.LatheClusterPlan](l, "$")
	assert.Nil(l, find[clusterv1.Cluster](l, "$"))
	assert.Empty(l, l.vms())
}

func TestPlanExamples(t *testing.T) {
	t.Parallel()
	var all []*lab
	for _, backend := range []string{"vsphere", "oci", "kubevirt"} {
		l := startLab(t)
		assert.Regexp(t, `(?m)^ok +plan$`, l.lathe("validate", "-f", root+"/deploy/examples/plan-"+backend+".yaml"))
		l.example("plan-" + backend)
		all = append(all, l)
	}
	for i, l := range all {
		data := l.awaitKubeadmInit()
		assert.Contains(t, data, "kubernetesVersion: v1.34.3")
		assert.Equal(t, i == 0, strings.Contains(data, "kube-vip"))
		assert.Equal(t, i == 2, strings.Contains(data, "podSubnet: 10.243.0.0/16"))
		l.awaitPlan("AddonsApplied", "False ProviderMissing: .*HelmChartProxy")
		l.awaitPlan("ControlPlaneAvailable", "True")
		l.awaitPlan("CNIReady", "False ProviderMissing: .*HelmChartProxy.*--addon helm")
		assert.Empty(t, l.names(plan.MachineDeployment))
	}
	require.NoError(t, box.Management.RunHelm(box.Management.Client))
	for i, l := range all {
		l.awaitPlan("Ready", "True")
		values, _, _ := unstructured.NestedString(l.all(plan.HelmChartProxy)[0].Object, "spec", "valuesTemplate")
		assert.Equal(t, i == 2, strings.Contains(values, `"tunnelPort":8223`))
	}

	autoscaled := all[1]
	autoscaled.scale("$-batch", 2)
	patch[infrav1.LatheClusterPlan](autoscaled, "$", "spec: {cni: {helm: {version: 1.19.0}}}")
	autoscaled.awaitPlan("Ready", "True")
	assert.EqualValues(t, 2, *find[clusterv1.MachineDeployment](autoscaled, "$-batch").Spec.Replicas, "replicas are the autoscaler's")
	assert.Contains(t, fmt.Sprint(autoscaled.all(plan.HelmChartProxy)), "version:1.19.0")
	if leftout.OutsideData(t, "the check of HelmChartProxies against their real CRD") != "" {
		assert.Contains(t, autoscaled.kubectl("explain", "helmchartproxy.spec"), "valuesTemplate", "the real CRD")
	}
	all[2].deletePlan()
}

const smallPlan = lathe + `
kind: LatheClusterPlan
metadata: {name: $}
spec:
  site: {name: vsphere}
  version: v1.33.0
  images: {v1.33.0: {os: ubuntu-2404}, v1.34.0: {os: /DC0/vm/ubuntu-2404}, v1.35.0: {os: ubuntu-2404}}
  endpoint: {host: 192.0.2.30}
  vsphere: {failureDomains: [{name: a, computeCluster: DC0_C0}]}
  cni: {none: true}
  controlPlane: {replicas: 1, machine: {vsphere: {template: $(os)}}}
  workers:
    - {name: a, replicas: 1, machine: {vsphere: {template: $(os)}}}
    - {name: b, replicas: 1, machine: {site: {name: oci}, oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes}, freeformTags: {os: $(os)}}}}
`

func TestABadPlanAppliesNothingUntilItIsFixed(t *testing.T) {
	l := newLab(t)
	bad := strings.NewReplacer("replicas: 1, machine: {vsphere: {template: $(os)}}}\n  workers", "replicas: 2, machine: {vsphere: {template: $(os), folder: nope}}}\n  workers",
		"DC0_C0", "nope", "subnet: nodes", "subnet: nope", "cni: {none: true}", "cloudController: {manifests: [{kind: ConfigMap, name: a}]}").Replace(smallPlan)
	fields := []string{
		"spec.controlPlane.replicas", "spec.cloudController", "spec.controlPlane.machine.vsphere.folder",
		"spec.vsphere.failureDomains[0].computeCluster", "spec.workers[1].machine.oci.vnic.subnet",
	}
	output, code := l.run(filepath.Join(bin, "lathe"), "validate", "-f", l.write("plan.yaml", bad))
	assert.Equal(t, 2, code)
	l.worker.Stop(terminate)
	l.apply(bad)
	l.awaitPlan("Valid", "False InvalidSpec: spec.controlPlane.replicas")
	l.startWorker()
	var found []string
	for _, finding := range l.awaitPlan("Valid", "False InvalidSpec: .*has 4 more").Status.Findings {
		if !finding.Warning {
			found = append(found, finding.Field)
			assert.Contains(t, output, finding.Field+": ")
		}
	}
	assert.ElementsMatch(t, fields, found)

	// Only Cluster API's own webhook knows of this mistake.
	patch[infrav1.LatheClusterPlan](l, "$", `spec: {cloudController: null, cni: {none: true}, vsphere: null, workers: null,
  controlPlane: {replicas: 1, machine: {vsphere: {folder: null}}, kubeadm: {files: [{path: /a, content: a}, {path: /a, content: b}]}}}`)
	l.awaitPlan("Valid", "False InvalidSpec: spec: KubeadmControlPlane .*path")
	assert.Empty(t, l.names(plan.Cluster, plan.LatheCluster, plan.MachineTemplate, plan.KubeadmControlPlane))

	l.worker.Stop(terminate)
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {controlPlane: {kubeadm: null}}")
	l.awaitPlan("Valid", "Unknown WorkerUnreachable")
	l.startWorker()
	findings := l.awaitPlan("Ready", "True").Status.Findings
	assert.False(t, slices.ContainsFunc(findings, func(f infrav1.Finding) bool { return !f.Warning }), findings)
}

func TestAPlanTakesOverNothing(t *testing.T) {
	l := newLab(t)
	l.addBareCluster("paused: true, " + ref("LatheCluster", "other"))
	l.apply(smallPlan)
	l.awaitPlan("Valid", `False InvalidSpec: spec: Cluster $ exists, and belongs to something else`)
	remove[infrav1.LatheClusterPlan](l, "$")
	awaitGone[infrav1.LatheClusterPlan](l, "$")
	assert.Nil(t, find[clusterv1.Cluster](l, "$").DeletionTimestamp)
}

func TestAPlansLife(t *testing.T) {
	l := newLab(t)
	l.apply(smallPlan)
	l.awaitPlan("Ready", "True")
	var order []string
	for _, request := range l.requests.matching(`^PATCH \S+\?fieldManager=lathe-controller`) {
		if kind := strings.Split(request, "/")[6]; !slices.Contains(order, kind) {
			order = append(order, kind)
		}
	}
	assert.Equal(t, []string{
		"latheclusters", "lathemachinetemplates", "kubeadmcontrolplanes", "clusters", "machinehealthchecks", "kubeadmconfigtemplates", "machinedeployments",
	}, order)

	// An unchanged plan needs no site and no write, even from a new controller.
	const applied = `^(PATCH \S+(fieldManager=|/latheclusterplans/)|DELETE )`
	l.awaitRunning(3)
	l.awaitPlan("Ready", "True")
	l.controller.Stop(terminate)
	l.worker.Stop(terminate)
	before := l.requests.matching(applied)
	l.startController("--outage-grace", "2m")
	l.await("the plan's reconciles", func() string {
		return wait.Unless(l.metric(`controller_runtime_reconcile_total\{controller="latheclusterplan"`) > 1, "none")
	})
	assert.Equal(t, before, l.requests.matching(applied))
	l.scale("$-a", 0)
	l.await("the drift to be undone", func() string {
		return wait.Unless(*find[clusterv1.MachineDeployment](l, "$-a").Spec.Replicas == 1, "no")
	})
	l.startWorker()

	patch[infrav1.LatheClusterPlan](l, "$", "spec: {endpoint: {host: 192.0.2.31}}")
	l.awaitPlan("Valid", "False InvalidSpec: .*cannot change once the cluster exists")
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {endpoint: {host: 192.0.2.30}}")

	for version, why := range map[string]string{"v1.35.0": "cannot skip a minor version", "v1.32.0": "has no images", "v1.33.0-rc.1": "has no images"} {
		patch[infrav1.LatheClusterPlan](l, "$", "spec: {version: "+version+"}")
		findings := fmt.Sprint(l.awaitPlan("Valid", "False InvalidSpec: .*"+why).Status.Findings)
		assert.Equal(t, version != "v1.35.0", strings.Contains(findings, "cannot go back from v1.33.0"))
	}
	templates := l.names(plan.MachineTemplate)
	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {"+capi.HoldKey+": ''}}")
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {version: v1.34.0, vsphere: null, workers: [{name: a, replicas: 1, machine: {vsphere: {template: $(os)}}}]}")
	l.awaitPlan("ControlPlaneAvailable", "False WaitingForControlPlane")
	assert.Equal(t, "v1.34.0", find[controlplanev1.KubeadmControlPlane](l, "$-control-plane").Spec.Version)
	assert.Equal(t, "v1.33.0", find[clusterv1.MachineDeployment](l, "$-a").Spec.Template.Spec.Version, "workers wait for the control plane")
	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {"+capi.HoldKey+": null}}")
	l.awaitPlan("Ready", "True")
	assert.Equal(t, "v1.34.0", find[clusterv1.Machine](l, l.awaitRunning(2)[0]).Spec.Version)
	assert.Empty(t, l.awaitCluster("True").Status.FailureDomains)
	l.await("the old templates and the dropped group to go", func() string {
		left := l.names(plan.MachineTemplate, plan.ConfigTemplate, plan.MachineDeployment)
		return wait.Unless(len(left) == 4 && !slices.ContainsFunc(templates, func(old string) bool { return slices.Contains(left, old) }), left)
	})
}

func TestAddonsFromManifests(t *testing.T) {
	l := newLab(t)
	l.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: cni}, data: {a: '{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cni", "namespace": "$"},
  "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}}}'}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: ccm}, data: {a: '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "from-ccm", "namespace": "$"}}'}}`)
	l.addSiteSecret("$-cloud", map[string]string{"password": "first"})
	text, _, _ := strings.Cut(smallPlan, "  workers:")
	l.apply(strings.Replace(text, "cni: {none: true}", `cni: {manifests: [{kind: ConfigMap, name: cni}], daemonSet: $/cni}
  cloudController: {manifests: [{kind: ConfigMap, name: ccm}], credentials: {secretName: $-cloud, namespace: $-cloud}}`, 1))
	assert.Regexp(t, `name: cloud-provider\s+value: external`, l.awaitKubeadmInit())
	l.awaitPlan("CNIReady", "False WaitingForCNI: DaemonSet $/cni has 0 of 0")
	require.NoError(t, l.Status().Patch(t.Context(), named[appsv1.DaemonSet](l, "cni"),
		l.mergePatch("status: {observedGeneration: 1, desiredNumberScheduled: 1, updatedNumberScheduled: 1, numberAvailable: 1}")))
	l.awaitPlan("Ready", "True")
	for _, password := range []string{"first", "second"} {
		patch[corev1.Secret](l, "$-cloud", "stringData: {password: "+password+"}")
		l.awaitMatch("the copy's password", password, func() string {
			var copied corev1.Secret
			_ = box.Management.Client.Get(t.Context(), client.ObjectKey{Namespace: l.expand("$-cloud"), Name: l.expand("$-cloud")}, &copied) // It may not be there yet.
			return string(copied.Data["password"])
		})
	}
}

// With an external cloud provider, a control plane may not become available until its cloud controller runs.
func TestAddonsDoNotWaitForTheControlPlane(t *testing.T) {
	l := newLab(t)
	l.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: ccm}, data: {a: '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "from-ccm", "namespace": "$"}}'}}`)
	text, _, _ := strings.Cut(smallPlan, "  workers:")
	l.apply(text)
	l.awaitPlan("Ready", "True")

	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {"+capi.HoldKey+": ''}}")
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {cloudController: {manifests: [{kind: ConfigMap, name: ccm}]}}")
	l.await("the cloud controller's manifest", func() string {
		return wait.Unless(find[corev1.ConfigMap](l, "from-ccm") != nil, "not applied")
	})
	l.awaitPlan("AddonsApplied", "True")
	l.awaitPlan("Ready", "False WaitingForControlPlane")

	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {"+capi.HoldKey+": null}}")
	l.awaitPlan("Ready", "True")
}

func TestMovingAPlanDoublesNothing(t *testing.T) {
	l := newLab(t)
	l.apply(smallPlan)
	l.awaitPlan("Ready", "True")
	l.awaitRunning(3)
	kinds := []schema.GroupVersionKind{plan.Cluster, plan.LatheCluster, plan.KubeadmControlPlane, plan.MachineDeployment, plan.MachineSet, plan.MachineTemplate, plan.ConfigTemplate}
	vms, names := l.vms(), l.names(kinds...)
	moved := l.move(capi.Bootstrap, capi.ControlPlane)
	moved.awaitPlan("Ready", "True")
	assert.Equal(t, names, moved.names(kinds...))
	assert.Empty(t, append(l.names(kinds...), l.names(infrav1.GroupVersion.WithKind("LatheClusterPlan"))...))
	assert.Equal(t, vms, l.vms())
	assert.Zero(t, l.calls("Delete.*")+moved.calls("CreateMachine"))
	moved.deletePlan()
}

func TestClusterAPIHearsWhatTheStandInReports(t *testing.T) {
	l := newLab(t)
	text, _, _ := strings.Cut(smallPlan, "  workers:")
	l.apply(text)
	l.awaitPlan("Ready", "True")
	// Any other change would make Cluster API look at the control plane, as it does a second after each of its writes.
	l.controller.Stop(terminate)
	l.await("the Cluster to rest", func() string {
		writers := find[clusterv1.Cluster](l, "$").ManagedFields
		return wait.Unless(!slices.ContainsFunc(writers, func(w metav1.ManagedFieldsEntry) bool { return time.Since(w.Time.Time) < 5*time.Second }), "a new write")
	})
	patch[controlplanev1.KubeadmControlPlane](l, "$-control-plane", "spec: {replicas: 3}")
	l.awaitMatch("the Cluster's available replicas", "3", func() string {
		return l.kubectl("get", "cluster", l.name, "-o", "jsonpath={.status.controlPlane.availableReplicas}")
	})
}

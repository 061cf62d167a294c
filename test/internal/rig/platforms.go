package rig

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

// Specs has a plain machine on each backend, whose site has the backend's name.
var Specs = map[string]string{
	"vsphere": "vsphere: {template: ubuntu-2404}",
	"oci":     "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, shapeConfig: {ocpus: 1}, vnic: {subnet: nodes}}",
	"kubevirt": "kubevirt: {virtualMachineTemplate: {spec: {template: {spec: {domain: {cpu: {cores: 2}, memory: {guest: 4Gi}, devices: {}}, " +
		"volumes: [{name: root, containerDisk: {image: registry.example.com/node}}]}}}}}",
}

// Limits are a site's, in place of its backend's defaults.
type Limits map[string]any

// With returns the site with limits.
func (s Site) With(limits Limits) Site {
	s["limits"] = limits
	return s
}

func site(backend string, block map[string]any) Site {
	return Site{backend: block, "tenants": []string{"*"}}
}

// VSphere runs a vCenter until the test ends.
func VSphere(t testing.TB, options vcenter.Options) (*vcenter.VCenter, Site) {
	sim, err := vcenter.Start(options)
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	return sim, site("vsphere", map[string]any{"url": sim.URL, "username": vcenter.Username, "password": sim.Password(), "ca": sim.CA()})
}

// OCI runs a region until the test ends.
func OCI(t testing.TB, options oci.Options) (*oci.Cloud, Site) {
	sim, err := oci.Start(options)
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	return sim, site("oci", map[string]any{
		"compartmentId": sim.Compartment, "region": oci.Region, "tenancy": oci.Tenancy, "user": oci.User, "fingerprint": oci.Fingerprint,
		"key": sim.Key(), "endpoints": map[string]string{"all": sim.URL}, "ca": sim.CA(),
	})
}

// KubeVirt runs a cluster until the test ends.
func KubeVirt(t testing.TB, options kubevirt.Options) *kubevirt.Cluster {
	cluster, err := kubevirt.Start(options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cluster.Close()) })
	return cluster
}

// KubeVirtSite is in the kubeconfig's namespace.
func KubeVirtSite(kubeconfig string) Site {
	return site("kubevirt", map[string]any{"kubeconfigData": kubeconfig})
}

// Management is a cluster with Cluster API's core manager, which is every workload cluster too.
type Management struct{ *capi.Management }

// Manage runs one until the test ends. Workload clusters are reached by the given kubeconfig.
func Manage(t testing.TB, cluster *kubevirt.Cluster, guests *capi.Guests, workload []byte, besidesCore ...capi.Part) Management {
	m, err := capi.Start(t.Context(), cluster.ControlPlane, append(besidesCore, capi.Core)...)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("Cluster API's manager wrote:\n%s", m.Log(capi.Core))
		}
	})
	require.NoError(t, m.RunStandIn(workload))
	var running sync.WaitGroup
	running.Go(func() { guests.Run(t.Context(), m.Client) })
	t.Cleanup(running.Wait)
	return Management{m}
}

// Create makes the objects in some YAML.
func (m Management) Create(ctx context.Context, namespace, text string) error {
	objects, err := manifest.Read([]byte(text))
	for i := 0; i < len(objects) && err == nil; i++ {
		objects[i].SetNamespace(namespace)
		err = m.Client.Create(ctx, objects[i])
	}
	return err
}

// infra starts an object of an infrastructure kind.
const infra = "{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: "

// ClusterObjects has a Cluster and its infrastructure, of a provider such as "Lathe".
func ClusterObjects(provider, name, spec string) []string {
	return []string{
		infra + provider + "Cluster, metadata: {name: " + name + "}, spec: {" + spec + "}}",
		"{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: " + name + "}, spec: {" + infraRef(provider+"Cluster", name) + "}}",
	}
}

// MachineObjects has a bare Machine, its bootstrap Secret and its infrastructure.
func MachineObjects(provider, cluster, name, spec string) []string {
	return []string{
		"{apiVersion: v1, kind: Secret, metadata: {name: " + name + "-data}, stringData: {value: " + strconv.Quote(Data) + "}}",
		infra + provider + "Machine, metadata: {name: " + name + "}, spec: {" + spec + "}}",
		"{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {name: " + name + "}, spec: {clusterName: " + cluster +
			", bootstrap: {dataSecretName: " + name + "-data}, " + infraRef(provider+"Machine", name) + "}}",
	}
}

func infraRef(kind, name string) string {
	return "infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: " + kind + ", name: " + name + "}"
}

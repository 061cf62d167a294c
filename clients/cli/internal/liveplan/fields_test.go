package liveplan

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

func parse[T any](t *testing.T, text string) (value T) {
	require.NoError(t, yaml.Unmarshal([]byte(text), &value))
	return value
}

func changes(t *testing.T, before, after string) []FieldChange {
	found, err := changedFields("spec", parse[infrav1.LatheClusterPlanSpec](t, before), parse[infrav1.LatheClusterPlanSpec](t, after))
	require.NoError(t, err)
	return found
}

func TestFieldsAreNamedAsInTheFile(t *testing.T) {
	var lines []string
	for _, change := range changes(t, `
images: {v1.33.0: {os: old}}
ntpServers: [a]
sshKeys: [one, two]
workers: [{name: a, replicas: 1}, {name: b, machine: {vsphere: {cpus: 2}}}, {name: c}]`, `
images: {v1.33.0: {os: new}}
ntpServers: [a, b]
sshKeys: [one, three]
workers: [{name: b, machine: {vsphere: {cpus: 4}}}, {name: a, replicas: 0}]
remediation: {}`) {
		lines = append(lines, fmt.Sprintf("%s %s>%s", change.Path, string(change.Old), string(change.New)))
	}
	assert.Equal(t, []string{
		`spec.images["v1.33.0"].os "old">"new"`,
		`spec.ntpServers ["a"]>["a","b"]`,
		`spec.remediation >{}`,
		`spec.sshKeys[1] "two">"three"`,
		`spec.workers[a].replicas 1>0`,
		`spec.workers[b].machine.vsphere.cpus 2>4`,
		`spec.workers[c] {"machine":{},"name":"c"}>`,
	}, lines)
}

func TestKubectlApplyKeepsOnlyWhatItDidNotSet(t *testing.T) {
	removed := changes(t, "{ntpServers: [a], sshKeys: [a], workers: [{name: a, failureDomain: a}]}", "workers: [{name: a}]")
	live := &infrav1.LatheClusterPlan{}
	assert.Empty(t, keptByKubectlApply(live, removed), "kubectl has never applied it")
	live.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: `{"spec": {"sshKeys": ["a"], "workers": [{"name": "a"}]}}`}
	assert.Equal(t, []string{"spec.ntpServers"}, keptByKubectlApply(live, removed))
}

func TestKubeadmDifferences(t *testing.T) {
	const (
		joined = "joinConfiguration: {controlPlane: {}, discovery: {bootstrapToken: {token: planted}}}"
		gate   = "clusterConfiguration: {featureGates: {ControlPlaneKubeletLocalMode: true}}"
		named  = "{nodeRegistration: {name: a}}"
	)
	for name, test := range map[string]struct {
		has, wanted, version string
		want                 []string
	}{
		"what Cluster API adds":          {has: joined + ", " + gate, version: "v1.35.0"},
		"a gate that it no longer adds":  {has: joined + ", " + gate, version: "v1.36.0", want: []string{"clusterConfiguration"}},
		"an empty list":                  {has: joined, wanted: "clusterConfiguration: {apiServer: {extraEnvs: []}}, files: []"},
		"files":                          {has: joined + ", files: [{path: a}, {path: b}]", wanted: "files: [{path: c}, {path: d}]", want: []string{"files"}},
		"init matches only init":         {wanted: "joinConfiguration: " + named},
		"init matches only join":         {has: "initConfiguration: " + named, wanted: "joinConfiguration: " + named},
		"init matches neither":           {has: "initConfiguration: " + named, want: []string{"initConfiguration.nodeRegistration.name"}},
		"a joined machine ignores init":  {has: joined, wanted: "initConfiguration: " + named},
		"a joined machine follows join":  {has: joined, wanted: "joinConfiguration: " + named, want: []string{"joinConfiguration.nodeRegistration.name"}},
		"init ignores the CA's location": {wanted: "initConfiguration: " + named + ", joinConfiguration: {caCertPath: /a}"},
	} {
		spec := func(text string) bootstrapv1.KubeadmConfigSpec {
			return parse[bootstrapv1.KubeadmConfigSpec](t, "{"+text+"}")
		}
		paths, err := kubeadmDifferences(spec(test.has), spec(test.wanted), test.version)
		require.NoError(t, err)
		assert.Equal(t, test.want, paths, name)
	}
}

func TestTheValuesOfAPlanWithAMistakeAreHidden(t *testing.T) {
	objects, err := manifest.ReadFile(os.DirFS("../../../../deploy/examples"), "plan-production.yaml")
	require.NoError(t, err)
	good := &infrav1.LatheClusterPlan{}
	require.NoError(t, manifest.Decode(objects[0], good))
	bad := good.DeepCopy()
	bad.Spec.Proxy.URL = "http://me:hunter2@proxy"
	shown := json.RawMessage(`"http://proxy.example.com:3128"`)

	added, err := changedSpecFields(good, bad)
	require.NoError(t, err)
	assert.Equal(t, []FieldChange{{Path: "spec.proxy.url", Old: shown, New: hidden}}, added)
	corrected, err := changedSpecFields(bad, good)
	require.NoError(t, err)
	assert.Equal(t, []FieldChange{{Path: "spec.proxy.url", Old: hidden, New: shown}}, corrected)
}

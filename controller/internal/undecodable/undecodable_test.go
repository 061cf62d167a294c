package undecodable

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func object(t *testing.T, kind, fields string) *unstructured.Unstructured {
	apiVersion := infrav1.GroupVersion.String()
	if kind == "Machine" {
		apiVersion = "cluster.x-k8s.io/v1beta2"
	}
	parsed := &unstructured.Unstructured{}
	text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: a, generation: 3}, %s}", apiVersion, kind, fields)
	require.NoError(t, yaml.Unmarshal([]byte(text), parsed))
	return parsed
}

func TestOnlyTheBadValuesAreRemoved(t *testing.T) {
	for _, test := range []struct {
		kind, stored, kept string
		fields             []string
	}{
		{kind: "LatheMachine", stored: "spec: {vsphere: {cpus: 2}}", kept: "spec: {vsphere: {cpus: 2}}"},
		{
			kind:   "LatheClusterPlan",
			stored: "spec: {workers: [{name: a}, {replicas: 2147483648, taints: [{key: b, timeAdded: 2026-01-01t00:00:00z}]}]}",
			kept:   "spec: {workers: [{name: a}, {taints: [{key: b}]}]}",
			fields: []string{"spec.workers[1].replicas", "spec.workers[1].taints[0].timeAdded"},
		},
		{
			kind:   "LatheMachine",
			stored: "spec: {binding: {site: {name: {a: b}, secretName: login}}}",
			kept:   "spec: {binding: {site: {secretName: login}}}",
			fields: []string{"spec.binding.site.name"},
		},
		{
			kind:   "LatheMachineTemplate",
			stored: "status: {capacity: {cpu: '1e1.5', gpu: '1e-2000000000', memory: 1Gi}, nodeInfo: {architecture: '1e-2000000000'}}",
			kept:   "status: {capacity: {memory: 1Gi}, nodeInfo: {architecture: '1e-2000000000'}}",
			fields: []string{"status.capacity.cpu", "status.capacity.gpu"},
		},
		{kind: "Machine", stored: "status: {lastUpdated: [a], phase: Running}", kept: "status: {phase: Running}", fields: []string{"status.lastUpdated"}},
	} {
		stored := object(t, test.kind, test.stored)
		assert.Equal(t, test.fields, removeBadValues(newScheme(t), stored))
		assert.Equal(t, object(t, test.kind, test.kept), stored)
	}
}

// An informer starts with a watch where the API server can stream the first list, so only this test is sure to see a list.
func TestAListKeepsItsOtherItemsAndItsPlace(t *testing.T) {
	const item = `{"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "LatheImport", "metadata": {"generation": 2}, "spec": {"source": "a", "cutover": %q}}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"metadata": {"continue": "more"}, "items": [`+item+","+item+"]}", "soon", "2026-01-01T00:00:00Z")
	}))
	defer server.Close()
	httpClient, err := newHTTPClient(&rest.Config{Host: server.URL}, newScheme(t))
	require.NoError(t, err)
	response, err := httpClient.Get(server.URL)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)

	var list infrav1.LatheImportList
	require.NoError(t, kjson.Unmarshal(text, &list))
	assert.Equal(t, "more", list.Continue)
	require.Len(t, list.Items, 2)
	bad, good := &list.Items[0], &list.Items[1]
	assert.True(t, isPlaceholder(bad))
	assert.Equal(t, "a", bad.Spec.Source)
	assert.NotEqual(t, good.Generation, bad.Generation)
	assert.False(t, isPlaceholder(good))
	assert.NotNil(t, good.Spec.Cutover)
}

func TestWhatIsReported(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	bad := []string{"spec.a"}
	unknown := func(conditionType string) string {
		return fmt.Sprintf("{type: %s, status: Unknown, reason: Undecodable, message: %q, observedGeneration: 3, lastTransitionTime: '2030-01-01T00:00:00Z'}",
			conditionType, describe(bad))
	}
	const ready, paused = "{type: Ready, status: 'True', reason: Ready}", "{type: Paused, lastTransitionTime: bad}"
	for name, test := range map[string]struct {
		kind, status string
		fields       []string
		warn         bool
		// conditions is empty if the status is not to be written.
		conditions string
	}{
		"no status yet":      {kind: "LatheMachine", fields: bad, warn: true, conditions: "[" + unknown("Ready") + "]"},
		"was ready":          {kind: "LatheMachine", status: "conditions: [" + ready + "," + paused + "]", fields: bad, warn: true, conditions: "[" + unknown("Ready") + "," + paused + "]"},
		"already reported":   {kind: "LatheMachine", status: "conditions: [" + unknown("Ready") + "]", fields: bad},
		"corrected":          {kind: "LatheMachine", status: "conditions: [" + unknown("Ready") + "]", conditions: "[]"},
		"reconciled again":   {kind: "LatheMachine", status: "conditions: [" + ready + "]"},
		"a template":         {kind: "LatheMachineTemplate", fields: bad, warn: true, conditions: "[" + unknown("Valid") + "]"},
		"a finished import":  {kind: "LatheImport", status: "finished: true", fields: bad, warn: true},
		"Cluster API's kind": {kind: "Machine", fields: bad, warn: true},
	} {
		t.Run(name, func(t *testing.T) {
			want := report{warn: test.warn}
			if test.conditions != "" {
				want.conditions = object(t, test.kind, "conditions: "+test.conditions).Object["conditions"].([]any)
			}
			assert.Equal(t, want, decide(object(t, test.kind, "status: {"+test.status+"}"), test.fields, now))
		})
	}
}

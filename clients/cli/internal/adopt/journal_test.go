package adopt

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func journalWith(text string) *journal {
	old := &unstructured.Unstructured{Object: map[string]any{"apiVersion": infraGroup + "/v1beta2", "kind": "OCICluster", "spec": text}}
	cluster := &infrav1.LatheCluster{Spec: infrav1.LatheClusterSpec{Binding: &infrav1.ClusterBinding{}}}
	return &journal{Version: journalVersion, Old: []*unstructured.Unstructured{old}, Cluster: cluster}
}

func TestAJournalThatCannotBeTrustedIsRefused(t *testing.T) {
	t.Parallel()
	for problem, damage := range map[string]func(*journal){
		"it has format version 2": func(j *journal) { j.Version = 2 },
		"parts of it are missing": func(j *journal) { j.Machines = []*adoptedMachine{{Machine: "a"}} },
	} {
		j := journalWith("")
		damage(j)
		packed, err := j.encode()
		require.NoError(t, err)
		_, err = decodeJournal(packed)
		assert.ErrorContains(t, err, problem)
	}

	packed, err := journalWith("").encode()
	require.NoError(t, err)
	_, err = decodeJournal(packed)
	require.NoError(t, err)
	_, err = decodeJournal(packed[:len(packed)-1])
	assert.Error(t, err)
}

func TestAJournalOverTheLimitIsNotWritten(t *testing.T) {
	t.Parallel()
	var noise strings.Builder
	for noise.Len() < 2*maxJournal {
		noise.WriteString(rand.Text())
	}
	_, err := journalWith(noise.String()).encode()
	assert.ErrorContains(t, err, "the limits are 65536 and 960")
}

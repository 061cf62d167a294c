package workertest

import (
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// ClusterName is the name of the cluster that these helpers are about.
const ClusterName = "c"

// Cluster returns the ClusterInfo for a machine's request, given the cluster's spec in YAML.
func (w *Worker) Cluster(spec string) *lathev1.ClusterInfo {
	return &lathev1.ClusterInfo{Name: ClusterName, Spec: Read(w.t, spec, &lathev1.ClusterSpec{})}
}

// Ensure makes one call.
func (w *Worker) Ensure(spec string) (*lathev1.Cluster, error) {
	answer, err := w.Clusters.Ensure(w.t.Context(), &lathev1.EnsureClusterRequest{Ref: Ref(ClusterName), Spec: w.Cluster(spec).GetSpec()})
	return answer.GetCluster(), err
}

// EnsureUntilReady repeats Ensure.
func (w *Worker) EnsureUntilReady(spec string) (cluster *lathev1.Cluster) {
	w.t.Helper()
	wait.For(w.t, "the cluster to be ready", func() string {
		var err error
		cluster, err = w.Ensure(spec)
		require.NoError(w.t, err)
		return wait.Unless(cluster.GetState() == lathev1.ClusterState_CLUSTER_STATE_READY, cluster)
	})
	return cluster
}

// DeleteClusterUntil repeats Delete until the cluster is gone or, if words is not empty, until the cluster's message
// contains words.
func (w *Worker) DeleteClusterUntil(words string) {
	w.t.Helper()
	wait.For(w.t, "the cluster to be gone", func() string {
		answer, err := w.Clusters.Delete(w.t.Context(), &lathev1.DeleteClusterRequest{Ref: Ref(ClusterName)})
		require.NoError(w.t, err)
		return wait.Unless(answer.GetGone() == (words == "") && strings.Contains(answer.GetCluster().GetMessage(), words), answer)
	})
}

// DomainNames lists a cluster's failure domains.
func DomainNames(cluster *lathev1.Cluster) (names []string) {
	for _, domain := range cluster.GetFailureDomains() {
		names = append(names, domain.GetName())
	}
	return names
}

// Validate sends a request in YAML. It returns each finding as "SEVERITY check field" too.
func (w *Worker) Validate(request string) (answer *lathev1.ValidateResponse, findings []string) {
	w.t.Helper()
	answer, err := w.Sites.Validate(w.t.Context(), Read(w.t, "ref: {site: "+SiteName+"}\n"+request, &lathev1.ValidateRequest{}))
	require.NoError(w.t, err)
	for _, finding := range answer.GetFindings() {
		require.NotEmpty(w.t, finding.GetAdvice())
		require.Contains(w.t, answer.GetChecks(), finding.GetCheck())
		findings = append(findings, strings.TrimPrefix(finding.GetSeverity().String(), "SEVERITY_")+" "+finding.GetCheck()+" "+finding.GetField())
	}
	return answer, findings
}

// Sizes returns the capacities in an answer as CPUs, MiB and GPUs.
func Sizes(answer *lathev1.ValidateResponse) (sizes [][3]int32) {
	for _, size := range answer.GetCapacities() {
		sizes = append(sizes, [3]int32{size.GetCpus(), size.GetMemoryMib(), size.GetGpus()})
	}
	return sizes
}

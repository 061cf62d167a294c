package kubevirt

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// A Service's creation time is in whole seconds, so one that is made just after gone can look older than the time for
// which Delete has waited.
func TestARepeatedDeleteSparesAClusterMadeJustAfterGone(t *testing.T) {
	l := newLab(t)
	ref := workertest.Ref(workertest.ClusterName)
	first, err := l.Clusters.Ensure(t.Context(), &lathev1.EnsureClusterRequest{Ref: ref})
	require.NoError(t, err)
	settled := time.Now().Truncate(time.Second).Add(time.Second + time.Millisecond)
	request := &lathev1.DeleteClusterRequest{Ref: ref, Handle: first.GetHandle(), NotAfter: timestamppb.New(settled.Add(-Driver.SettleTime))}
	wait.Steadily(t, "the first cluster to be gone", func() string {
		answer, err := l.Clusters.Delete(t.Context(), request)
		require.NoError(t, err)
		return wait.Unless(answer.GetGone(), answer)
	})
	l.EnsureUntilReady("{}")
	later := l.service()

	answer, err := l.Clusters.Delete(t.Context(), request)

	require.NoError(t, err)
	require.True(t, answer.GetGone(), "%v", answer)
	require.Equal(t, later, l.service())
}

package machine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/meta"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func TestAMachinesStateInMetrics(t *testing.T) {
	for want, changes := range map[string][]change{
		"ready":     given(up, reconciled),
		"not_ready": given(up, switchedOff(), reconciled),
		"unknown":   given(up, outage, reconciled),
		"failed":    given(up, event(vm(stateFailed, "ENDED", severity("EXTERNAL"))), reconciled),
		// The time is the deletion's, although the reason has changed since.
		"deleting": given(up, latchedEvacuation, deleted, later(time.Hour), reconciled),
	} {
		object := observeWith(changes...).object
		state, since := metricState(object, meta.FindStatusCondition(object.Status.Conditions, infrav1.ReadyCondition))
		assert.Equal(t, want, state)
		assert.WithinDuration(t, now, since, 0, want)
	}
}

package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

func TestAnEventSaysWhereToChangeAField(t *testing.T) {
	wanted := readyPlan(t).wanted
	applied := owned.Applied{Live: wanted.Find(plan.MachineDeployment), Reverted: []string{"spec.clusterName", "spec.replicas"}}

	assert.Equal(t, "MachineDeployment prod-a was changed, and the plan has put back spec.clusterName (the plan has no field for it), "+
		"spec.replicas (change the plan's spec.workers[0].replicas instead)", describeReverted(wanted, applied).Message)
}

func TestOnlyAnObjectOfTheSameSpecCountsAsReplaced(t *testing.T) {
	owner := readyPlan(t).plan
	uids := objectUIDs{byPlan: map[client.ObjectKey]specUIDs{}}
	object := owned.Named(plan.MachineDeployment, "prod-a")

	object.SetUID("first")
	assert.False(t, uids.update(owner, object))
	assert.False(t, uids.update(owner, object))
	object.SetUID("second")
	assert.True(t, uids.update(owner, object))
	owner.Generation++
	going := object.DeepCopy()
	going.SetDeletionTimestamp(&metav1.Time{Time: now})
	assert.False(t, uids.update(owner, going))
	object.SetUID("third")
	assert.False(t, uids.update(owner, object))
}

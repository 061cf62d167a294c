package watchcache

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// markedAt returns the one VM of these tests, as it is once a tenant has marked it at a time.
func markedAt(seconds int64, tenant string) []backend.Machine {
	marks := backend.Marks{Name: "a", Tenant: tenant, Created: time.Unix(seconds, 0)}
	return []backend.Machine{{Marks: marks, UID: "vm", Message: tenant}}
}

func TestALaggingWatchDoesNotHideAMachineThatWasAdoptedAgain(t *testing.T) {
	c, watch, clock := newCache()
	old, next := markedAt(1, "old"), markedAt(2, "next")
	watch.Update("a", old)
	c.RecordReleased(NewReport(old, clock.Now()))
	clock.Advance(time.Second)
	watch.Update("a", old)
	assert.Equal(t, "absent", messageIn(c))

	c.Record(NewReport(next, clock.Now()))
	for _, late := range [][]backend.Machine{old, nil, next} {
		clock.Advance(time.Second)
		watch.Update("a", late)
		assert.Equal(t, "next", messageIn(c))
		assert.EqualValues(t, 1, c.Usage("next", nil).Machines)
		assert.Zero(t, c.Usage("old", nil))
	}

	watch.Update("a", old)
	assert.Equal(t, "old", messageIn(c), "someone has reverted the VM to a snapshot")
}

func TestASlowReleaseDoesNotHideAnotherWorkersAdoption(t *testing.T) {
	c, watch, clock := newCache()
	released := NewReport(markedAt(1, "old"), clock.Now())
	watch.Update("a", markedAt(2, "next"))
	clock.Advance(time.Second)
	c.RecordReleased(released)
	assert.Equal(t, "next", messageIn(c))
}

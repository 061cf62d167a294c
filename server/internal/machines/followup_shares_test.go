package machines

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cluster-api-lathe/lathe/server/internal/share"
)

func TestFollowUpsAreShared(t *testing.T) {
	f := newFollowUps()
	const size = 1 << 20
	var ofA, ofB atomic.Int64
	start := func(number int64, tenant string, started *atomic.Int64) {
		f.start(followUpKey{created: number}, share.Holder{Tenant: tenant}, size, func() {
			started.Add(1)
			<-f.waiting.Done()
		})
	}
	for number := range int64(1000) {
		start(number, "a", &ofA)
	}
	start(1000, "b", &ofB)
	f.stop(t.Context())
	assert.EqualValues(t, followUpMemory/size, ofA.Load())
	assert.EqualValues(t, 1, ofB.Load())
}

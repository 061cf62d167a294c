package machine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPromptsBackOffAndEnd(t *testing.T) {
	var backoff lookupBackoff
	var promptedAt []int
	began := time.Unix(1, 0)
	for second := range 3600 {
		now := began.Add(time.Duration(second) * time.Second)
		backoff.start(now)
		if backoff.isDue(now) {
			backoff.record(now)
			promptedAt = append(promptedAt, second)
		}
	}
	assert.Equal(t, []int{5, 15, 35, 75, 155, 315}, promptedAt)
}

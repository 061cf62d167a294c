package kubevirt

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestValidateRepeatsAnAccessReviewWhoseAnswerIsLost(t *testing.T) {
	l := newLab(t)
	_, want := l.Validate("")

	lost := l.access.LoseNextAnswer("POST selfsubjectaccessreviews")
	_, findings := l.Validate("")
	assert.True(t, lost())
	assert.Equal(t, want, findings)
}

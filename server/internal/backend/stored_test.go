package backend

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDigestNeverChanges(t *testing.T) {
	assert.Equal(t, "59b271ae1bbcb1d31d41929817f4b16fb439eb4f31520b5ad1d5ce98920a7138", Digest("a", "b"))
}

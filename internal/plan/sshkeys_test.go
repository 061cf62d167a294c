package plan

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnSSHKeyIsMeasuredBeforeItIsReadAsYAML(t *testing.T) {
	// This is under the 2,048 characters that a key may have, and expands to 19 MB.
	key := "[&a " + strings.Repeat("x", 1000) + ",&b [" + strings.Repeat("*a,", 190) + "]," + strings.Repeat("*b,", 100) + "]"
	allocations := testing.AllocsPerRun(1, func() { assert.False(t, plainInYAML(key)) })
	assert.Less(t, allocations, 5000.0)
}

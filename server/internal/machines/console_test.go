package machines

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheEndOfALogSplitsNoCharacter(t *testing.T) {
	for limit, want := range map[int]string{1: "b", 3: "b", 4: "☃b", 9: "a☃b"} {
		assert.Equal(t, want, tail("a☃b", limit))
	}
}

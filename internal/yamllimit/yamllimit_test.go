package yamllimit_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

func nested(levels int, inside string) string {
	return strings.Repeat("[", levels) + inside + strings.Repeat("]", levels)
}

func TestTheLimitsAreExact(t *testing.T) {
	assert.NoError(t, yamllimit.Check([]byte(nested(100, "a"))))
	assert.EqualError(t, yamllimit.Check([]byte(nested(101, "a"))), "nested more than 100 levels deep")

	counter := yamllimit.Counter{MaxNodes: 9}
	require.NoError(t, counter.Check([]byte("[&a [x, y], *a]")), "it has 8 nodes")
	require.NoError(t, counter.Check([]byte("x")))
	assert.EqualError(t, counter.Check([]byte("x")), "too large: more than 9 keys and values, aliases included")
}

func TestAnAliasAddsItsAnchorsDepth(t *testing.T) {
	text := "- &a " + nested(60, "x") + "\n- " + nested(60, "*a")
	assert.ErrorContains(t, yamllimit.Check([]byte(text)), "levels deep")
}

func TestOnlySeparatorsCountAsSeparators(t *testing.T) {
	counter := yamllimit.Counter{MaxNodes: 3}
	assert.NoError(t, counter.CheckText([]byte("a: 2030-01-01T12:00:00Z # ------ https://a-b.example.com/?c")))
	for _, text := range []string{"- - - -", "-\n-\r-\t-\u2028", "[a,b,c,d]", "? ? ? ? a", "a:\nb:\nc:\nd:\n", "{{{{"} {
		assert.ErrorContains(t, counter.CheckText([]byte(text)), "more than 3 commas", text)
	}
}

func TestATagDirectiveIsRefusedInAnyEncoding(t *testing.T) {
	const text = "%TAG ! prefix\n---\na: !b c\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, text := range []string{text, utf16, "\ufeff" + text, "#\r" + text, "#\u2028" + text} {
		assert.ErrorContains(t, yamllimit.Check([]byte(text)), "%TAG directive")
	}
	assert.NoError(t, yamllimit.Check([]byte("image: app:%TAG # is filled in later")))
}

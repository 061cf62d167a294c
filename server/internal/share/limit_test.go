package share

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhoGetsHowMuch(t *testing.T) {
	limit := NewLimit(256, "the limit")
	var releases []func()
	// takeAll takes one at a time, for the tenant that tenantOf gives for each, until it is refused.
	takeAll := func(client string, tenantOf func(int) string) string {
		for taken := 0; ; taken++ {
			release, err := limit.Take(Holder{Client: client, Tenant: tenantOf(taken)}, 1)
			if err != nil {
				return fmt.Sprintf("%d, then %v", taken, err)
			}
			releases = append(releases, release)
		}
	}
	only := func(tenant string) func(int) string { return func(int) string { return tenant } }
	invented := func(i int) string { return fmt.Sprint("t", i) }

	assert.Equal(t, `256, then the limit is reached, and tenant "a" has used up its share`, takeAll("x", only("a")))
	assert.Equal(t, `8, then the limit is reached, and tenant "b" has used up its share`, takeAll("x", only("b")))
	assert.Equal(t, `56, then the limit is reached, and client "x" has used up its share`, takeAll("x", invented))
	assert.Equal(t, `32, then the limit is reached, and client "y" has used up its share`, takeAll("y", invented))
	assert.Equal(t, `8, then the limit is reached, and tenant "a" has used up its share`, takeAll("z", only("a")))
	assert.Equal(t, `8, then the limit is reached, and this client has used up its share`, takeAll("", only("")))
	for client := range 5 {
		takeAll(fmt.Sprint("more-", client), invented)
	}
	assert.Equal(t, "0, then the limit is reached", takeAll("last", only("a")))
	assert.Len(t, releases, 384)

	for _, release := range releases {
		release()
	}
	assert.Equal(t, NewLimit(256, "the limit"), limit, "nothing is left behind")
}

func TestALimitOfZeroHasNoReserve(t *testing.T) {
	_, err := NewLimit(0, "the limit").Take(Holder{Tenant: "a"}, 1)
	require.EqualError(t, err, "the limit is reached")
}

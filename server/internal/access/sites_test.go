package access

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/server/internal/config"
)

// words returns every text of the letters, up to a length.
func words(letters string, length int) []string {
	all := []string{""}
	for i := 0; len(all[i]) < length; i++ {
		for _, letter := range letters {
			all = append(all, all[i]+string(letter))
		}
	}
	return all
}

func TestPatternsOverlapIfANameMatchesBoth(t *testing.T) {
	patterns, names := words("ab*", 4), words("ab", 6)
	for _, a := range patterns {
		matching := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !config.Patterns{a}.Allow(name) })
		for _, b := range patterns {
			require.Equal(t, slices.ContainsFunc(matching, config.Patterns{b}.Allow), patternsOverlap(a, b), "%q and %q", a, b)
		}
	}
}

package oci

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzDecodeMarks(f *testing.F) {
	f.Add("1 Worker 0123 4 tteam oowner")
	f.Fuzz(func(t *testing.T, text string) {
		if marks, token, ok := decodeMarks("a", text); ok {
			again, sameToken, ok := decodeMarks("a", encodeMarks(marks, token))
			require.True(t, ok && token == sameToken)
			require.Equal(t, marks, again)
		}
	})
}

// A lookup hint comes from the caller, and its ids become parts of URLs.
func FuzzParseLookupHint(f *testing.F) {
	f.Add(`{"i": "ocid1.instance.a", "m": {"balancer": "ocid1.loadbalancer.b", "set": "api"}}`)
	f.Add(`{"i": "ocid1.a/../b"}`)
	f.Fuzz(func(t *testing.T, text string) {
		if read, err := parseLookupHint(text); err == nil {
			for _, part := range []string{read.Instance, read.Member.Balancer, read.Member.Set} {
				require.Equal(t, url.PathEscape(part), part)
			}
		}
	})
}

func FuzzReadProfile(f *testing.F) {
	f.Add("[DEFAULT]\nuser = a\nregion=r\n[ b ]\r\nUser=b=c\n# key_file=d\n", "b")
	f.Fuzz(func(t *testing.T, text, name string) {
		if profile := readProfile(text, name); profile != nil {
			// One more profile, whatever it holds, changes no other.
			require.Equal(t, profile, readProfile(text+"\n[other"+strings.Repeat("x", len(name))+"]\nuser=z\nkey_file=z\n", name))
		}
	})
}

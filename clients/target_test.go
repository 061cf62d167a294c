package clients

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzSplitAddress(f *testing.F) {
	for _, address := range []string{"a", "[::1]", "::1", "a:1", "a:0", "dns:///a"} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		if host, port, err := splitAddress(address); err == nil {
			sameHost, samePort, err := splitAddress(net.JoinHostPort(host, port))
			require.NoError(t, err)
			require.Equal(t, []string{host, port}, []string{sameHost, samePort})
			require.NotContains(t, host, "/")
		}
	})
}

package kubevirt

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARefusedLoginFailsNoOtherRequest(t *testing.T) {
	cluster, err := Start(Options{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, cluster.Close()) }()
	access, err := cluster.NewAccess(t.Context(), "own")
	require.NoError(t, err)
	defer access.Close()
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(access.CA())))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}

	var sending sync.WaitGroup
	for token, status := range map[string]int{access.Token: http.StatusCreated, "wrong": http.StatusUnauthorized} {
		sending.Go(func() {
			for range 200 {
				request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, access.URL+"/api/v1/namespaces/own/secrets?dryRun=All",
					strings.NewReader(`{"metadata": {"name": "s"}}`))
				request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
				response, err := client.Do(request)
				if !assert.NoError(t, err) {
					return
				}
				words, _ := io.ReadAll(response.Body)
				_ = response.Body.Close()
				if !assert.Equal(t, status, response.StatusCode, "%s", words) {
					return
				}
			}
		})
	}
	sending.Wait()
}

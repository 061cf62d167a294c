//go:build guests

package guests

import (
	"context"
	"errors"
	"io"
	"net/http"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
)

type callRecord struct {
	all, failed int
	// dropped counts the failed calls whose connection the endpoint closed, since it led to no API server.
	dropped    int
	longestGap time.Duration
}

// callAPI reads from etcd through the endpoint five times a second, each time on a new connection, until it is stopped.
func (c *cluster) callAPI() (stop func() callRecord) {
	config := rest.CopyConfig(c.workload.config)
	config.Timeout = 2 * time.Second
	config.NextProtos = []string{"http/1.1"}
	caller, err := rest.HTTPClientFor(config)
	require.NoError(c, err)
	request, err := http.NewRequest(http.MethodGet, config.Host+"/api/v1/namespaces/default", nil)
	require.NoError(c, err)
	request.Close = true

	ctx, cancel := context.WithCancel(c.Context())
	result := make(chan callRecord, 1)
	go func() {
		var record callRecord
		lastAnswer := time.Now()
		utilwait.UntilWithContext(ctx, func(context.Context) {
			response, err := caller.Do(request)
			record.all++
			record.longestGap = max(record.longestGap, time.Since(lastAnswer))
			if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
				record.dropped++
			}
			if err == nil {
				_ = response.Body.Close()
			}
			if err != nil || response.StatusCode != http.StatusOK {
				record.failed++
				return
			}
			lastAnswer = time.Now()
		}, 200*time.Millisecond)
		result <- record
	}()
	return func() callRecord {
		cancel()
		record := <-result
		c.report("%d of %d calls through the endpoint failed, and %d were dropped; the longest gap between answers was %.1f s",
			record.failed, record.all, record.dropped, record.longestGap.Seconds())
		return record
	}
}

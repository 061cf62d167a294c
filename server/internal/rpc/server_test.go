package rpc

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

type buggySites struct {
	lathev1.UnimplementedSiteServiceServer
}

func (buggySites) List(context.Context, *lathev1.ListSitesRequest) (*lathev1.ListSitesResponse, error) {
	panic("hunter2")
}

func TestAPanicIsAnErrorAndQuotesNothing(t *testing.T) {
	var log bytes.Buffer
	server := NewServer(t.Context(), slog.New(slog.NewTextHandler(&log, nil)), prometheus.NewRegistry(), nil)
	lathev1.RegisterSiteServiceServer(server, buggySites{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	client, err := clients.New(listener.Addr().String())
	require.NoError(t, err)

	_, err = client.Sites.List(t.Context(), &lathev1.ListSitesRequest{})
	assert.Equal(t, fault.Internal, clients.Reason(err))
	require.NoError(t, client.Close())
	server.Stop()
	assert.Contains(t, log.String(), "buggySites.List")
	assert.NotContains(t, log.String()+err.Error(), "hunter2")
}

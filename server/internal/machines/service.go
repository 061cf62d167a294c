// Package machines implements the gRPC services for machines, clusters and validation. It holds the logic that all
// backends share, from ownership checks to Watch.
package machines

import (
	"context"
	"log/slog"

	"github.com/jonboulle/clockwork"
	"google.golang.org/grpc"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/share"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

// Service is the MachineService.
type Service struct {
	lathev1.UnimplementedMachineServiceServer

	sites     *site.Registry
	clock     clockwork.Clock
	log       *slog.Logger
	locks     locks
	building  building
	followUps *followUps
	streams   *share.Limit
}

// New returns a service for the registry's sites.
func New(sites *site.Registry, clock clockwork.Clock, log *slog.Logger) *Service {
	return &Service{sites: sites, clock: clock, log: log, followUps: newFollowUps(), streams: newStreamLimit()}
}

// Register adds all of Lathe's services to a server.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	lathev1.RegisterMachineServiceServer(server, s)
	lathev1.RegisterClusterServiceServer(server, clusters{machines: s})
	lathev1.RegisterSiteServiceServer(server, siteService{site.Service{Sites: s.sites}, s})
}

// Stop ends the follow-ups, which run in the background after calls. Steps in flight may finish until ctx ends.
func (s *Service) Stop(ctx context.Context) { s.followUps.stop(ctx) }

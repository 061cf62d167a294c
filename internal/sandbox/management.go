package sandbox

import (
	"context"
	"errors"
	"log/slog"

	"github.com/cluster-api-lathe/lathe/controller"
	"github.com/cluster-api-lathe/lathe/deploy"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// startManagement makes the control plane a management cluster too, and every workload cluster's API server.
func (s *Sandbox) startManagement(ctx context.Context, options Options) (err error) {
	if !options.Kubernetes {
		return nil
	}
	plane := s.KubeVirt.ControlPlane
	if s.Management, err = capi.Start(ctx, plane, capi.Core, capi.Bootstrap, capi.ControlPlane); err != nil {
		return err
	}
	s.undo = append(s.undo, s.Management.Close)
	s.background(func(ctx context.Context) { s.guests.Run(ctx, s.Management.Client) })
	if err := s.Management.RunStandIn(plane.Kubeconfig); err != nil {
		return err
	}
	if !options.WithoutLathe {
		if err := s.Management.RunHelm(s.Management.Client); err != nil {
			return err
		}
	}
	// It finds only the kinds that exist when it starts, until its next look half a minute later.
	if err := plane.CollectGarbage(s.Kubeconfig); err != nil {
		options.Logger.Warn("only what VMs own is garbage-collected", "error", err)
	}
	return nil
}

// background runs work until Stop.
func (s *Sandbox) background(work func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	s.undo = append(s.undo, func() {
		stop()
		<-done
	})
}

func (s *Sandbox) startController(ctx context.Context, options Options) error {
	if !options.Kubernetes || options.WithoutLathe {
		return nil
	}
	hooks, err := s.Management.InstallWebhooks(ctx, deploy.Files, "managed/webhooks.yaml", "")
	health, portErr := loopback.FreeAddress()
	if err = errors.Join(err, portErr); err != nil {
		return err
	}
	level := "warn"
	if options.Logger.Enabled(ctx, slog.LevelDebug) {
		level = "info"
	}
	starting, failed := context.WithCancel(ctx)
	defer failed()
	s.background(func(ctx context.Context) {
		defer failed()
		controller.Main(ctx, []string{
			"--kubeconfig", s.Kubeconfig, "--workers", s.Worker.Addr(), "--log-level", level,
			"--webhook-listen", hooks.Address, "--webhook-cert-dir", hooks.CertDir, "--health-listen", health,
		})
	})
	return capi.AwaitReady(starting, health)
}

package testbed

import (
	"context"
	"errors"
	"log/slog"

	authentication "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/controller"
	"github.com/cluster-api-lathe/lathe/deploy"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/forklift"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

// LegacyVM is a VM that Lathe did not make, for importing.
const LegacyVM = "legacy-app"

// startManagement makes the control plane a management cluster too.
func (s *Sandbox) startManagement(ctx context.Context, options Options) (err error) {
	if !options.Kubernetes {
		return nil
	}
	plane := s.KubeVirt.ControlPlane
	if options.Guests {
		s.Management, err = capi.StartIsolated(ctx, plane)
	} else {
		s.Management, err = capi.Start(ctx, plane, capi.Core, capi.Bootstrap, capi.ControlPlane)
	}
	if err != nil {
		return err
	}
	s.undo = append(s.undo, s.Management.Close)
	if !options.Guests {
		if err := s.startStandIns(options); err != nil {
			return err
		}
	}
	// It finds only the kinds that exist when it starts, until its next look half a minute later.
	if err := plane.CollectGarbage(s.Kubeconfig); err != nil {
		options.Logger.Warn("only what VMs own is garbage-collected", "error", err)
	}
	return nil
}

// startStandIns has the control plane serve as every workload cluster's too, with made-up Nodes, and adds what stands
// in for the Helm add-on provider and for Forklift.
func (s *Sandbox) startStandIns(options Options) (err error) {
	s.background(func(ctx context.Context) { s.nodes.Run(ctx, s.Management.Client) })
	if err := s.Management.RunStandIn(s.Management.Kubeconfig); err != nil {
		return err
	}
	if s.Forklift, err = forklift.Start(s.Management, s.KubeVirt.Client, s.VCenter); err != nil {
		return err
	}
	s.undo = append(s.undo, s.Forklift.Close)
	err = errors.Join(s.VCenter.Copy(vcenter.Template, LegacyVM, false), s.VCenter.PowerOn(LegacyVM))
	if !options.WithoutLathe {
		err = errors.Join(err, s.Management.RunHelm(s.Management.Client), s.Forklift.Install(s.Management))
	}
	return err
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
	inventory, flagErr := s.inventoryFlags(ctx)
	if err = errors.Join(err, portErr, flagErr); err != nil {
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
		controller.Main(ctx, append(inventory,
			"--kubeconfig", s.Kubeconfig, "--workers", s.Worker.Addr(), "--log-level", level,
			"--webhook-listen", hooks.Address, "--webhook-cert-dir", hooks.CertDir, "--health-listen", health,
		))
	})
	return capi.AwaitReady(starting, health)
}

// inventoryFlags lets the controller read Forklift's inventory, which takes a token and no certificate.
func (s *Sandbox) inventoryFlags(ctx context.Context) ([]string, error) {
	if s.Forklift == nil {
		return nil, nil
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "lathe-sandbox"}}
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: account.Name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: account.Namespace, Name: account.Name}},
	}
	token, admin := &authentication.TokenRequest{Spec: authentication.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * 3600))}}, s.Management.Client
	err := errors.Join(admin.Create(ctx, account), admin.Create(ctx, binding), admin.SubResource("token").Create(ctx, account, token))
	flags, writeErr := s.Forklift.Flags(s.Management.Dir, token.Status.Token)
	return append(flags, "--vddk-image", "registry.example.com/vddk"), errors.Join(err, writeErr)
}

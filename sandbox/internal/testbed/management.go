package testbed

import (
	"context"
	"log/slog"
	"time"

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

// LegacyVM names a VM on the simulated vCenter that Lathe did not make, and that can be imported.
const LegacyVM = "legacy-app"

// startManagement starts Cluster API's managers on the KubeVirt site's API server, which so becomes the management cluster.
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
	s.cleanups = append(s.cleanups, s.Management.Close)
	if !options.Guests {
		if err := s.startFakes(options); err != nil {
			return err
		}
	}
	// The garbage collector starts last, because it looks for new kinds only every 30 seconds.
	if err := plane.CollectGarbage(s.Kubeconfig); err != nil {
		options.Logger.Warn("only what VMs own is garbage-collected", "error", err)
	}
	return nil
}

// startFakes starts what replaces real guests and add-ons. The one API server also serves as every workload cluster's,
// with simulated Nodes, and simulators replace the Helm add-on provider and Forklift.
func (s *Sandbox) startFakes(options Options) (err error) {
	s.background(func(ctx context.Context) { s.nodes.Run(ctx, s.Management.Client) })
	if err := s.Management.RunStandIn(s.Management.Kubeconfig); err != nil {
		return err
	}
	s.Forklift, err = forklift.Start(s.Management, s.KubeVirt.Client, s.VCenter)
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.Forklift.Close)
	if err := s.VCenter.Copy(vcenter.Template, LegacyVM, false); err != nil {
		return err
	}
	if err := s.VCenter.PowerOn(LegacyVM); err != nil {
		return err
	}
	if options.WithoutLathe {
		return nil
	}
	if err := s.Management.RunHelm(s.Management.Client); err != nil {
		return err
	}
	return s.Forklift.Install(s.Management)
}

// background runs work in a goroutine. Stop cancels its context, and waits for it to return.
func (s *Sandbox) background(work func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	s.cleanups = append(s.cleanups, func() {
		stop()
		<-done
	})
}

func (s *Sandbox) startController(ctx context.Context, options Options) error {
	if !options.Kubernetes || options.WithoutLathe {
		return nil
	}
	hooks, err := s.Management.InstallWebhooks(ctx, deploy.Files, "managed/webhooks.yaml", "")
	if err != nil {
		return err
	}
	health, err := loopback.FreeAddress()
	if err != nil {
		return err
	}
	inventory, err := s.inventoryFlags(ctx)
	if err != nil {
		return err
	}
	level := "warn"
	if options.Logger.Enabled(ctx, slog.LevelDebug) {
		level = "info"
	}
	// If the controller exits while it starts, the wait for its readiness ends too.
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

// inventoryFlags returns the controller's flags for Forklift's inventory. The inventory needs a bearer token, and the
// sandbox's kubeconfig has only a client certificate, so this makes a ServiceAccount.
func (s *Sandbox) inventoryFlags(ctx context.Context) ([]string, error) {
	if s.Forklift == nil {
		return nil, nil
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "lathe-sandbox"}}
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: account.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: account.Namespace, Name: account.Name}},
	}
	lifetime := 30 * 24 * time.Hour
	token := &authentication.TokenRequest{Spec: authentication.TokenRequestSpec{ExpirationSeconds: new(int64(lifetime.Seconds()))}}
	admin := s.Management.Client
	if err := admin.Create(ctx, account); err != nil {
		return nil, err
	}
	if err := admin.Create(ctx, binding); err != nil {
		return nil, err
	}
	if err := admin.SubResource("token").Create(ctx, account, token); err != nil {
		return nil, err
	}
	flags, err := s.Forklift.Flags(s.Management.Dir, token.Status.Token)
	if err != nil {
		return nil, err
	}
	return append(flags, "--vddk-image", "registry.example.com/vddk"), nil
}

package testbed

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
)

// OlderTemplate is a vSphere template whose guests have the older of the guest image's two versions of Kubernetes.
const OlderTemplate = "ubuntu-2404-kube-v1.33.4"

// guestServiceRange is for the Services of the KubeVirt site. Guests could not reach the usual range, which is loopback.
const guestServiceRange = "10.200.0.0/16"

// PodNetwork is the manifest of what stands in for a CNI on real guests.
//
//go:embed manifests/pod-network.yaml
var PodNetwork []byte

// Isolate builds what real guests need, and runs this program again, with arguments, where it may start them. It returns that
// program's exit code.
func Isolate(ctx context.Context, args []string) (int, error) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return 0, errors.New("guests need Linux, and root to make namespaces and cgroups")
	}
	// The isolated program has no network, so it could fetch nothing.
	for _, target := range []string{"guest-image", "kubernetes", "cluster-api"} {
		if _, err := kube.Make(target); err != nil {
			return 0, err
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
	}
	return containers.Isolate(args)
}

// Kubectl returns the path of one that fits the guests' clusters.
func (s *Sandbox) Kubectl() string {
	return filepath.Join(s.Management.Tools, "guest/kubernetes/v1.34.3/bin/kubectl")
}

func (s *Sandbox) startGuests(_ context.Context, options Options) error {
	if !options.Guests {
		return nil
	}
	tools, err := kube.Tools()
	if err != nil {
		return err
	}
	s.Guests, err = containers.Start(containers.Options{Image: filepath.Join(tools, "guest"), Logger: options.Logger})
	if err != nil {
		return err
	}
	s.undo = append(s.undo, s.Guests.Close)
	// The guests' addresses are real, and nothing else can be reached from here.
	s.limits.CheckNetworks = []string{"0.0.0.0/0"}
	return nil
}

// guestHost returns a nil interface, not a nil pointer in one, when there are no real guests.
func (s *Sandbox) guestHost() guest.Host {
	if s.Guests == nil {
		return nil
	}
	return s.Guests
}

// prepareForGuests adds what a cluster on real guests needs.
func (s *Sandbox) prepareForGuests(ctx context.Context, options Options) error {
	if !options.Guests {
		return nil
	}
	if err := s.VCenter.AddTemplate(OlderTemplate); err != nil {
		return err
	}
	podNetwork := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "pod-network"},
		Data:       map[string]string{"pod-network.yaml": string(PodNetwork)},
	}
	if err := s.Management.Client.Create(ctx, podNetwork); err != nil {
		return err
	}
	for name, content := range map[string][]byte{"pod-network.yaml": PodNetwork, planFile: demoPlan} {
		if _, err := s.writeFile(name, content); err != nil {
			return err
		}
	}
	// The guests go first, so that they do not slow the rest down while it stops.
	s.undo = append(s.undo, s.Guests.Close)
	return nil
}

// openToHost lets the host reach an isolated sandbox's clusters. Its servers answer at the same addresses there, so that
// its files work in both places.
func (s *Sandbox) openToHost(options Options) error {
	s.background(func(ctx context.Context) { s.publishClusters(ctx, options.Logger) })
	addresses := []string{s.Worker.Addr()}
	if options.MetricsListen != "" {
		addresses = append(addresses, options.MetricsListen)
	}
	for _, server := range []string{s.Management.Config.Host, s.VCenter.URL, s.OCI.URL} {
		parsed, err := url.Parse(server)
		if err != nil {
			return err
		}
		addresses = append(addresses, parsed.Host)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.undo = append(s.undo, stop)
	for _, address := range addresses {
		if _, err := containers.Publish(ctx, address, address); err != nil {
			return fmt.Errorf("serving %s: %w", address, err)
		}
	}
	return nil
}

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

// olderTemplate is a vSphere template whose guests have the older of the guest image's two versions of Kubernetes.
const olderTemplate = "ubuntu-2404-kube-v1.33.4"

// guestServiceRange is for the Services of the KubeVirt site. Guests could not reach the usual range, which is loopback.
const guestServiceRange = "10.200.0.0/16"

// podNetworkManifest is the manifest of what stands in for a CNI on real guests.
//
//go:embed manifests/pod-network.yaml
var podNetworkManifest []byte

// Isolate builds what real guests need, and runs this program again with args, in Linux namespaces of its own in which it
// can start guests. It returns that process's exit code.
func Isolate(ctx context.Context, args []string) (int, error) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return 0, errors.New("guests need Linux, and root to make namespaces and cgroups")
	}
	// These may download things, so they run first: the isolated process has no network.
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

// Kubectl returns the path of a kubectl whose version matches the guests' clusters.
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
	s.cleanups = append(s.cleanups, s.Guests.Close)
	// The SSH check may dial any address: guests have real ones, and the isolated process can reach nothing else.
	s.limits.CheckNetworks = []string{"0.0.0.0/0"}
	return nil
}

// guestHost returns s.Guests as an interface. Without real guests that is nil, and not an interface around a nil pointer.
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
	if err := s.VCenter.AddTemplate(olderTemplate); err != nil {
		return err
	}
	podNetwork := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "pod-network"},
		Data:       map[string]string{"pod-network.yaml": string(podNetworkManifest)},
	}
	if err := s.Management.Client.Create(ctx, podNetwork); err != nil {
		return err
	}
	for name, content := range map[string][]byte{"pod-network.yaml": podNetworkManifest, planFile: demoPlan} {
		if _, err := s.writeFile(name, content); err != nil {
			return err
		}
	}
	// Cleanups run in reverse, so this stops the guests first. They would otherwise slow down the rest of the shutdown.
	s.cleanups = append(s.cleanups, s.Guests.Close)
	return nil
}

// forwardPorts forwards the ports of an isolated sandbox's servers and clusters to the host. Each server has the same address
// on both sides, so the sandbox's config and kubeconfig work on both.
func (s *Sandbox) forwardPorts(options Options) error {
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
	s.cleanups = append(s.cleanups, stop)
	for _, address := range addresses {
		if _, err := containers.Publish(ctx, address, address); err != nil {
			return fmt.Errorf("serving %s: %w", address, err)
		}
	}
	return nil
}

// Package capi turns a bare API server into a management cluster, with Cluster API's real managers and Lathe's CRDs.
package capi

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/deploy"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// Part is one of Cluster API's managers.
type Part string

// The managers, by their place in Cluster API's source.
const (
	Core         Part = "core"
	Bootstrap    Part = "bootstrap/kubeadm"
	ControlPlane Part = "controlplane/kubeadm"
)

var parts = []Part{Core, Bootstrap, ControlPlane}

// Management is a management cluster. Its owner starts Lathe's controller.
type Management struct {
	*kube.ControlPlane
	// Client is an administrator's, and reads no cache.
	Client client.WithWatch
	// Dir has the administrator's kubeconfig and each manager's log. Programs is what `make cluster-api` has built.
	Dir, KubeconfigFile, Programs string

	// environment is added to each manager's.
	environment []string
	managers    []managerProcess
	// stops has what ends each running manager and stand-in.
	stops []func()
}

// managerProcess has what a manager keeps from one start to the next.
type managerProcess struct {
	part   Part
	hooks  Webhooks
	health string
}

// Start installs every CRD, and returns once the chosen managers serve their webhooks. They can reach only loopback.
func Start(ctx context.Context, plane *kube.ControlPlane, run ...Part) (*Management, error) {
	return start(ctx, plane, loopback.Fence, run)
}

// StartIsolated starts every manager in a network namespace that has no route out, where they may reach real guests.
func StartIsolated(ctx context.Context, plane *kube.ControlPlane) (*Management, error) {
	return start(ctx, plane, nil, parts)
}

func start(ctx context.Context, plane *kube.ControlPlane, environment []string, run []Part) (_ *Management, err error) {
	m := &Management{ControlPlane: plane, Programs: filepath.Join(plane.Tools, "cluster-api"), environment: environment}
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	if _, err = kube.Make("cluster-api"); err != nil {
		return nil, err
	}
	m.Dir, err = os.MkdirTemp("", "lathe-capi-")
	if err != nil {
		return nil, err
	}
	m.KubeconfigFile = filepath.Join(m.Dir, "kubeconfig")
	if err := os.WriteFile(m.KubeconfigFile, plane.Kubeconfig, 0o600); err != nil {
		return nil, err
	}
	if err := m.connect(); err != nil {
		return nil, fmt.Errorf("connecting to the management cluster: %w", err)
	}
	if err := m.installCRDs(); err != nil {
		return nil, fmt.Errorf("installing CRDs: %w", err)
	}
	for _, part := range run {
		if err := m.addManager(ctx, part); err != nil {
			return nil, fmt.Errorf("setting up %s: %w", part, err)
		}
	}
	if err := m.StartManagers(ctx); err != nil {
		return nil, err
	}
	return m, nil
}

// StartManagers returns once the managers serve their webhooks. Start calls it, so it is only for after StopManagers.
func (m *Management) StartManagers(ctx context.Context) error {
	for _, manager := range m.managers {
		if err := m.startManager(manager); err != nil {
			return fmt.Errorf("starting %s: %w", manager.part, err)
		}
	}
	for _, manager := range m.managers {
		if err := AwaitReady(ctx, manager.health); err != nil {
			return fmt.Errorf("waiting for %s: %w\n%s", manager.part, err, m.Log(manager.part))
		}
	}
	return nil
}

// StopManagers ends the managers, and the stand-ins too.
func (m *Management) StopManagers() {
	for _, stop := range slices.Backward(m.stops) {
		stop()
	}
	m.stops = nil
}

// Close stops the managers, and removes their files.
func (m *Management) Close() {
	m.StopManagers()
	_ = os.RemoveAll(m.Dir)
}

func (m *Management) connect() (err error) {
	kinds := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, apiextensions.AddToScheme, clusterv1.AddToScheme, ipamv1.AddToScheme,
		addonsv1.AddToScheme, bootstrapv1.AddToScheme, controlplanev1.AddToScheme, infrav1.AddToScheme)
	if err := builder.AddToScheme(kinds); err != nil {
		return err
	}
	m.Client, err = client.NewWithWatch(m.Config, client.Options{Scheme: kinds})
	return err
}

// installCRDs installs Lathe's and Cluster API's CRDs, with the labels that kustomize and `clusterctl init` would add.
func (m *Management) installCRDs() error {
	sources := []fs.FS{deploy.Files}
	for _, part := range parts {
		sources = append(sources, os.DirFS(filepath.Join(m.Programs, string(part))))
	}
	var crds []*apiextensions.CustomResourceDefinition
	for _, source := range sources {
		paths, _ := fs.Glob(source, "crds/*_*.yaml") // The pattern is well-formed.
		for _, path := range paths {
			crd := &apiextensions.CustomResourceDefinition{}
			text, err := fs.ReadFile(source, path)
			if err != nil {
				return err
			}
			if err := yaml.Unmarshal(text, crd); err != nil {
				return fmt.Errorf("reading %s: %w", path, err)
			}
			if crd.Labels == nil {
				crd.Labels = map[string]string{"cluster.x-k8s.io/v1beta2": "v1beta2"}
			}
			crd.Labels["clusterctl.cluster.x-k8s.io"] = ""
			// Older versions need a conversion webhook.
			crd.Spec.Versions = slices.DeleteFunc(crd.Spec.Versions, func(v apiextensions.CustomResourceDefinitionVersion) bool { return !v.Storage })
			crds = append(crds, crd)
		}
	}
	return m.Install(crds...)
}

// LogFile returns the path of a manager's log.
func (m *Management) LogFile(part Part) string {
	return filepath.Join(m.Dir, strconv.Itoa(slices.Index(parts, part))+".log")
}

// Log returns the end of a manager's log.
func (m *Management) Log(part Part) string {
	text, _ := os.ReadFile(m.LogFile(part)) // One that never ran has none.
	return string(text[max(0, len(text)-8000):])
}

func (m *Management) addManager(ctx context.Context, part Part) error {
	folder := filepath.Join(m.Programs, string(part))
	hooks, err := m.InstallWebhooks(ctx, os.DirFS(folder), "webhooks.yaml", strconv.Itoa(slices.Index(parts, part)))
	if err != nil {
		return err
	}
	health, err := loopback.FreeAddress()
	if err != nil {
		return err
	}
	m.managers = append(m.managers, managerProcess{part: part, hooks: hooks, health: health})
	return nil
}

func (m *Management) startManager(manager managerProcess) error {
	log, err := os.Create(m.LogFile(manager.part))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	command := exec.Command(filepath.Join(m.Programs, string(manager.part), "manager"), //nolint:gosec // A tool that the Makefile builds.
		"--kubeconfig", m.KubeconfigFile, "--webhook-port", manager.hooks.Port, "--webhook-cert-dir", manager.hooks.CertDir,
		"--health-addr", manager.health, "--diagnostics-address=0", "--feature-gates=ClusterTopology=true",
		"--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields")
	command.Stdout, command.Stderr, command.Env = log, log, append(os.Environ(), m.environment...)
	if err := command.Start(); err != nil {
		return err
	}
	m.stops = append(m.stops, func() {
		_ = command.Process.Kill()
		_ = command.Wait() // It reports the kill.
	})
	return nil
}

// AwaitReady returns once a manager's /readyz passes.
func AwaitReady(ctx context.Context, address string) error {
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		answer, err := http.Get("http://" + address + "/readyz")
		return err == nil && answer.Body.Close() == nil && answer.StatusCode == http.StatusOK, nil
	})
}

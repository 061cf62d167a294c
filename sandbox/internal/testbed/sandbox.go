// Package testbed starts the simulators, the worker and the controller of a sandbox, and has the commands of lathe-sandbox.
package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
	"github.com/cluster-api-lathe/lathe/internal/sim/forklift"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server"
)

const drainTime = 5 * time.Second

// Options are a sandbox's settings. Most are also flags of lathe-sandbox.
type Options struct {
	Listen, MetricsListen string
	// Dir is where the config goes. The default is a temporary directory.
	Dir      string
	BootTime time.Duration
	// Kubernetes adds a real control plane, site kubevirt on it, Cluster API and the controller.
	Kubernetes bool
	// Guests runs a real guest for each machine that is on. It needs Kubernetes, and a process that Isolate has started.
	Guests bool
	// WithoutLathe starts no worker, controller or simulated add-on, so that a test can start its own. It has no flag.
	WithoutLathe bool
	Logger       *slog.Logger
}

// Sandbox is a running worker and its simulators.
type Sandbox struct {
	Worker  *server.Server
	VCenter *vcenter.VCenter
	OCI     *oci.Cloud
	// KubeVirt, Management and Forklift are nil without Options.Kubernetes. Forklift is also nil with Options.Guests.
	KubeVirt   *kubevirt.Cluster
	Management *capi.Management
	Forklift   *forklift.Forklift
	// Guests is nil without real guests.
	Guests *containers.Host
	// Config is the worker's config file, which other workers can use too.
	Config string
	// Kubeconfig is an administrator's file for the control plane, if there is one.
	Kubeconfig string

	dir    string
	sites  map[string]site
	limits limits
	// nodes stands in for kubelets when there is Kubernetes and no real guests.
	nodes *capi.Guests
	// cleanups has the functions that Stop runs, in reverse order.
	cleanups []func()
}

// workerConfig is the content of the worker's config file.
type workerConfig struct {
	Sites       map[string]site `yaml:"sites"`
	InlineSites inlineSites     `yaml:"inlineSites"`
}

// site is a site in the worker's config.
type site struct {
	VSphere  map[string]string `yaml:"vsphere,omitempty"`
	KubeVirt map[string]string `yaml:"kubevirt,omitempty"`
	OCI      map[string]any    `yaml:"oci,omitempty"`
	Scopes   []string          `yaml:"scopes,omitempty"`
	Tenants  []string          `yaml:"tenants"`
	Limits   limits            `yaml:"limits"`
}

type limits struct {
	RequestsPerSecond int           `yaml:"requestsPerSecond"`
	SettleTime        time.Duration `yaml:"settleTime"`
	CheckNetworks     []string      `yaml:"checkNetworks"`
}

// sandboxLimits are the limits of every site. The SSH check may dial only loopback, because a simulated guest's address
// is made up and could belong to a real host.
var sandboxLimits = limits{RequestsPerSecond: 10000, SettleTime: time.Second, CheckNetworks: []string{"127.0.0.0/8", "::1/128"}}

type inlineSites struct {
	Hosts  []string `yaml:"hosts"`
	Limits limits   `yaml:"limits"`
}

// Start starts a sandbox, and returns once every site is healthy. The caller must call Stop.
func Start(ctx context.Context, options Options) (*Sandbox, error) {
	s := &Sandbox{sites: map[string]site{}, limits: sandboxLimits}
	if options.Kubernetes && !options.Guests {
		s.nodes = capi.NewGuests()
	}
	if options.Guests {
		if err := containers.Enter(); err != nil {
			return nil, err
		}
	}
	for _, step := range []func(context.Context, Options) error{
		s.makeDir, s.startGuests, s.startVSphere, s.startOCI, s.startKubeVirt, s.startManagement, s.startWorker, s.startController,
		s.prepareForGuests,
	} {
		if err := step(ctx, options); err != nil {
			s.Stop()
			return nil, err
		}
	}
	return s, nil
}

// Stop ends everything, and removes every file that the sandbox wrote.
func (s *Sandbox) Stop() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	s.cleanups = nil
}

func (s *Sandbox) makeDir(_ context.Context, options Options) error {
	dir, created, err := ensureDir(options.Dir)
	if err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	s.dir = dir
	if created {
		// Remove fails for a directory that is not empty, so a user's own files in it are kept.
		s.cleanups = append(s.cleanups, func() { _ = os.Remove(dir) })
	}
	return nil
}

// ensureDir returns a directory's absolute path, and creates it if need be. An empty path means a temporary directory.
func ensureDir(path string) (dir string, created bool, err error) {
	if path == "" {
		dir, err = os.MkdirTemp(containers.SharedDir(), "lathe-sandbox-")
		return dir, true, err
	}
	dir, err = filepath.Abs(path)
	if err != nil {
		return "", false, err
	}
	if _, err := os.Stat(dir); err == nil {
		return dir, false, nil
	}
	return dir, true, os.MkdirAll(dir, 0o700)
}

// fileHeader starts each file that the sandbox writes. It never replaces a file without this header.
const fileHeader = "# Written by lathe-sandbox, which removes it when it stops.\n"

// writeFile writes a file that Stop removes, and returns its path.
func (s *Sandbox) writeFile(name string, content []byte) (string, error) {
	path := filepath.Join(s.dir, name)
	if err := writeOwnFile(path, content); err != nil {
		return "", err
	}
	s.cleanups = append(s.cleanups, func() { _ = os.Remove(path) })
	return path, nil
}

func writeOwnFile(path string, content []byte) error {
	old, err := os.ReadFile(path)
	if err == nil && !bytes.HasPrefix(old, []byte(fileHeader)) {
		return fmt.Errorf("--dir: %s is not the sandbox's own, so it will not be replaced", path)
	}
	if err := os.WriteFile(path, append([]byte(fileHeader), content...), 0o600); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	return nil
}

func (s *Sandbox) addSite(name string, added site) {
	added.Tenants = []string{"*"}
	added.Limits = s.limits
	s.sites[name] = added
}

func (s *Sandbox) startWorker(ctx context.Context, options Options) error {
	config, err := yaml.Marshal(workerConfig{
		Sites:       s.sites,
		InlineSites: inlineSites{Hosts: []string{"127.0.0.1"}, Limits: s.limits},
	})
	if err != nil {
		return err
	}
	s.Config, err = s.writeFile("lathe.yaml", config)
	if err != nil {
		return err
	}
	if options.WithoutLathe {
		return nil
	}
	s.Worker, err = server.Start(server.Options{
		Config:        s.Config,
		Listen:        options.Listen,
		MetricsListen: options.MetricsListen,
		Logger:        options.Logger,
	})
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTime)
		defer cancel()
		s.Worker.Stop(ctx)
	})
	return s.awaitSites(ctx)
}

func (s *Sandbox) awaitSites(ctx context.Context) error {
	client, err := clients.New(s.Worker.Addr())
	if err != nil {
		return err
	}
	var errs []error
	for name := range s.sites {
		// List answers once the site's watch is working.
		if _, err := client.Machines.List(ctx, &lathev1.ListMachinesRequest{Ref: &lathev1.Selector{Site: name}}); err != nil {
			errs = append(errs, fmt.Errorf("site %s: %w", name, err))
		}
	}
	errs = append(errs, client.Close())
	return errors.Join(errs...)
}

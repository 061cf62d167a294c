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

// Options are a sandbox's settings. Each is also a flag of lathe-sandbox.
type Options struct {
	Listen, MetricsListen string
	// Dir is where the config goes. The default is a temporary directory.
	Dir      string
	BootTime time.Duration
	// Kubernetes adds a real control plane, site kubevirt on it, Cluster API and the controller.
	Kubernetes bool
	// Guests runs a real guest for each machine that is on. It needs Kubernetes, and a process that Isolate has started.
	Guests bool
	// WithoutLathe, which is no flag, leaves the worker, the controller and the add-ons' stand-ins for a test to start.
	WithoutLathe bool
	Logger       *slog.Logger
}

// Sandbox is a running worker and its simulators.
type Sandbox struct {
	Worker  *server.Server
	VCenter *vcenter.VCenter
	OCI     *oci.Cloud
	// These three are nil without Kubernetes.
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
	// undo has what Stop runs, last first.
	undo []func()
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

// A simulated guest's address is made up, so the SSH check must not dial it.
var sandboxLimits = limits{RequestsPerSecond: 10000, SettleTime: time.Second, CheckNetworks: []string{"127.0.0.0/8", "::1/128"}}

type inlineSites struct {
	Hosts  []string `yaml:"hosts"`
	Limits limits   `yaml:"limits"`
}

// Start returns once every site is healthy.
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
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
	s.undo = nil
}

func (s *Sandbox) makeDir(_ context.Context, options Options) (err error) {
	if options.Dir == "" {
		s.dir, err = os.MkdirTemp(containers.SharedDir(), "lathe-sandbox-")
	} else if s.dir, err = filepath.Abs(options.Dir); err == nil {
		if _, err := os.Stat(s.dir); err == nil {
			return nil
		}
		err = os.MkdirAll(s.dir, 0o700)
	}
	if err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	// This leaves a directory in which the user has put something meanwhile.
	s.undo = append(s.undo, func() { _ = os.Remove(s.dir) })
	return nil
}

// fileHeader starts each file that the sandbox writes, and so may replace.
const fileHeader = "# Written by lathe-sandbox, which removes it when it stops.\n"

// writeFile writes a file that Stop removes, and returns its path.
func (s *Sandbox) writeFile(name string, content []byte) (string, error) {
	path := filepath.Join(s.dir, name)
	if err := writeOwnFile(path, content); err != nil {
		return "", err
	}
	s.undo = append(s.undo, func() { _ = os.Remove(path) })
	return path, nil
}

func writeOwnFile(path string, content []byte) error {
	if old, err := os.ReadFile(path); err == nil && !bytes.HasPrefix(old, []byte(fileHeader)) {
		return fmt.Errorf("--dir: %s is not the sandbox's own, so it will not be replaced", path)
	}
	if err := os.WriteFile(path, append([]byte(fileHeader), content...), 0o600); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	return nil
}

func (s *Sandbox) addSite(name string, added site) {
	added.Tenants, added.Limits = []string{"*"}, s.limits
	s.sites[name] = added
}

func (s *Sandbox) startWorker(ctx context.Context, options Options) error {
	config, err := yaml.Marshal(struct {
		Sites       map[string]site `yaml:"sites"`
		InlineSites inlineSites     `yaml:"inlineSites"`
	}{s.sites, inlineSites{Hosts: []string{"127.0.0.1"}, Limits: s.limits}})
	if err != nil {
		return err
	}
	if s.Config, err = s.writeFile("lathe.yaml", config); err != nil || options.WithoutLathe {
		return err
	}
	s.Worker, err = server.Start(server.Options{
		Config: s.Config, Listen: options.Listen, MetricsListen: options.MetricsListen, Logger: options.Logger,
	})
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func() {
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
	return errors.Join(append(errs, client.Close())...)
}

// Package rig runs Lathe's programs as processes against the simulators, over mTLS, for the benchmarks, the chaos runs
// and the upgrade test.
package rig

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// Rig has what workers and their clients share.
type Rig struct {
	testing.TB
	// Bin has the programs, and ClientTLS the files of a client that may do anything.
	Bin, ClientTLS string
	// ServerTLS has the workers' files, and CADir the CA, as `lathe certs init` leaves it.
	ServerTLS, CADir string

	config string
	sites  map[string]Site
	// rightsFlag gives a client all the rights that the workers in Bin know.
	rightsFlag string
}

// Site is a site in a worker's config.
type Site map[string]any

// PoolName is a DNS name that workers' certificates have, besides 127.0.0.1.
const PoolName = "workers.lathe.test"

// The names in the certificates of the client and the workers.
const (
	ClientName = "rig"
	ServerName = "workers"
)

// New writes the certificates and a config.
func New(t testing.TB, bin string, sites map[string]Site) *Rig {
	r := &Rig{TB: t, Bin: bin, ClientTLS: t.TempDir(), ServerTLS: t.TempDir(), CADir: t.TempDir(), sites: sites, rightsFlag: "--adopters"}
	ca, err := pki.NewCA(time.Now(), 24*time.Hour)
	require.NoError(t, err)
	for name, content := range (pki.Keyring{Signing: ca}).Files() {
		require.NoError(t, pki.WriteFile(r.CADir, name, content))
	}
	for dir, subject := range map[string]pki.Subject{r.ClientTLS: {Name: ClientName}, r.ServerTLS: {Name: ServerName, Hosts: []string{"127.0.0.1", PoolName}}} {
		pair, err := ca.Issue(subject, time.Now(), 24*time.Hour)
		require.NoError(t, err)
		require.NoError(t, errors.Join(pki.WriteFile(dir, pki.CertFile, pair.CertPEM), pki.WriteFile(dir, pki.KeyFile, pair.KeyPEM), pki.WriteFile(dir, pki.CAFile, ca.CertPEM)))
	}
	text, err := yaml.Marshal(map[string]map[string]Site{"sites": sites})
	require.NoError(t, err)
	r.config = r.Write(text)
	return r
}

// ConfigFile returns the path of the workers' config.
func (r *Rig) ConfigFile() string { return r.config }

// Write returns the path of a new file.
func (r *Rig) Write(content []byte) string {
	path := filepath.Join(r.TempDir(), "file")
	require.NoError(r, os.WriteFile(path, content, 0o600))
	return path
}

// Program is one of Lathe's, which can be started again as it was.
type Program struct {
	*process.Process
	// Address is a worker's.
	Address string

	rig           *Rig
	name, metrics string
	args          []string
}

// FreeAddress is one on loopback.
func (r *Rig) FreeAddress() string {
	address, err := loopback.FreeAddress()
	require.NoError(r, err)
	return address
}

// Worker returns once a worker listens.
func (r *Rig) Worker(address string) *Program {
	p := r.Launch("lathe-server", "--config", r.config, "--listen", address, "--tls-dir", r.ServerTLS, r.rightsFlag, ClientName)
	p.Address = address
	p.Await(`"msg":"serving"`)
	return p
}

// Controller starts one that calls the workers.
func (r *Rig) Controller(kubeconfig []byte, workers []*Program, args ...string) *Program {
	return r.Launch("lathe-controller", append(args, "--kubeconfig", r.Write(kubeconfig), "--workers", addresses(workers), "--tls-dir", r.ClientTLS)...)
}

func addresses(workers []*Program) string {
	var list []string
	for _, worker := range workers {
		list = append(list, worker.Address)
	}
	return strings.Join(list, ",")
}

// Launch starts one of the programs in Bin with the given arguments, JSON logs and metrics.
func (r *Rig) Launch(name string, args ...string) *Program {
	p := &Program{rig: r, name: name, metrics: r.FreeAddress(), args: args}
	p.Start()
	return p
}

// Start runs a program that has been stopped.
func (p *Program) Start() {
	p.Process = process.Start(p.rig.TB, loopback.Fence, filepath.Join(p.rig.Bin, p.name), append(p.args, "--log-format=json", "--metrics-listen", p.metrics)...)
}

// Metric adds up the samples whose name and labels start with a pattern.
func (p *Program) Metric(pattern string) (sum float64) {
	wait.For(p.rig, p.name+"'s metrics", func() string {
		metrics, err := process.Scrape(p.metrics)
		sum = metrics.Sum(pattern)
		return wait.Unless(err == nil, err)
	})
	return sum
}

// AwaitSites returns once a worker has read all its sites.
func (p *Program) AwaitSites() {
	wait.Within(p.rig, 10*time.Minute, "healthy sites", func() string {
		return wait.Unless(int(p.Metric("lathe_site_healthy")) == len(p.rig.sites), p.Tail(1))
	})
}

// Client calls the workers in turn, and repeats no call.
func (r *Rig) Client(workers ...*Program) *clients.Client {
	client, err := clients.New(addresses(workers), clients.WithTLSDir(r.ClientTLS), clients.WithMaxAttempts(1))
	require.NoError(r, err)
	r.Cleanup(func() { require.NoError(r, client.Close()) })
	return client
}

// Decode fills a message from YAML that the test has written.
func Decode[T proto.Message](text string, into T) T {
	if _, err := protofile.Decode("spec", []byte(text), into); err != nil {
		panic(err)
	}
	return into
}

// Data is every machine's bootstrap data.
const Data = "#cloud-config\nruncmd: [[echo, hello]]\n"

// Order asks for a running machine.
func Order(site, name, spec string) *lathev1.CreateMachineRequest {
	return &lathev1.CreateMachineRequest{
		Ref: &lathev1.Ref{Site: site, Name: name}, Spec: Decode(spec, &lathev1.MachineSpec{}),
		Bootstrap: &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Text{Text: Data}},
	}
}

// Package kube runs a real etcd and kube-apiserver on loopback.
package kube

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// ControlPlane is a running API server.
type ControlPlane struct {
	// Config and Kubeconfig are an administrator's.
	Config     *rest.Config
	Kubeconfig []byte
	// Tools is the directory that `make kubernetes` fills.
	Tools string

	environment *envtest.Environment
	collector   *exec.Cmd
}

var silence = sync.OnceFunc(func() { log.SetLogger(logr.Discard()) })

// Start returns once the API server is ready. Each of its flags is given as "name=value".
func Start(flags ...string) (*ControlPlane, error) {
	silence()
	tools, err := Make("kubernetes")
	if err != nil {
		return nil, err
	}
	etcd, err := findProgram(tools, "etcd")
	if err != nil {
		return nil, err
	}
	apiserver, err := findProgram(tools, "kube-apiserver")
	if err != nil {
		return nil, err
	}
	// With a directory that is not envtest's own, the keys outlast a restart.
	keys, err := os.MkdirTemp("", "lathe-apiserver-")
	if err != nil {
		return nil, err
	}
	environment := &envtest.Environment{
		UseExistingCluster:       new(false),
		ControlPlane:             envtest.ControlPlane{Etcd: &envtest.Etcd{Path: etcd}, APIServer: &envtest.APIServer{Path: apiserver, CertDir: keys}},
		ControlPlaneStartTimeout: 3 * time.Minute,
		// The API server itself waits up to a minute for requests that are under way.
		ControlPlaneStopTimeout: 2 * time.Minute,
	}
	// By default the API server advertises an address that is not on loopback.
	environment.ControlPlane.APIServer.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none").
		Set("shutdown-watch-termination-grace-period", "1s").
		// A Service's address is then one that a local program can listen on, and that the API server can call.
		Set("service-cluster-ip-range", fmt.Sprintf("127.%d.0.0/16", 1+rand.N(250)))
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		environment.ControlPlane.APIServer.Configure().Set(name, value)
	}
	config, err := environment.Start()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting etcd and kube-apiserver: %w", err), environment.Stop(), os.RemoveAll(keys))
	}
	config.QPS = -1
	return &ControlPlane{Config: config, Kubeconfig: environment.KubeConfig, Tools: tools, environment: environment}, nil
}

// Install returns once the CRDs are served.
func (c *ControlPlane) Install(crds ...*apiextensions.CustomResourceDefinition) error {
	_, err := envtest.InstallCRDs(c.Config, envtest.CRDInstallOptions{CRDs: crds, MaxTime: 2 * time.Minute})
	return err
}

// CollectGarbage starts Kubernetes's own garbage collector and namespace controller, if their program is there.
func (c *ControlPlane) CollectGarbage(kubeconfig string) error {
	program, err := findProgram(c.Tools, "kube-controller-manager")
	if err != nil {
		return err
	}
	collector := exec.Command(program, "--kubeconfig", kubeconfig, //nolint:gosec // A tool that the Makefile installs.
		"--controllers=garbagecollector,namespace", "--leader-elect=false", "--secure-port=0")
	if err := collector.Start(); err != nil {
		return err
	}
	c.collector = collector
	return nil
}

// Close stops the programs and removes their files.
func (c *ControlPlane) Close() error {
	if c.collector != nil {
		_ = c.collector.Process.Kill()
		_ = c.collector.Wait() // It reports the kill.
	}
	return errors.Join(c.environment.Stop(), os.RemoveAll(c.environment.ControlPlane.APIServer.CertDir))
}

// Restart stops the API server, and returns once it serves the same data at the same address again.
func (c *ControlPlane) Restart() error {
	server := c.environment.ControlPlane.APIServer
	if err := server.Stop(); err != nil {
		return err
	}
	return server.Start()
}

// User returns the kubeconfig of one more administrator, whose requests an audit log can tell apart.
func (c *ControlPlane) User(name string) ([]byte, error) {
	user, err := c.environment.AddUser(envtest.User{Name: name, Groups: []string{"system:masters"}}, nil)
	if err != nil {
		return nil, err
	}
	return user.KubeConfig()
}

// Program returns the path of one of Kubernetes's programs, such as kubectl.
func (c *ControlPlane) Program(name string) (string, error) { return findProgram(c.Tools, name) }

// OpenCRD returns a CRD that accepts any fields, for another project's kind whose real CRD is not at hand.
func OpenCRD(group, version, kind, plural string, scope apiextensions.ResourceScope) *apiextensions.CustomResourceDefinition {
	crd := &apiextensions.CustomResourceDefinition{Spec: apiextensions.CustomResourceDefinitionSpec{
		Group: group, Scope: scope, Names: apiextensions.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
		Versions: []apiextensions.CustomResourceDefinitionVersion{{
			Name: version, Served: true, Storage: true,
			Schema: &apiextensions.CustomResourceValidation{OpenAPIV3Schema: &apiextensions.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
		}},
	}}
	crd.Name = plural + "." + group
	return crd
}

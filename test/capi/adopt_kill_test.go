package capi

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"k8s.io/client-go/rest"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/clients/cli"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// adoptRun is one run of lathe adopt in this process, behind proxies that see its writes to Kubernetes and to the worker.
type adoptRun struct {
	// killAfter is asked about each write that has taken effect. If it says true, the run gets no answer to that write, and
	// nothing more of it gets through.
	killAfter func(write string) bool
	ctx       context.Context
	kill      func()

	mu     sync.Mutex
	writes []string

	output string
	code   int
	killed bool
}

func neverKill(string) bool { return false }

// runAdopt runs `lathe adopt` on the lab's cluster with an account, until it ends or is killed.
func (l *lab) runAdopt(account *rest.Config, killAfter func(write string) bool, args ...string) *adoptRun {
	r := &adoptRun{killAfter: killAfter}
	r.ctx, r.kill = context.WithCancel(l.Context())
	defer r.kill()

	kubernetes := httptest.NewServer(r.kubernetesProxy(account))
	defer kubernetes.Close()
	kubeconfig := l.write("kubeconfig", fmt.Sprintf(
		"{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: %q}}]}", kubernetes.URL))

	workers := must(clients.New(l.address, clients.WithTLSDir(l.adminDir())))
	defer func() { _ = workers.Close() }()
	server := grpc.NewServer()
	lathev1.RegisterMachineServiceServer(server, machineProxy{run: r, to: workers})
	lathev1.RegisterClusterServiceServer(server, clusterProxy{to: workers})
	lathev1.RegisterSiteServiceServer(server, siteProxy{to: workers})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	defer server.Stop()

	var output bytes.Buffer
	common := []string{"adopt", l.name, "-n", l.name, "--kubeconfig", kubeconfig, "--server", listener.Addr().String(), "--tls-dir=", "--timeout=2m"}
	r.code = cli.Run(r.ctx, append(common, args...), nil, &output, &output)
	r.output = output.String()
	r.killed = r.ctx.Err() != nil
	l.hasNoSecret("lathe adopt's messages", r.output)
	return r
}

// wrote records a write, and returns an error if the run is killed after it.
func (r *adoptRun) wrote(write string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes = append(r.writes, write)
	if r.killAfter(write) {
		r.kill()
	}
	return r.ctx.Err()
}

// varying matches what differs between two requests for the same change.
var varying = regexp.MustCompile(`"(resourceVersion|lathe.cluster.x-k8s.io/adoption-run)":"\w+"`)

func (r *adoptRun) kubernetesProxy(account *rest.Config) http.Handler {
	transport := must(rest.TransportFor(account))
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil || r.ctx.Err() != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		forward := httputil.NewSingleHostReverseProxy(must(url.Parse(account.Host)))
		forward.Transport = transport
		forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
		forward.ModifyResponse = func(answer *http.Response) error {
			onlyAsks := request.Method == http.MethodGet || request.URL.Query().Has("dryRun") || strings.HasSuffix(request.URL.Path, "accessreviews")
			if onlyAsks || answer.StatusCode >= http.StatusMultipleChoices {
				return nil
			}
			return r.wrote(fmt.Sprintf("%s %s %q", request.Method, request.URL.Path, varying.ReplaceAll(body, nil)))
		}
		forward.ServeHTTP(w, request)
	})
}

// machineProxy serves only the calls that lathe adopt may make, so that any other fails the run.
type machineProxy struct {
	lathev1.UnimplementedMachineServiceServer
	run *adoptRun
	to  *clients.Client
}

func (p machineProxy) Adopt(ctx context.Context, request *lathev1.AdoptMachineRequest) (*lathev1.AdoptMachineResponse, error) {
	response, err := p.to.Machines.Adopt(ctx, request)
	if err != nil || request.GetValidateOnly() {
		return response, err
	}
	return response, p.run.wrote("Adopt " + request.GetRef().GetName())
}

func (p machineProxy) Release(ctx context.Context, request *lathev1.ReleaseMachineRequest) (*lathev1.ReleaseMachineResponse, error) {
	response, err := p.to.Machines.Release(ctx, request)
	if err != nil {
		return nil, err
	}
	return response, p.run.wrote("Release " + request.GetRef().GetName())
}

type clusterProxy struct {
	lathev1.UnimplementedClusterServiceServer
	to *clients.Client
}

func (p clusterProxy) Get(ctx context.Context, request *lathev1.GetClusterRequest) (*lathev1.GetClusterResponse, error) {
	return p.to.Clusters.Get(ctx, request)
}

type siteProxy struct {
	lathev1.UnimplementedSiteServiceServer
	to *clients.Client
}

func (p siteProxy) Validate(ctx context.Context, request *lathev1.ValidateRequest) (*lathev1.ValidateResponse, error) {
	return p.to.Sites.Validate(ctx, request)
}

// afterWrites kills a run after its nth write.
func afterWrites(n int) func(string) bool {
	return func(string) bool {
		n--
		return n == 0
	}
}

// afterWriteOf kills a run after the first write that contains the text.
func afterWriteOf(text string) func(string) bool {
	return func(write string) bool { return strings.Contains(write, text) }
}

// afterEachNewWrite kills each of a series of runs after the first write that no earlier one has made.
func afterEachNewWrite() func(string) bool {
	seen := map[string]bool{}
	return func(write string) bool {
		isNew := !seen[write]
		seen[write] = true
		return isNew
	}
}

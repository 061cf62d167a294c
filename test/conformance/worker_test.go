package conformance

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// worker is a connection to one worker, with no retries that could hide an answer.
type worker struct {
	lathev1.MachineServiceClient
	sites    lathev1.SiteServiceClient
	clusters lathev1.ClusterServiceClient
	address  string

	// The rest is unset for a user's worker.
	metricsAddr string
	log         *process.Output
	stop        func()
}

func (e *env) dial(address string) *worker {
	conn, err := grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(e.inspectCall))
	require.NoError(e, err)
	// Not a cleanup, since cleanups that were registered earlier still make calls.
	context.AfterFunc(e.ctx, func() { _ = conn.Close() })
	return &worker{
		MachineServiceClient: lathev1.NewMachineServiceClient(conn), sites: lathev1.NewSiteServiceClient(conn),
		clusters: lathev1.NewClusterServiceClient(conn), address: address,
	}
}

// startWorker starts one more worker on the case's config. All that it logs is searched for secrets.
func (e *env) startWorker() *worker {
	log := &process.Output{}
	started, err := server.Start(server.Options{
		Config: e.configPath, Listen: "127.0.0.1:0", MetricsListen: "127.0.0.1:0",
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	require.NoError(e, err)
	w := e.dial(started.Addr())
	w.metricsAddr, w.log = started.MetricsAddr(), log
	w.stop = sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(e.ctx, e.timeout)
		defer cancel()
		started.Stop(ctx)
	})
	e.Cleanup(func() {
		w.stop()
		e.inspectText("the worker's log", log.String())
		if e.Failed() {
			e.Logf("the worker at %s logged:\n%s", started.Addr(), log.Tail(20))
		}
	})
	return w
}

// config is a worker's config file.
type config struct {
	Sites       map[string]site `json:"sites"`
	InlineSites *inlineSites    `json:"inlineSites,omitempty"`
}

type inlineSites struct {
	Hosts  []string `json:"hosts"`
	Limits limits   `json:"limits"`
}

type site struct {
	Backend *lathev1.InlineSite `json:"-"`
	Tenants []string            `json:"tenants"`
	Scopes  []string            `json:"scopes,omitempty"`
	Limits  limits              `json:"limits"`

	Isolation    string            `json:"isolation,omitempty"`
	CPUQuotas    map[string]int32  `json:"cpuQuotas,omitempty"`
	MemoryQuotas map[string]string `json:"memoryQuotas,omitempty"`
}

type limits struct {
	RequestsPerSecond int      `json:"requestsPerSecond"`
	SettleTime        string   `json:"settleTime"`
	ConcurrentCreates int      `json:"concurrentCreates,omitempty"`
	QueueLength       int      `json:"queueLength,omitempty"`
	CheckNetworks     []string `json:"checkNetworks"`
}

// MarshalJSON puts the backend's block beside the site's other keys.
func (s site) MarshalJSON() ([]byte, error) {
	type plain site
	common, err := json.Marshal(plain(s))
	if err != nil {
		return nil, err
	}
	block, err := protojson.Marshal(s.Backend)
	if err != nil {
		return nil, err
	}
	keys := map[string]json.RawMessage{}
	for _, part := range [][]byte{common, block} {
		if err := json.Unmarshal(part, &keys); err != nil {
			return nil, err
		}
	}
	return json.Marshal(keys)
}

func siteOn(p platform) site {
	fixture := p.Fixture()
	s := site{
		Backend: fixture.Site,
		Tenants: []string{"team-a", "dev-*"},
		Limits: limits{
			RequestsPerSecond: 10000, SettleTime: fmt.Sprintf("%.3fs", fixture.SettleTime.Seconds()), CheckNetworks: []string{"127.0.0.0/8"},
		},
	}
	if fixture.OtherScope != "" {
		s.Scopes = []string{fixture.OtherScope}
	}
	return s
}

func (e *env) usualConfig() config {
	return config{Sites: map[string]site{e.site: siteOn(e.platform)}}
}

func (e *env) writeConfig(c config) {
	text, err := json.Marshal(c)
	require.NoError(e, err)
	require.NoError(e, os.WriteFile(e.configPath+".new", text, 0o600))
	require.NoError(e, os.Rename(e.configPath+".new", e.configPath))
}

// restartWith replaces the case's worker with one that has another config.
func (e *env) restartWith(c config) {
	e.api.stop()
	e.writeConfig(c)
	e.api = e.startWorker()
}

// findSite returns the worker's report on a site, or nil.
func (e *env) findSite(name string) *lathev1.Site {
	e.Helper()
	answer, err := e.api.sites.List(e.ctx, &lathev1.ListSitesRequest{})
	require.NoError(e, err)
	if e.platform != nil {
		require.Empty(e, answer.GetConfigError())
	}
	for _, s := range answer.GetSites() {
		if s.GetName() == name {
			return s
		}
	}
	return nil
}

func (e *env) awaitSite(name string, state lathev1.HealthState) *lathev1.Site {
	e.Helper()
	var s *lathev1.Site
	e.until("site "+name+" to be "+state.String(), func() string {
		s = e.findSite(name)
		return wait.Unless(s.GetHealth().GetState() == state, s)
	})
	return s
}

// longestCall is a little more than a worker gives any call.
const longestCall = 130 * time.Second

// inspectCall holds every call of every case to the promises on errors, severities and secrets.
func (e *env) inspectCall(
	ctx context.Context, method string, request, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	bounded, cancel := context.WithTimeout(ctx, longestCall)
	defer cancel()
	err := invoke(bounded, method, request, reply, conn, options...)
	switch {
	case err == nil && method == lathev1.MachineService_Console_FullMethodName:
		// A guest may print its own secrets, which is why Console needs write access.
	case err == nil:
		e.inspectText("the answer of "+method, fmt.Sprint(reply))
		e.inspectSeverities("the answer of "+method, reply.(proto.Message))
	case ctx.Err() == nil && assert.NoError(e, bounded.Err(), "%s never answered", method):
		e.inspectError(method, err)
	}
	return err
}

package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const rights = `    tenants: ["*"]
clients:
  - {name: writer, access: Write, sites: [lab], tenants: [a]}
  - {name: reader, access: Read, sites: [lab], tenants: [a]}
  - {name: adopter, access: Adopt, sites: [lab], tenants: [a]}
  - {name: "else*", access: Write, sites: [other], tenants: [a]}
  # Two entries do not add up to one.
  - {name: writer, access: Read, sites: [other], tenants: [b]}
`

// secured is a worker with TLS, beside the plain one on the same config.
type secured struct {
	*worker
	server *Server
	ca     *pki.Pair
	tlsDir string
	log    string
}

func newSecured(t *testing.T) *secured {
	s := &secured{worker: newWorker(t, rights), tlsDir: t.TempDir(), log: t.TempDir() + "/log"}
	var err error
	s.ca, err = pki.NewCA(time.Now().Add(-time.Hour), 2*time.Hour)
	require.NoError(t, err)
	s.issue(s.tlsDir, s.ca, pki.Subject{Name: "worker", Hosts: []string{"127.0.0.1"}}, time.Now())
	log, err := os.Create(s.log)
	require.NoError(t, err)
	s.server, err = Start(Options{
		Config: filepath.Join(s.dir, "lathe.yaml"), Listen: "127.0.0.1:0", TLSDir: s.tlsDir,
		Adopters: []string{"admin:*"}, Writers: []string{"controller"},
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelError})),
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		s.server.Stop(context.Background())
		_ = log.Close()
	})
	return s
}

func (s *secured) issue(dir string, ca *pki.Pair, subject pki.Subject, when time.Time) string {
	leaf, err := ca.Issue(subject, when, 30*time.Minute)
	require.NoError(s.t, err)
	require.NoError(s.t, errors.Join(pki.WriteFile(dir, pki.CAFile, s.ca.CertPEM), pki.WriteFile(dir, pki.CertFile, leaf.CertPEM), pki.WriteFile(dir, pki.KeyFile, leaf.KeyPEM)))
	return dir
}

func (s *secured) config(ca *pki.Pair, subject pki.Subject, when time.Time) *tls.Config {
	files, err := pki.Open(s.issue(s.t.TempDir(), ca, subject, when), slog.Default())
	require.NoError(s.t, err)
	return files.Config()
}

func (s *secured) dial(with credentials.TransportCredentials) *grpc.ClientConn {
	conn, err := grpc.NewClient(s.server.Addr(), grpc.WithTransportCredentials(with))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s *secured) as(name string) *grpc.ClientConn {
	return s.dial(credentials.NewTLS(s.config(s.ca, pki.Subject{Name: name}, time.Now())))
}

func everyRPC() (methods []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("lathe.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			for j := range file.Services().Get(i).Methods().Len() {
				methods = append(methods, file.Services().Get(i).Methods().Get(j))
			}
		}
		return true
	})
	return methods
}

// try sends what the RPC knows of a request, and returns the first answer's error.
func try(t *testing.T, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, request string) error {
	message := dynamicpb.NewMessage(method.Input())
	require.NoError(t, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(request), message))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+string(method.Parent().FullName())+"/"+string(method.Name()))
	if err != nil {
		return err
	}
	_, _ = stream.SendMsg(message), stream.CloseSend() // The answer has any error.
	return stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
}

func TestEveryRPCRefusesWhoeverLacksTheRight(t *testing.T) {
	s := newSecured(t)
	foreign, err := pki.NewCA(time.Now(), time.Hour)
	require.NoError(t, err)
	admin := pki.Subject{Name: "admin:x"}
	none := s.config(s.ca, admin, time.Now())
	none.Certificates, none.GetClientCertificate = nil, nil
	strangers := map[string]*grpc.ClientConn{
		"plaintext":              s.dial(insecure.NewCredentials()),
		"no certificate":         s.dial(credentials.NewTLS(none)),
		"a foreign CA":           s.dial(credentials.NewTLS(s.config(foreign, admin, time.Now()))),
		"an expired certificate": s.dial(credentials.NewTLS(s.config(s.ca, admin, time.Now().Add(-time.Hour)))),
		"a worker's certificate": s.dial(credentials.NewTLS(s.config(s.ca, pki.Subject{Name: "admin:x", Hosts: []string{"a"}}, time.Now()))),
	}
	const own = `{"ref": {"site": "lab", "name": "m", "tenant": "a"}, "action": "POWER_ACTION_REBOOT", "requestId": "r1", "providerId": "p"}`
	nobody, reader, writer, elsewhere := s.as("nobody"), s.as("reader"), s.as("writer"), s.as("elsewhere")
	adopter, controller, administrator := s.as("adopter"), s.as("controller"), s.as("admin:x")
	adoptions := []protoreflect.Name{"Adopt", "Release"}
	changes := append([]protoreflect.Name{"Create", "Bootstrap", "Delete", "Ensure", "Power", "Console"}, adoptions...)
	require.GreaterOrEqual(t, len(everyRPC()), 16)
	for _, method := range everyRPC() {
		denied := func(conn *grpc.ClientConn, request string) bool {
			err := try(t, conn, method, request)
			require.NotEqual(t, codes.Unavailable, status.Code(err), err)
			return clients.Reason(err) == fault.AccessDenied
		}
		for who, conn := range strangers {
			assert.Equal(t, codes.Unavailable, status.Code(try(t, conn, method, own)), "%s with %s", method.FullName(), who)
		}
		assert.True(t, denied(nobody, own), method.FullName())
		assert.False(t, denied(administrator, own), method.FullName())
		assert.False(t, denied(adopter, own), method.FullName())
		assert.Equal(t, slices.Contains(adoptions, method.Name()), denied(writer, own), method.FullName())
		assert.Equal(t, slices.Contains(adoptions, method.Name()), denied(controller, own), method.FullName())
		assert.Equal(t, slices.Contains(changes, method.Name()), denied(reader, own), method.FullName())
		// The list of sites has no site or tenant to refuse, and shows only the caller's.
		if method.Input().Fields().ByName("ref") != nil {
			assert.True(t, denied(elsewhere, own), method.FullName())
			for _, request := range []string{
				`{"ref": {"site": "lab", "name": "m", "tenant": "b"}}`, `{"ref": {"site": "lab", "name": "m"}}`, `{}`,
				`{"ref": {"site": "lab", "name": "m", "tenant": "a"}, "inlineSite": {"vsphere": {}}}`,
			} {
				assert.True(t, denied(writer, request), "%s %s", method.FullName(), request)
				assert.True(t, denied(adopter, request), "%s %s", method.FullName(), request)
			}
		}
	}
	for conn, count := range map[*grpc.ClientConn]int{writer: 1, elsewhere: 0} {
		list, err := lathev1.NewSiteServiceClient(conn).List(t.Context(), &lathev1.ListSitesRequest{})
		require.NoError(t, err)
		assert.Len(t, list.GetSites(), count)
	}
	_, err = grpc_health_v1.NewHealthClient(nobody).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	assert.NoError(t, err)

	log, err := os.ReadFile(s.log)
	require.NoError(t, err)
	assert.Regexp(t, `msg=audit client=reader peer=127\S+ call=MachineService/Delete site=lab scope="" tenant=a owner="" name=m outcome=ACCESS_DENIED`, string(log))
	assert.Regexp(t, `client=writer .* call=ClusterService/Delete .* outcome=OK`, string(log))
	assert.Regexp(t, `client=reader .* call=MachineService/Console .* outcome=ACCESS_DENIED`, string(log))
	assert.Regexp(t, `client=reader .* call=MachineService/Power .* outcome=ACCESS_DENIED action=REBOOT force=false request_id=r1`, string(log))
	assert.Regexp(t, `client=writer .* call=MachineService/Adopt .* outcome=ACCESS_DENIED provider_id=p validate_only=false`, string(log))
	assert.NotRegexp(t, `call=\w+/(Get|List|Watch|Validate|Inventory)`, string(log))
}

func TestAnotherTenantsMachineIsNotShownAndALostRightEndsAStream(t *testing.T) {
	s := newSecured(t)
	request := s.request("theirs")
	request.Ref.Tenant = "b"
	_, err := lathev1.NewMachineServiceClient(s.as("admin:x")).Create(t.Context(), request)
	require.NoError(t, err)
	reader := lathev1.NewMachineServiceClient(s.as("reader"))
	_, err = reader.Get(t.Context(), &lathev1.GetMachineRequest{Ref: &lathev1.Ref{Site: "lab", Name: "theirs", Tenant: "a"}})
	workertest.Refused(t, err, fault.NotOwned)
	writer := lathev1.NewMachineServiceClient(s.as("writer"))
	_, err = writer.Console(t.Context(), &lathev1.ConsoleMachineRequest{Ref: &lathev1.Ref{Site: "lab", Name: "theirs", Tenant: "a"}})
	workertest.Refused(t, err, fault.NotOwned)

	stream, err := reader.Watch(t.Context(), &lathev1.WatchMachinesRequest{Ref: &lathev1.Selector{Site: "lab", Tenant: "a"}})
	require.NoError(t, err)
	for event := (&lathev1.WatchMachinesResponse{}); err == nil; event, err = stream.Recv() {
		assert.Nil(t, event.GetMachine())
		if event.GetSynced() != nil {
			s.write("lathe.yaml", s.worker.config(strings.Replace(rights, "name: reader", "name: former", 1)))
		}
	}
	workertest.Refused(t, err, fault.AccessDenied)
}

func TestDamagedFilesKeepTheLastGoodOnes(t *testing.T) {
	s := newSecured(t)
	clientDir := s.issue(t.TempDir(), s.ca, pki.Subject{Name: "reader"}, time.Now())
	files, err := pki.Open(clientDir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	call := func() error {
		_, err := lathev1.NewSiteServiceClient(s.dial(files.Credentials())).List(t.Context(), &lathev1.ListSitesRequest{})
		return err
	}
	for _, name := range []string{pki.CAFile, pki.KeyFile, pki.CertFile} {
		for _, dir := range []string{s.tlsDir, clientDir} {
			text, err := pki.ReadFile(dir, name)
			require.NoError(t, errors.Join(err, pki.WriteFile(dir, name, text[:len(text)/2])))
			assert.NoError(t, call(), name)
		}
	}
	s.ca, err = pki.NewCA(time.Now(), time.Hour)
	require.NoError(t, err)
	s.issue(s.tlsDir, s.ca, pki.Subject{Name: "worker", Hosts: []string{"127.0.0.1"}}, time.Now())
	assert.ErrorContains(t, call(), "unknown authority")
	s.issue(clientDir, s.ca, pki.Subject{Name: "reader"}, time.Now())
	assert.NoError(t, call())
}

func TestATenantNamesOnlyWhatIsAllowed(t *testing.T) {
	w := newWorker(t, "    tenants: [a]\n    allow: {templates: ['ubuntu-*'], folders: ['/DC0/vm/{tenant}']}\n")
	w.sim.AddFolder("a")
	request := w.request("m")
	request.Ref.Tenant = "a"
	request.Spec = workertest.Spec(t, "vsphere: {template: secret, folder: /DC0/vm/b, interfaces: [{network: VM Network}]}")
	request.Cluster = &lathev1.ClusterInfo{Name: "c", Spec: &lathev1.ClusterSpec{Backend: &lathev1.ClusterSpec_Vsphere{Vsphere: &lathev1.VSphereCluster{
		FailureDomains: []*lathev1.VSphereFailureDomain{{Name: "d", ComputeCluster: "DC0_C0"}},
	}}}}
	_, err := w.Machines.Create(t.Context(), request)
	assert.Regexp(t, `^\[\{spec.vsphere.folder .*allow.folders\} \{spec.vsphere.interfaces\[0\].network .*\} \{spec.vsphere.template .*\} `+
		`\{cluster.spec.vsphere.failure_domains\[0\].compute_cluster .*allow.pools\}\]$`, fmt.Sprint(clients.BadFields(err)))
	_, err = w.Clusters.Ensure(t.Context(), &lathev1.EnsureClusterRequest{Ref: request.GetRef(), Spec: request.GetCluster().GetSpec()})
	assert.ErrorContains(t, err, "allow.pools")
	validation, err := w.Sites.Validate(t.Context(), &lathev1.ValidateRequest{
		Ref: &lathev1.Selector{Site: "lab", Tenant: "a"}, Cluster: request.GetCluster().GetSpec(), Machines: []*lathev1.MachineGroup{{Spec: request.GetSpec()}},
	})
	require.NoError(t, err)
	assert.Len(t, validation.GetFindings(), 4)

	request.Spec, request.Cluster = workertest.Spec(t, "vsphere: {template: ubuntu-2404, folder: /DC0/vm/a}"), nil
	_, err = w.Machines.Create(t.Context(), request)
	assert.NoError(t, err)
}

func TestEveryAllowListCoversRealFields(t *testing.T) {
	drivers, err := selectDrivers(nil)
	require.NoError(t, err)
	for _, driver := range drivers {
		for list, fields := range driver.Named {
			_, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("configpb.Allow." + list))
			assert.NoError(t, err, list)
			for _, field := range fields {
				_, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("lathe.v1." + field))
				assert.NoError(t, err, field)
			}
		}
	}
}

func TestAQuotaHoldsAgainstCreatesAtOnce(t *testing.T) {
	w := newWorker(t, "    tenants: ['*']\n    quotas: {'*': 1, 'a*': 3}\n")
	create := func(tenant, name string) error {
		request := w.request(name)
		request.Ref.Tenant = tenant
		_, err := w.Machines.Create(t.Context(), request)
		return err
	}
	var creating sync.WaitGroup
	errs := make([]error, 12)
	for i := range errs {
		creating.Go(func() { errs[i] = create("ab", fmt.Sprint("m", i)) })
	}
	creating.Wait()
	made := slices.Index(errs, nil)
	refused := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil })
	require.Len(t, refused, 9)
	workertest.Refused(t, refused[0], fault.QuotaExceeded)
	assert.NoError(t, create("ab", fmt.Sprint("m", made)), "a repeat is no new machine")
	assert.NoError(t, errors.Join(create("b", "b1"), create("", "admin1"), create("", "admin2")))
	assert.Error(t, create("b", "b2"))

	wait.For(t, "the machine to go", func() string {
		answer, err := w.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: &lathev1.Ref{Site: "lab", Name: "b1", Tenant: "b"}})
		return wait.Unless(answer.GetGone(), err)
	})
	assert.NoError(t, create("b", "b2"))
}

func TestACallerSeesOnlyTheQuotasOfItsTenants(t *testing.T) {
	s := newSecured(t)
	const quotas = "    quotas: {'*': 1, b: 2}\n    cpuQuotas: {a: 8, 'b*': 4}\n    memoryQuotas: {'*': 2Gi}\n"
	s.write("lathe.yaml", s.worker.config(quotas+rights))
	seenBy := func(client string) (seen []string) {
		list, err := lathev1.NewSiteServiceClient(s.as(client)).List(t.Context(), &lathev1.ListSitesRequest{})
		require.NoError(t, err)
		for _, quota := range list.GetSites()[0].GetQuotas() {
			seen = append(seen, fmt.Sprint(quota.GetTenant(), " ", quota.GetMachines(), quota.GetCpus(), quota.GetMemoryMib()))
		}
		return seen
	}
	wait.For(t, "the new config", func() string { return wait.Unless(len(seenBy("admin:x")) > 0, "no quotas") })
	assert.Equal(t, []string{"a 0 8 0", "b 2 0 0", "b* 0 4 0", "* 1 0 2048"}, seenBy("admin:x"))
	assert.Equal(t, []string{"a 0 8 0", "* 1 0 2048"}, seenBy("reader"))
}

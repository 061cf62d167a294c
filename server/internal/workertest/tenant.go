package workertest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Tenant makes a worker's calls for one tenant. Specs are in YAML.
type Tenant struct {
	worker *Worker
	t      testing.TB
	name   string
}

// As returns a client for a tenant, or for an administrator if the name is empty.
func (w *Worker) As(tenant string) Tenant { return Tenant{worker: w, t: w.t, name: tenant} }

// Ref names one of the tenant's machines or clusters.
func (c Tenant) Ref(name string) *lathev1.Ref {
	return &lathev1.Ref{Site: SiteName, Name: name, Tenant: c.name}
}

// Request returns a request for a machine with bootstrap data.
func (c Tenant) Request(name, spec string) *lathev1.CreateMachineRequest {
	return &lathev1.CreateMachineRequest{Ref: c.Ref(name), Spec: Spec(c.t, spec), Bootstrap: Text("#cloud-config\n")}
}

// Create makes one call.
func (c Tenant) Create(name, spec string) error {
	_, err := c.worker.Machines.Create(c.t.Context(), c.Request(name, spec))
	return err
}

// Run repeats a Create until the machine runs and has no step left, and returns its handle.
func (c Tenant) Run(request *lathev1.CreateMachineRequest) (handle string) {
	c.t.Helper()
	wait.For(c.t, "the machine to run", func() string {
		answer, err := c.worker.Machines.Create(c.t.Context(), request)
		require.NoError(c.t, err)
		handle = answer.GetHandle()
		m := answer.GetMachine()
		return wait.Unless(m.GetState() == lathev1.MachineState_MACHINE_STATE_RUNNING && m.GetNext() == nil, m)
	})
	return handle
}

// DeleteUntilGone repeats Delete. The handle may be empty.
func (c Tenant) DeleteUntilGone(name, handle string) {
	c.t.Helper()
	wait.For(c.t, name+" to be gone", func() string {
		answer, err := c.worker.Machines.Delete(c.t.Context(), &lathev1.DeleteMachineRequest{Ref: c.Ref(name), Handle: handle})
		require.NoError(c.t, err)
		return wait.Unless(answer.GetGone(), answer)
	})
}

// EnsureUntilReady repeats Ensure, and returns the cluster as a machine's request has it.
func (c Tenant) EnsureUntilReady(name, spec string) *lathev1.ClusterInfo {
	c.t.Helper()
	cluster := &lathev1.ClusterInfo{Name: name, Spec: Read(c.t, spec, &lathev1.ClusterSpec{})}
	wait.For(c.t, name+" to be ready", func() string {
		answer, err := c.worker.Clusters.Ensure(c.t.Context(), &lathev1.EnsureClusterRequest{Ref: c.Ref(name), Spec: cluster.GetSpec()})
		require.NoError(c.t, err)
		return wait.Unless(answer.GetCluster().GetState() == lathev1.ClusterState_CLUSTER_STATE_READY, answer)
	})
	return cluster
}

// RefusedMachine requires that Create refuses a spec, and that Validate says the same of each field. It returns the
// problems by their paths in Create's request.
func (c Tenant) RefusedMachine(spec string) map[string]string {
	c.t.Helper()
	problems := Refused(c.t, c.Create("refused", spec), fault.InvalidSpec)
	request := Read(c.t, "machines: [{spec: {"+spec+"}}]", &lathev1.ValidateRequest{})
	found := c.validate(request)
	for path, problem := range problems {
		assert.Contains(c.t, found["machines[0]."+path], problem, "Validate's findings on %s", path)
	}
	return problems
}

// RefusedCluster is RefusedMachine for Ensure.
func (c Tenant) RefusedCluster(spec string) map[string]string {
	c.t.Helper()
	cluster := Read(c.t, spec, &lathev1.ClusterSpec{})
	_, err := c.worker.Clusters.Ensure(c.t.Context(), &lathev1.EnsureClusterRequest{Ref: c.Ref("refused"), Spec: cluster})
	problems := Refused(c.t, err, fault.InvalidSpec)
	found := c.validate(&lathev1.ValidateRequest{Cluster: cluster, ExistingCluster: true})
	for path, problem := range problems {
		assert.Contains(c.t, found["cluster"+path[len("spec"):]], problem, "Validate's findings on %s", path)
	}
	return problems
}

// validate returns the messages of Validate's errors, by field.
func (c Tenant) validate(request *lathev1.ValidateRequest) map[string][]string {
	c.t.Helper()
	proto.Merge(request, Read(c.t, `ref: {site: `+SiteName+`, tenant: "`+c.name+`"}`, &lathev1.ValidateRequest{}))
	answer, err := c.worker.Sites.Validate(c.t.Context(), request)
	require.NoError(c.t, err)
	found := map[string][]string{}
	for _, finding := range answer.GetFindings() {
		if finding.GetSeverity() == lathev1.Severity_SEVERITY_ERROR {
			found[finding.GetField()] = append(found[finding.GetField()], finding.GetMessage())
		}
	}
	return found
}

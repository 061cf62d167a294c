package conformance

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var clusterCases = []testCase{
	{"cluster/life", simulator, clusterLife},
	{"cluster/worker_killed_after_each_step", simulator, clusterWithDyingWorkers},
	{"cluster/own_endpoint", simulator, ownEndpoint},
	{"cluster/no_false_absence", simulator, clusterAbsence},
	{"cluster/not_after", simulator, clusterNotAfter},
	{"validate/findings_and_no_change", simulator, validation},
}

const ready = lathev1.ClusterState_CLUSTER_STATE_READY

func (e *env) clusterRef() *lathev1.Ref {
	return &lathev1.Ref{Site: e.site, Name: e.owner, Owner: e.owner}
}

// ensure repeats Ensure until the cluster is ready, and calls after between any two calls.
func (e *env) ensure(spec *lathev1.ClusterSpec, after func()) (answer *lathev1.EnsureClusterResponse) {
	e.Helper()
	e.until("the cluster to be ready", func() string {
		defer after()
		var err error
		if answer, err = e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: e.clusterRef(), Spec: spec}); err != nil {
			return e.waitable(err)
		}
		require.NotEmpty(e, answer.GetCluster().GetMessage())
		require.Equal(e, answer.GetCluster().GetState() == ready, answer.GetRetryAfter() == nil)
		return wait.Unless(answer.GetCluster().GetState() == ready, answer)
	})
	return answer
}

func (e *env) deleteCluster(after func()) {
	e.Helper()
	e.until("the cluster to be gone", func() string {
		defer after()
		answer, err := e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: e.clusterRef()})
		if err != nil {
			return e.waitable(err)
		}
		require.Equal(e, answer.GetGone(), answer.GetCluster().GetMessage() == "", "Delete must say what it waits for")
		return wait.Unless(answer.GetGone(), answer)
	})
}

// runControlPlane runs two machines, which is what it takes for a platform to keep them apart.
func (e *env) runControlPlane() []*lathev1.Ref {
	refs := []*lathev1.Ref{e.ref("a"), e.ref("b")}
	for _, ref := range refs {
		request := e.request(ref)
		request.Spec, request.Cluster = changed(e.fixture.ClusterMachine, func(s *lathev1.MachineSpec) { s.Role = "ControlPlane" }),
			&lathev1.ClusterInfo{Name: e.owner, Spec: e.fixture.Cluster}
		e.create(request)
		e.finish(&lathev1.BootstrapMachineRequest{Ref: ref})
	}
	return refs
}

func clusterLife(e *env) {
	get := &lathev1.GetClusterRequest{Ref: e.clusterRef()}
	_, err := e.api.clusters.Get(e.ctx, get)
	e.refused(err, "CLUSTER_NOT_FOUND")
	made := e.ensure(e.fixture.Cluster, func() {})
	assert.NotEmpty(e, made.GetCluster().GetEndpoint().GetHost())
	assert.EqualValues(e, 6443, made.GetCluster().GetEndpoint().GetPort())
	got, err := e.api.clusters.Get(e.ctx, &lathev1.GetClusterRequest{Ref: e.clusterRef(), Handle: made.GetHandle(), Spec: e.fixture.Cluster})
	require.NoError(e, err)
	assert.Equal(e, made.GetCluster().String(), got.GetCluster().String())

	stranger, holdsAny := changed(e.clusterRef(), func(ref *lathev1.Ref) { ref.Owner = "stranger" }), len(e.platform.Leftovers()) > 0
	refs := e.runControlPlane()
	_, err = e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: e.clusterRef()})
	e.refused(err, "CLUSTER_IN_USE")
	assert.ErrorContains(e, err, refs[1].GetName())
	e.deleteAll()

	before := e.platform.Leftovers()
	require.NotEmpty(e, before)
	_, ensureErr := e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: stranger, Spec: e.fixture.Cluster})
	_, deleteErr := e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: stranger})
	if holdsAny {
		e.allRefused(map[string]error{"Ensure": ensureErr, "Delete": deleteErr}, "NOT_OWNED")
	}
	assert.Equal(e, before, e.platform.Leftovers())

	e.deleteCluster(func() {})
	assert.Empty(e, e.platform.Leftovers())
	_, err = e.api.clusters.Get(e.ctx, get)
	e.refused(err, "CLUSTER_NOT_FOUND")
}

// Each change takes effect, its answer is lost, and its worker is never heard of again.
func clusterWithDyingWorkers(e *env) {
	e.ensure(e.fixture.Cluster, func() {})
	undisturbed := e.platform.Leftovers()
	e.deleteCluster(func() {})

	lost, deaths := e.platform.LoseChangeAnswer(), 0
	replaceWorker := func() {
		if lost() {
			e.api.stop()
			e.api, lost, deaths = e.startWorker(), e.platform.LoseChangeAnswer(), deaths+1
		}
	}
	e.ensure(e.fixture.Cluster, replaceWorker)
	assert.Equal(e, undisturbed, e.platform.Leftovers())
	assert.GreaterOrEqual(e, deaths, len(undisturbed))

	e.platform.KeepAnswers()
	e.runControlPlane()
	e.deleteAll()
	lost, deaths = e.platform.LoseChangeAnswer(), 0
	e.deleteCluster(replaceWorker)
	e.platform.KeepAnswers()
	assert.Empty(e, e.platform.Leftovers())
	assert.GreaterOrEqual(e, deaths, max(len(undisturbed), 1))
}

func ownEndpoint(e *env) {
	spec := changed(e.fixture.OwnNetwork, func(s *lathev1.ClusterSpec) { s.Endpoint = &lathev1.Endpoint{Host: "api.example.com", Port: 443} })
	assert.Equal(e, spec.GetEndpoint().String(), e.ensure(spec, func() {}).GetCluster().GetEndpoint().String())
	assert.Empty(e, e.platform.Leftovers())
	e.deleteCluster(func() {})
}

func clusterAbsence(e *env) {
	handle := e.ensure(e.fixture.Cluster, func() {}).GetHandle()
	request := &lathev1.DeleteClusterRequest{Ref: e.clusterRef(), Handle: handle}
	for _, fail := range []func() func(){e.platform.Outage, e.platform.Forbid} {
		restore := e.undo(fail())
		_, err := e.api.clusters.Delete(e.ctx, request)
		require.Error(e, err)
		restore()
	}
	if e.fixture.OtherScope != "" {
		_, err := e.api.clusters.Delete(e.ctx, changed(request, func(r *lathev1.DeleteClusterRequest) { r.Ref.Scope = e.fixture.OtherScope }))
		e.refused(err, "INVALID_HANDLE", "handle")
	}
	e.restartWith(config{Sites: map[string]site{e.site: siteOn(e.platform.Elsewhere())}})
	_, err := e.api.clusters.Delete(e.ctx, request)
	e.refused(err, "SITE_CHANGED")
	e.restartWith(e.usualConfig())
	e.deleteCluster(func() {})
}

func clusterNotAfter(e *env) {
	_, err := e.api.clusters.Ensure(e.ctx,
		&lathev1.EnsureClusterRequest{Ref: e.clusterRef(), Spec: e.fixture.Cluster, NotAfter: timestamppb.New(time.Now().Add(-time.Second))})
	e.refused(err, "CREATE_EXPIRED")
	assert.Empty(e, e.platform.Leftovers())
	answer, err := e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: e.clusterRef(), NotAfter: timestamppb.New(time.Now().Add(time.Hour))})
	require.NoError(e, err)
	assert.Equal(e, "WAITING_FOR_CREATE", answer.GetCluster().GetReason())
}

func validation(e *env) {
	request := &lathev1.ValidateRequest{
		Ref: &lathev1.Selector{Site: e.site}, Cluster: e.fixture.Cluster, ExistingCluster: true,
		Machines: []*lathev1.MachineGroup{{Spec: e.fixture.ClusterMachine}, {Spec: e.fixture.BadSpec}},
	}
	answer, err := e.api.sites.Validate(e.ctx, request)
	require.NoError(e, err)
	require.Len(e, answer.GetFindings(), 1)
	assert.Equal(e, "machines[1]."+e.fixture.BadField, answer.GetFindings()[0].GetField())
	assert.False(e, answer.GetValid())
	assert.Positive(e, answer.GetCapacities()[0].GetCpus())
	assert.Empty(e, e.platform.Leftovers())

	e.undo(e.platform.Outage())
	_, err = e.api.sites.Validate(e.ctx, request)
	e.refused(err, "SITE_UNREACHABLE")
}

package conformance

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var tenantCases = []testCase{
	{"9_isolation/a_tenant_cannot_reach_what_lathe_made_for_another", simulator, anotherTenantsThings},
}

// sharedPlatform is the part of a platform that knows how a spec can name what Lathe made. Every platform has it.
type sharedPlatform interface {
	// References returns one reference for each way in which a spec can name a part of a running machine or of its
	// cluster, which were made from the fixture's ClusterMachine and Cluster.
	References(machine, cluster string) []reference
}

// reference is a spec that is valid except that Field names something that Lathe made. It has either Machine or
// Cluster.
type reference struct {
	Machine *lathev1.MachineSpec
	Cluster *lathev1.ClusterSpec
	// Field is the path in a Create or Ensure request, and so starts with "spec.".
	Field string
}

// anotherTenantsThings runs on a site without `allow` or `isolation`, which is the most that a config can permit.
func anotherTenantsThings(e *env) {
	platform, ok := e.platform.(sharedPlatform)
	require.True(e, ok, "%T lacks the method References", e.platform)

	cluster := &lathev1.Ref{Site: e.site, Name: e.owner + "-cluster", Owner: "the-first-owner", Tenant: "team-a"}
	machine := e.ref("theirs")
	machine.Owner, machine.Tenant = cluster.GetOwner(), cluster.GetTenant()
	e.Cleanup(func() {
		e.deleteAll()
		e.removeTenantCluster(cluster)
	})
	e.until("the cluster to be ready", func() string {
		answer, err := e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: cluster, Spec: e.fixture.Cluster})
		if err != nil {
			return e.waitable(err)
		}
		if answer.GetRetryAfter() != nil {
			return answer.String()
		}
		return ""
	})
	request := e.request(machine)
	request.Spec = e.fixture.ClusterMachine
	request.Cluster = &lathev1.ClusterInfo{Name: cluster.GetName(), Spec: e.fixture.Cluster}
	e.create(request)
	e.await(machine, running)

	references := platform.References(machine.GetName(), cluster.GetName())
	require.NotEmpty(e, references)
	intruder := e.ref("ours")
	intruder.Tenant = "dev-b"
	for _, reference := range references {
		for _, text := range e.refusalsOf(intruder, reference) {
			assert.NotContains(e, text, machine.GetOwner())
			assert.NotContains(e, text, machine.GetTenant())
		}
	}
	assert.Empty(e, e.platform.Instances(intruder.GetName()))
}

// refusalsOf requires that a reference is refused when it is built and when it is validated, and returns both answers.
func (e *env) refusalsOf(ref *lathev1.Ref, reference reference) []string {
	validate := &lathev1.ValidateRequest{Ref: &lathev1.Selector{Site: ref.GetSite(), Tenant: ref.GetTenant()}, Cluster: reference.Cluster}
	var err error
	var finding string
	if reference.Machine != nil {
		request := e.request(ref)
		request.Spec = reference.Machine
		_, err = e.api.Create(e.ctx, request)
		validate.Machines = []*lathev1.MachineGroup{{Spec: reference.Machine}}
		finding = "machines[0]." + reference.Field
	} else {
		_, err = e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: ref, Spec: reference.Cluster})
		finding = "cluster" + reference.Field[len("spec"):]
	}
	require.Error(e, err, "%s reached what another tenant has", reference.Field)
	e.refused(err, "INVALID_SPEC", reference.Field)

	validation, validateErr := e.api.sites.Validate(e.ctx, validate)
	require.NoError(e, validateErr)
	var failed []string
	for _, found := range validation.GetFindings() {
		if found.GetSeverity() == lathev1.Severity_SEVERITY_ERROR {
			failed = append(failed, found.GetField())
		}
	}
	assert.Contains(e, failed, finding)
	return []string{err.Error(), validation.String()}
}

func (e *env) removeTenantCluster(ref *lathev1.Ref) {
	e.until("the cluster to be gone", func() string {
		answer, err := e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: ref})
		if err != nil {
			return e.waitable(err)
		}
		if !answer.GetGone() {
			return answer.String()
		}
		return ""
	})
}

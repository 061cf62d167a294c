package template

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func answered(ago time.Duration, findings ...*lathev1.Finding) backoff.Attempt[answer] {
	ended := now.Add(-ago)
	return backoff.Attempt[answer]{Answer: answer{response: &lathev1.ValidateResponse{Findings: findings}}, Since: ended, Ended: ended}
}

func TestDecide(t *testing.T) {
	site := sites.Snapshot{Client: &clients.Client{}}
	outage := condition.WorkerUnreachable.Trouble("no route").AsUnknown()
	broken := errors.New("the cache is broken")
	failed := backoff.Attempt[answer]{Err: grpcstatus.Error(codes.Unavailable, "no route"), Since: now, Ended: now}

	mistake := &lathev1.Finding{Severity: lathev1.Severity_SEVERITY_ERROR, Field: "machines[0].spec.vsphere.disk_gib", Message: "use clone_mode Full"}
	warning := &lathev1.Finding{Severity: lathev1.Severity_SEVERITY_WARNING, Field: "machines[0].spec.vsphere.cpus", Message: "many"}
	ofCluster := &lathev1.Finding{Severity: lathev1.Severity_SEVERITY_ERROR, Field: "cluster.endpoint", Message: "missing"}
	valid := condition.Valid.Good("the site found no mistake")
	invalid := condition.InvalidSpec.Trouble("spec.template.spec.vsphere.diskGiB: use cloneMode Full")

	invalidForLong := answered(0, mistake)
	invalidForLong.Since = now.Add(-time.Hour)
	invalidThenFailed := failed
	invalidThenFailed.Answer.response = invalidForLong.Answer.response
	noSite := condition.NoSite.Waiting("none")

	for name, test := range map[string]struct {
		observed    observed
		want        decision
		needsAnswer bool
	}{
		"paused": {observed: observed{paused: true, site: site}, needsAnswer: true},
		"no site": {
			observed: observed{blocked: condition.BlockedError{Condition: noSite}}, want: decision{valid: noSite.AsUnknown()}, needsAnswer: true,
		},
		"a failed read is retried": {
			observed: observed{blocked: broken}, want: decision{valid: condition.FromError(broken), err: broken}, needsAnswer: true,
		},
		"not asked yet":          {observed: observed{site: site}, want: decision{validate: true}, needsAnswer: true},
		"the pool is not known":  {observed: observed{}, needsAnswer: true},
		"no pool can be reached": {observed: observed{site: sites.Snapshot{Outage: outage}}, want: decision{valid: outage}, needsAnswer: true},
		"an unhealthy site is asked": {
			observed: observed{site: sites.Snapshot{Client: site.Client, Outage: outage}}, want: decision{valid: outage, validate: true}, needsAnswer: true,
		},
		"a failed call backs off": {
			observed: observed{site: site, last: failed}, want: decision{valid: outage, requeueAt: now.Add(backoff.Short.Min)}, needsAnswer: true,
		},
		"a site that has recovered is asked at once": {
			observed: observed{site: sites.Snapshot{Client: site.Client, LiveSince: now}, last: failed}, want: decision{valid: outage, validate: true}, needsAnswer: true,
		},
		"a valid template is not asked about again":  {observed: observed{last: answered(time.Hour)}, want: decision{valid: valid}},
		"warnings and the cluster's mistakes are ok": {observed: observed{last: answered(0, warning, ofCluster)}, want: decision{valid: valid}},
		"invalid": {
			observed: observed{last: answered(0, mistake)}, want: decision{valid: invalid, requeueAt: now.Add(backoff.Long.Min)},
		},
		"invalid for long": {
			observed: observed{last: invalidForLong}, want: decision{valid: invalid, requeueAt: now.Add(backoff.Long.Max)},
		},
		"invalid and due": {
			observed: observed{site: site, last: answered(backoff.Long.Min, mistake)}, want: decision{valid: invalid, validate: true}, needsAnswer: true,
		},
		"invalid through an outage": {
			observed: observed{site: site, last: invalidThenFailed}, want: decision{valid: invalid, requeueAt: now.Add(backoff.Short.Min)}, needsAnswer: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.observed.now = now
			test.observed.template = &infrav1.LatheMachineTemplate{}
			assert.Equal(t, test.want, decide(test.observed))
			assert.Equal(t, test.needsAnswer, needsAnswer(test.observed))
		})
	}
}

func TestTheCapacityLeavesOutWhatIsZero(t *testing.T) {
	last := answered(0)
	last.Answer.response.Capacities = []*lathev1.Capacity{{Cpus: 4, MemoryMib: 2048, Architecture: "arm64"}}
	d := decide(observed{now: now, template: &infrav1.LatheMachineTemplate{}, last: last})

	text, err := json.Marshal(d.capacity)
	require.NoError(t, err)
	assert.JSONEq(t, `{"cpu": "4", "memory": "2Gi"}`, string(text))
	assert.Equal(t, infrav1.NodeInfo{Architecture: "arm64", OperatingSystem: "linux"}, d.nodeInfo)
}

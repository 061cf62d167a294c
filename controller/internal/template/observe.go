package template

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// observed is everything that a decision rests on.
type observed struct {
	now      time.Time
	template *infrav1.LatheMachineTemplate
	paused   bool

	// request validates the template. If none can be made, blocked says why.
	request *lathev1.ValidateRequest
	blocked error
	// inputs identifies the request in the History, and last is the last call with it.
	inputs string
	last   backoff.Attempt[answer]
	// site is set only while an answer is needed.
	site sites.Snapshot
}

// answer is what the History keeps of a call.
type answer struct {
	// response is the site's latest, which outlasts a call that fails.
	response *lathev1.ValidateResponse
}

func (r *reconciler) observe(ctx context.Context, template *infrav1.LatheMachineTemplate) (observed, error) {
	key := client.ObjectKeyFromObject(template)
	cluster, err := objects.Find[clusterv1.Cluster](ctx, r.env.Client, template.Namespace, objects.ClusterName(template))
	if err != nil {
		return observed{}, fmt.Errorf("reading the Cluster: %w", err)
	}
	o := observed{now: r.env.Clock.Now(), template: template, paused: objects.Paused(template, cluster)}

	var where target.Target
	where, o.request, o.blocked = r.newRequest(ctx, template, cluster)
	if o.paused || o.blocked != nil {
		r.sites.Unsubscribe(key)
		return o, nil //nolint:nilerr // decide reports what blocks the call.
	}
	o.inputs = string(template.UID) + target.Fingerprint(o.request)
	o.last = r.actions.GetOrReset(key, o.inputs)[validateAction]
	if needsAnswer(o) {
		o.site = r.sites.Subscribe(key, where, "")
	} else {
		r.sites.Unsubscribe(key)
	}
	return o, nil
}

// newRequest addresses the template's own site, or else its cluster's.
func (r *reconciler) newRequest(
	ctx context.Context, template *infrav1.LatheMachineTemplate, cluster *clusterv1.Cluster,
) (target.Target, *lathev1.ValidateRequest, error) {
	latheCluster, err := r.env.LatheClusterOf(ctx, cluster)
	if err != nil {
		return target.Target{}, nil, err
	}
	spec := template.Spec.Template.Spec
	site, scope := spec.Site, spec.Scope
	if site == nil && latheCluster != nil {
		site = &latheCluster.Spec.Site
		scope = cmp.Or(scope, latheCluster.Spec.Scope)
	}
	if site == nil {
		noSite := condition.NoSite.Waiting("the template names no site, and no Cluster with a LatheCluster uses it yet")
		return target.Target{}, nil, condition.BlockedError{Condition: noSite}
	}
	where, err := r.env.Resolve(ctx, template.Namespace, *site, spec.Blocks.Backend(), scope)
	if err != nil {
		return target.Target{}, nil, err
	}

	machine, err := target.MachineSpec(spec)
	if err != nil {
		return where, nil, condition.BlockedError{Condition: condition.InvalidSpec.Trouble("%v", err)}
	}
	// A count of zero asks for no room at the site.
	group := &lathev1.MachineGroup{Spec: machine, Count: new(int32(0))}
	request := &lathev1.ValidateRequest{Ref: where.Selector(), InlineSite: where.Inline, Machines: []*lathev1.MachineGroup{group}, ExistingCluster: true}

	atClusterSite := latheCluster != nil && scope == latheCluster.Spec.Scope && equality.Semantic.DeepEqual(*site, latheCluster.Spec.Site)
	if atClusterSite {
		request.Cluster, err = target.ClusterSpec(latheCluster.Spec)
		if err != nil {
			return where, nil, condition.BlockedError{Condition: condition.InvalidSpec.Trouble("%v", err)}
		}
	}
	return where, request, nil
}

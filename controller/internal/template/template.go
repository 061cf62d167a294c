// Package template has each LatheMachineTemplate validated by its site, which also tells the machine's size.
package template

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// gpu is the resource that the cluster autoscaler counts.
	gpu = "nvidia.com/gpu"
	// What an invalid template lacks may appear at its site, unseen by any watch.
	firstRecheck, lastRecheck = 5 * time.Second, 5 * time.Minute
)

// memory has the last answer, on the request whose fingerprint is about.
type memory struct {
	answer  *lathev1.ValidateResponse
	about   string
	repeats int
	next    time.Time
}

type reconciler struct {
	env     objects.Env
	tracker *objects.Tracker[memory]
}

// Add registers the reconciler.
func Add(runner manager.Manager, env objects.Env) error {
	r, list := reconciler{env, &objects.Tracker[memory]{Hub: env.Hub}}, &infrav1.LatheMachineTemplateList{}
	return builder.ControllerManagedBy(runner).For(&infrav1.LatheMachineTemplate{}).
		Watches(&clusterv1.Cluster{}, env.InCluster(list), objects.WhenClusterChanges()).
		Watches(&infrav1.LatheCluster{}, env.InCluster(list), objects.WhenLatheClusterChanges()).
		Watches(&corev1.Secret{}, env.UsingSecret(list)).
		WatchesRawSource(r.tracker).
		Complete(r)
}

// pass is one reconcile.
type pass struct {
	*objects.Edit[*infrav1.LatheMachineTemplate]
	session *workers.Session
	memory  *memory
}

func (r reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	edit, tracked, err := objects.Begin[infrav1.LatheMachineTemplate](ctx, r.env, r.tracker, request.NamespacedName)
	if edit == nil {
		return reconcile.Result{}, err
	}
	cluster, err := objects.Find[clusterv1.Cluster](ctx, r.env.Client, edit.Object.Namespace, objects.ClusterName(edit.Object))
	if err != nil || objects.Paused(edit.Object, cluster) {
		tracked.Detach()
		return reconcile.Result{}, err
	}
	p := pass{edit, tracked.Session, &tracked.Memory}
	valid, err := p.validate(ctx, cluster)
	hindrance, err := objects.Explain(err)
	if valid = cmp.Or(hindrance.AsUnknown(), valid); hindrance.IsSet() && !hindrance.Warning && p.Settling() {
		return p.Result(nil)
	}
	turned := objects.Set(p.Object, &p.Object.Status.Conditions, infrav1.ValidCondition, valid)
	if err = errors.Join(err, p.SaveStatus(ctx)); err == nil && turned && valid.Warning {
		p.Announce(p.Object, valid)
	}
	return p.Result(err)
}

func (p pass) validate(ctx context.Context, cluster *clusterv1.Cluster) (condition.Condition, error) {
	where, request, err := p.request(ctx, cluster)
	if err != nil {
		p.session.Detach()
		return condition.Condition{}, err
	}
	m, about := p.memory, target.Fingerprint(request)
	if p.session.Track(about) {
		m.repeats = 0
	}
	var valid condition.Condition
	if m.about == about {
		if valid = p.apply(m.answer); valid.IsTrue() || p.Wait(time.Until(m.next)) {
			p.session.Detach()
			return valid, nil
		}
	}
	view := p.session.Attach(where, "")
	// A site that refuses its credentials is worth asking too: that is a finding.
	if view.Client != nil && !p.session.Busy() && !p.Wait(p.session.RetryIn()) {
		workers.Call(p.session, view.Client.Sites.Validate, request, func(answer *lathev1.ValidateResponse, err error) {
			if err == nil {
				m.answer, m.about, m.next = answer, about, time.Now().Add(workers.Backoff(firstRecheck, m.repeats, lastRecheck))
				m.repeats++
			}
		})
	}
	return cmp.Or(valid, condition.FromError(p.session.Err).AsUnknown(), view.Outage), nil
}

func (p pass) request(ctx context.Context, cluster *clusterv1.Cluster) (where target.Target, _ *lathev1.ValidateRequest, _ error) {
	own := p.Object.Spec.Template.Spec
	infra, err := p.Infrastructure(ctx, cluster)
	if err != nil {
		return where, nil, err
	}
	site, scope := own.Site, own.Scope
	if site == nil && infra != nil {
		site, scope = &infra.Spec.Site, cmp.Or(scope, infra.Spec.Scope)
	}
	if site == nil {
		return where, nil, condition.BlockedError{Condition: condition.NoSite.Waiting("the template names no site, and no Cluster with a LatheCluster uses it yet")}
	}
	if where, err = p.Resolve(ctx, p.Object.Namespace, *site, own.Blocks.Backend(), scope); err != nil {
		return where, nil, err
	}
	group := &lathev1.MachineGroup{Count: new(int32(0))}
	request := &lathev1.ValidateRequest{Ref: where.Selector(), InlineSite: where.Inline, Machines: []*lathev1.MachineGroup{group}, ExistingCluster: true}
	group.Spec, err = target.MachineSpec(own)
	if err == nil && infra != nil && scope == infra.Spec.Scope && equality.Semantic.DeepEqual(*site, infra.Spec.Site) {
		request.Cluster, err = target.ClusterSpec(infra.Spec)
	}
	if err != nil {
		err = condition.BlockedError{Condition: condition.InvalidSpec.Trouble("%v", err)}
	}
	return where, request, err
}

// apply puts the machine's size in the status, and sums up the findings. The cluster's are its own to report.
func (p pass) apply(answer *lathev1.ValidateResponse) condition.Condition {
	for _, size := range answer.GetCapacities() {
		status := &p.Object.Status
		status.NodeInfo, status.Capacity = infrav1.NodeInfo{Architecture: size.GetArchitecture(), OperatingSystem: "linux"}, corev1.ResourceList{}
		for name, amount := range map[corev1.ResourceName]*resource.Quantity{
			corev1.ResourceCPU:    resource.NewQuantity(int64(size.GetCpus()), resource.DecimalSI),
			corev1.ResourceMemory: resource.NewQuantity(int64(size.GetMemoryMib())<<20, resource.BinarySI),
			gpu:                   resource.NewQuantity(int64(size.GetGpus()), resource.DecimalSI),
		} {
			if !amount.IsZero() {
				status.Capacity[name] = *amount
			}
		}
	}
	var mistakes []string
	for _, finding := range answer.GetFindings() {
		if finding.GetSeverity() == lathev1.Severity_SEVERITY_ERROR && !strings.HasPrefix(finding.GetField(), "cluster") {
			mistakes = append(mistakes, target.FieldPath(strings.Replace(finding.GetField(), "machines[0].", "spec.template.", 1))+": "+finding.GetMessage())
		}
	}
	if len(mistakes) > 0 {
		return condition.InvalidSpec.Trouble("%s", strings.Join(mistakes, "; "))
	}
	return condition.Valid.Good("the site found no mistake")
}

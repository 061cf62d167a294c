// Package orphans reports the machines that were made for a Cluster here and have no LatheMachine, as after a restore
// from a backup. It only reports: a person decides whether such a machine is adopted or deleted.
//
// It compares the reconcilers' streams with the cache, both of which are in memory, so it makes no request until it
// has found an orphan. A machine of any other owner is never reported, since it may be another management cluster's.
package orphans

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/internal/orphan"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	scanInterval = 5 * time.Second
	// repeatInterval keeps an orphan's event in view. The API server drops an event after an hour by default.
	repeatInterval = 45 * time.Minute
)

type reporter struct {
	objects.Env
	// grace is how long a machine must look like an orphan before it is reported. An orphan that drops out of view is
	// remembered as long, so that a break in its stream does not end the report.
	grace     time.Duration
	suspects  map[machineID]*suspect
	collector *collector
}

// machineID tells a machine from a later one of its name.
type machineID struct {
	tenant, owner, name string
	created             time.Time
}

// suspect is a machine that the cache has no LatheMachine for.
type suspect struct {
	vm                  *lathev1.Machine
	cluster             client.ObjectKey
	firstSeen, lastSeen time.Time
	// reportedAt is zero until the API server has confirmed that the machine is an orphan.
	reportedAt time.Time
}

// Add registers the reporter, which runs in the leader only.
func Add(mgr manager.Manager, env objects.Env, grace time.Duration) error {
	r := newReporter(env, grace)
	if err := metrics.Registry.Register(r.collector); err != nil {
		return err
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		logger := mgr.GetLogger().WithName("orphans")
		wait.UntilWithContext(log.IntoContext(ctx, logger), func(ctx context.Context) {
			err := r.scan(ctx, env.Sites.Machines())
			if err != nil && ctx.Err() == nil {
				logger.Error(err, "Could not look for orphaned machines")
			}
		}, scanInterval)
		return nil
	}))
}

func newReporter(env objects.Env, grace time.Duration) *reporter {
	return &reporter{Env: env, grace: grace, suspects: map[machineID]*suspect{}, collector: &collector{Env: env}}
}

// scan notes which of the streams' machines look like orphans, and reports those that have for long enough.
func (r *reporter) scan(ctx context.Context, machines []*lathev1.Machine) error {
	now := r.Clock.Now()
	cached, err := orphan.Read(ctx, r.Client, client.UnsafeDisableDeepCopy)
	if err != nil {
		return err
	}
	for _, vm := range machines {
		if r.isReportable(cached, vm) {
			r.note(vm, client.ObjectKeyFromObject(cached.ClusterOf(vm)), now)
		}
	}
	maps.DeleteFunc(r.suspects, func(_ machineID, s *suspect) bool { return now.Sub(s.lastSeen) > r.grace })
	defer r.updateMetric()
	return r.reportDue(ctx, now)
}

// isReportable is true of an orphan of a Cluster that this controller reconciles. That leaves out a paused one, since
// clusterctl move and lathe adopt pause a Cluster while they create and delete its LatheMachines.
func (r *reporter) isReportable(index *orphan.Index, vm *lathev1.Machine) bool {
	cluster := index.ClusterOf(vm)
	if cluster == nil || !r.MatchesWatchFilter(cluster) || objects.Paused(cluster, cluster) {
		return false
	}
	// The name goes into a command for a shell. Lathe gives no machine any other kind of name.
	return index.IsOrphan(vm) && len(validation.IsDNS1123Label(vm.GetRef().GetName())) == 0
}

func (r *reporter) note(vm *lathev1.Machine, cluster client.ObjectKey, now time.Time) {
	ref := vm.GetRef()
	id := machineID{tenant: ref.GetTenant(), owner: ref.GetOwner(), name: ref.GetName(), created: vm.GetCreatedAt().AsTime()}
	if r.suspects[id] == nil {
		r.suspects[id] = &suspect{cluster: cluster, firstSeen: now}
	}
	r.suspects[id].vm = vm
	r.suspects[id].lastSeen = now
}

// reportDue asks the API server before it reports a machine, since the cache may lag.
func (r *reporter) reportDue(ctx context.Context, now time.Time) error {
	live := map[string]*orphan.Index{}
	for id, s := range r.suspects {
		isDue := s.lastSeen.Equal(now) && now.Sub(s.firstSeen) > r.grace && now.Sub(s.reportedAt) >= repeatInterval
		if !isDue {
			continue
		}
		if live[id.tenant] == nil {
			index, err := orphan.Read(ctx, r.APIReader, client.InNamespace(id.tenant))
			if err != nil {
				return fmt.Errorf("namespace %s: %w", id.tenant, err)
			}
			live[id.tenant] = index
		}
		if !r.isReportable(live[id.tenant], s.vm) {
			delete(r.suspects, id)
			continue
		}
		r.report(ctx, live[id.tenant], s.vm)
		s.reportedAt = now
	}
	return nil
}

// report logs an orphan, and records an event on its LatheCluster, or on its Cluster if that has none.
func (r *reporter) report(ctx context.Context, index *orphan.Index, vm *lathev1.Machine) {
	ref := vm.GetRef()
	name := ref.GetTenant() + "/" + ref.GetName()
	cluster := index.ClusterOf(vm)
	log.FromContext(ctx).Info("Found a machine without a LatheMachine", "machine", name, "cluster", cluster.Name, "providerID", vm.GetProviderId())

	var regarding client.Object = cluster
	if latheCluster := index.LatheClusterOf(cluster); latheCluster != nil {
		regarding = latheCluster
	}
	// The recorder merges events that differ only in their text, so each names the LatheMachine that is missing.
	missing := &corev1.ObjectReference{
		APIVersion: infrav1.GroupVersion.String(), Kind: "LatheMachine", Namespace: ref.GetTenant(), Name: ref.GetName(),
	}
	message := fmt.Sprintf("machine %s was made for this cluster, and no LatheMachine has it; "+
		"run 'lathe machine orphans adopt %s' to keep it, or 'lathe machine orphans delete %s'", ref.GetName(), name, name)
	if orphan.IsControlPlane(vm) {
		message += "; it may be a live etcd member, so adopt it if you can, and deleting it needs --allow-control-plane"
	}
	r.RecordRelatedEvent(regarding, missing, condition.OrphanedMachine.Trouble("%s", message))
}

func (r *reporter) updateMetric() {
	counts := map[client.ObjectKey]int{}
	for _, s := range r.suspects {
		if !s.reportedAt.IsZero() {
			counts[s.cluster]++
		}
	}
	r.collector.set(counts)
}

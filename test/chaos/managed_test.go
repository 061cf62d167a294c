package chaos

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// latheKind starts the YAML of one of Lathe's objects.
const latheKind = "{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: "

// pooledSpec is that of a vSphere machine with an address from a pool.
const pooledSpec = "addressesFromPools: [{poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: lan}}], " +
	"vsphere: {template: ubuntu-2404, interfaces: [{network: VM Network}]}"

func (r *run) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.name, Name: name}
}

func (r *run) apply(objects []string) {
	for _, object := range objects {
		r.until("creating "+object, func(ctx context.Context) string {
			err := client.IgnoreAlreadyExists(r.management.Create(ctx, r.name, object))
			return wait.Unless(err == nil, err)
		})
	}
}

// patch merges some JSON into an object.
func (r *run) patch(object client.Object, changes string) {
	r.administer(fmt.Sprintf("editing %T %s", object, object.GetName()), func(ctx context.Context) error {
		return r.management.Client.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(changes)))
	})
}

// beginRemoval deletes an object, and does not wait for its finalizers.
func (r *run) beginRemoval(object client.Object) {
	r.administer(fmt.Sprintf("deleting %T %s", object, object.GetName()), func(ctx context.Context) error {
		return client.IgnoreNotFound(r.management.Client.Delete(ctx, object))
	})
}

// remove returns once an object has gone.
func (r *run) remove(object client.Object) {
	r.until(fmt.Sprintf("deleting %T %s", object, object.GetName()), func(ctx context.Context) string {
		err := r.management.Client.Get(ctx, client.ObjectKeyFromObject(object), object)
		if err == nil && object.GetDeletionTimestamp() == nil {
			err = r.management.Client.Delete(ctx, object)
		}
		return wait.Unless(apierrors.IsNotFound(err), fmt.Sprint(err, object))
	})
}

func (r *run) createManagedClusters() {
	for _, p := range r.platforms {
		r.apply(p.clusterObjects(p.name))
	}
}

// clusterObjects returns the YAML of a Cluster on the platform, and of what it refers to.
func (p *platform) clusterObjects(name string) []string {
	spec := "site: {name: " + p.name + "}"
	if p.name == "vsphere" {
		spec += ", controlPlaneEndpoint: {host: 192.0.2.10}"
	}
	return rig.ClusterObjects("Lathe", name, spec)
}

func (r *run) deleteManagedClusters() {
	var removals sync.WaitGroup
	for _, p := range r.platforms {
		removals.Go(func() { r.remove(&clusterv1.Cluster{ObjectMeta: r.meta(p.name)}) })
	}
	removals.Wait()
}

// whyNotReady returns "" if an object's Ready condition is true of its latest spec.
func whyNotReady(object client.Object, conditions []metav1.Condition) string {
	ready := meta.FindStatusCondition(conditions, infrav1.ReadyCondition)
	isReady := ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == object.GetGeneration()
	return wait.Unless(isReady, fmt.Sprint("generation ", object.GetGeneration(), " has ", conditions))
}

func (s story) manage() {
	if s.join() {
		s.leave()
	}
}

// join makes a Machine, and returns once its Node has joined.
func (s story) join() bool {
	spec := s.platform.memberSpec
	if s.platform.name == "vsphere" {
		spec = pooledSpec
	}
	// KubeVirt's memberSpec has a container disk, which a stop loses.
	if s.platform.name == "kubevirt" && s.plot == switchedOff {
		spec = s.platform.spec
	}
	s.apply(rig.MachineObjects("Lathe", s.platform.name, s.name, spec))
	return s.awaitNode()
}

// awaitNode returns once the controller has confirmed that the LatheMachine of the story's name has joined its cluster.
func (s story) awaitNode() bool {
	return s.until("the Node of "+s.name, func(ctx context.Context) string {
		machine := &infrav1.LatheMachine{ObjectMeta: s.meta(s.name)}
		err := s.management.Client.Get(ctx, client.ObjectKeyFromObject(machine), machine)
		if machine.Status.Failure != nil {
			s.violate("wrong answer", "%s has failed: %v", s.name, machine.Status.Failure)
		}
		bootstrapped := meta.FindStatusCondition(machine.Status.Conditions, infrav1.BootstrappedCondition)
		return wait.Unless(bootstrapped != nil && bootstrapped.Reason == "Confirmed", fmt.Sprint(err, machine.Status.Conditions))
	})
}

// leave deletes the Machine of join.
func (s story) leave() {
	s.expect(1, "duplicate")
	s.removeMachine()
	isGone := s.expect(0, "leak")
	if isGone {
		s.count("lifecycles")
		s.count("of them through Cluster API")
	}
}

// removeMachine waits for the LatheMachine by itself, so that a violation shows whether Lathe or Cluster API is stuck.
func (s story) removeMachine() {
	owner := &clusterv1.Machine{ObjectMeta: s.meta(s.name)}
	s.beginRemoval(owner)
	s.until("the end of LatheMachine "+s.name, func(ctx context.Context) string {
		machine := &infrav1.LatheMachine{}
		err := s.management.Client.Get(ctx, client.ObjectKeyFromObject(owner), machine)
		return wait.Unless(apierrors.IsNotFound(err), fmt.Sprint(err, machine.DeletionTimestamp, machine.Status.Conditions))
	})
	s.administer("editing Machine "+s.name, func(ctx context.Context) error { return s.wake(ctx, owner) })
	s.remove(owner)
}

// wake has Cluster API look at a Machine whose LatheMachine has gone. After a restart of the API server, its cache may
// still have the LatheMachine as it was before it got its owner reference. That one's deletion then wakes no Machine,
// until the resync after ten minutes.
func (r *run) wake(ctx context.Context, machine *clusterv1.Machine) error {
	edit := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"annotations": {"chaos/resync": ""}}}`))
	return client.IgnoreNotFound(r.management.Client.Patch(ctx, machine, edit))
}

// serveAddresses stands in for an IPAM provider until the run ends. What fails is tried again in the next round.
func (r *run) serveAddresses() {
	admin := r.management.Client
	for served := 0; r.ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
		var claims ipamv1.IPAddressClaimList
		_ = admin.List(r.ctx, &claims, client.InNamespace(r.name))
		for _, claim := range claims.Items {
			if claim.Status.AddressRef.Name != "" {
				continue
			}
			served++
			address := &ipamv1.IPAddress{ObjectMeta: r.meta(claim.Name), Spec: ipamv1.IPAddressSpec{
				ClaimRef: ipamv1.IPAddressClaimReference{Name: claim.Name}, PoolRef: claim.Spec.PoolRef,
				Address: fmt.Sprintf("2001:db8::%x", served), Prefix: new(int32(64)),
			}}
			if claim.Status.AddressRef.Name = claim.Name; client.IgnoreAlreadyExists(admin.Create(r.ctx, address)) == nil {
				_ = admin.Status().Update(r.ctx, &claim)
			}
		}
	}
}

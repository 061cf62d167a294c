package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const finalizer = "control.lathe.cluster.x-k8s.io/vm"

// provider takes each machine through its life in a goroutine of its own.
type provider struct {
	client.Client
	// reader reads no cache.
	reader           client.Reader
	site             platform
	creates, deletes *semaphore.Weighted
	workloads        workloads

	// clusters has the UID of each ControlCluster that has been seen.
	clusters sync.Map
	// machines has the *machine of each ControlMachine's UID.
	machines sync.Map
}

// machine is a ControlMachine. Its VM and its Node have its name, which must be unique at the site.
type machine struct {
	client.ObjectKey
	uid types.UID
	// owner is the name of its Machine.
	owner string
	spec  machineSpec
	// deleting is closed once the object is being deleted.
	deleting      chan struct{}
	closeDeleting func()
}

// machineSpec has the same blocks as a LatheMachine's.
type machineSpec struct {
	KubeVirt kubeVirtSpec `json:"kubevirt"`
	VSphere  vSphereSpec  `json:"vsphere"`
	OCI      ociSpec      `json:"oci"`
}

// clusterChanged reports a new cluster provisioned, since it has nothing to build.
func (p *provider) clusterChanged(ctx context.Context, object *unstructured.Unstructured) {
	_, isKnown := p.clusters.LoadOrStore(object.GetUID(), true)
	if isKnown {
		return
	}
	go func() {
		exitOn(p.Status().Patch(ctx, object.DeepCopy(), mergePatch(`{"status": {"initialization": {"provisioned": true}}}`)))
	}()
}

func (p *provider) machineChanged(ctx context.Context, object *unstructured.Unstructured) {
	if known, isKnown := p.machines.Load(object.GetUID()); isKnown {
		if object.GetDeletionTimestamp() != nil {
			known.(*machine).closeDeleting()
		}
		return
	}
	owners := object.GetOwnerReferences()
	if len(owners) == 0 {
		return
	}
	m := &machine{ObjectKey: client.ObjectKeyFromObject(object), uid: object.GetUID(), owner: owners[0].Name, deleting: make(chan struct{})}
	m.closeDeleting = sync.OnceFunc(func() { close(m.deleting) })
	spec, _ := object.Object["spec"].(map[string]any)
	exitOn(runtime.DefaultUnstructuredConverter.FromUnstructured(spec, &m.spec))
	p.machines.Store(m.uid, m)
	go func() {
		exitOn(p.build(ctx, m))
		<-m.deleting
		exitOn(p.remove(ctx, m))
	}()
}

func (p *provider) build(ctx context.Context, m *machine) error {
	owner, data, err := p.awaitBootstrapData(ctx, m)
	if err != nil {
		return err
	}
	if err := p.create(ctx, m, data); err != nil {
		return fmt.Errorf("creating %s: %w", m.Name, err)
	}
	workload, err := p.workloads.get(ctx, p.reader, client.ObjectKey{Namespace: m.Namespace, Name: owner.Spec.ClusterName})
	if err != nil {
		return err
	}
	address, err := p.site.start(ctx, m)
	if err != nil {
		return fmt.Errorf("starting %s: %w", m.Name, err)
	}
	ready := mergePatch(`{"status": {"initialization": {"provisioned": true}, "addresses": [{"type": "InternalIP", "address": %q}]}}`, address)
	var writes errgroup.Group
	writes.Go(func() error { return p.Status().Patch(ctx, m.object(), ready) })
	writes.Go(func() error { return workload.setProviderID(ctx, m.Name, p.site.providerID(m)) })
	return writes.Wait()
}

func (p *provider) awaitBootstrapData(ctx context.Context, m *machine) (*clusterv1.Machine, []byte, error) {
	owner := &clusterv1.Machine{}
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := p.reader.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: m.owner}, owner)
		return owner.Spec.Bootstrap.DataSecretName != nil, err
	})
	if err != nil {
		return nil, nil, err
	}
	var secret corev1.Secret
	err = p.reader.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: *owner.Spec.Bootstrap.DataSecretName}, &secret)
	return owner, secret.Data["value"], err
}

// create saves the finalizer before it asks for the VM. The provider ID goes in the same write if it is known by then.
func (p *provider) create(ctx context.Context, m *machine, data []byte) error {
	early := p.site.providerID(m)
	if err := p.Patch(ctx, m.object(), mergePatch(`{"metadata": {"finalizers": [%q]}, "spec": {"providerID": %q}}`, finalizer, early)); err != nil {
		return err
	}
	if err := withSlot(ctx, p.creates, func() error { return p.site.create(ctx, m, data) }); err != nil {
		return err
	}
	if early != "" {
		return nil
	}
	return p.Patch(ctx, m.object(), mergePatch(`{"spec": {"providerID": %q}}`, p.site.providerID(m)))
}

func (p *provider) remove(ctx context.Context, m *machine) error {
	if err := withSlot(ctx, p.deletes, func() error { return p.site.delete(ctx, m) }); err != nil {
		return fmt.Errorf("deleting %s: %w", m.Name, err)
	}
	p.site.awaitGone(m)
	return p.Patch(ctx, m.object(), mergePatch(`{"metadata": {"finalizers": null}}`))
}

// object returns an object with only the machine's name, for a patch.
func (m *machine) object() client.Object {
	object := newObject("ControlMachine")
	object.SetNamespace(m.Namespace)
	object.SetName(m.Name)
	return object
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

// Control is the least that a provider can do, which the benchmarks compare Lathe with. It creates a KubeVirt VM for
// each ControlMachine, and sets the provider ID and status the instant that the guest has an address.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func main() {
	fmt.Fprintln(os.Stderr, run(os.Args[1]))
	os.Exit(1)
}

func run(kubeconfig string) error {
	log.SetLogger(logr.Discard())
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	kinds := runtime.NewScheme()
	if err = errors.Join(err, virt.AddToScheme(kinds)); err != nil {
		return err
	}
	config.QPS = -1
	runner, err := manager.New(config, manager.Options{
		Scheme: kinds, Metrics: metrics.Options{BindAddress: "0"}, Client: client.Options{Cache: &client.CacheOptions{Unstructured: true}},
	})
	if err != nil {
		return err
	}
	err = builder.ControllerManagedBy(runner).For(newMachine()).Watches(&virt.VirtualMachineInstance{}, &handler.EnqueueRequestForObject{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 16}).Complete(&provider{Client: runner.GetClient()})
	if err != nil {
		return err
	}
	return runner.Start(context.Background())
}

func newMachine() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "ControlMachine"}}
}

type provider struct {
	client.Client
	// These have the names of the machines that have had each step.
	created, reported sync.Map
}

func (p *provider) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	machine, instance := newMachine(), &virt.VirtualMachineInstance{}
	if err := p.Get(ctx, request.NamespacedName, machine); err != nil || len(machine.GetOwnerReferences()) == 0 {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	err := once(&p.created, request.Name, func() error { return p.create(ctx, machine) })
	if err == nil && p.Get(ctx, request.NamespacedName, instance) == nil && len(instance.Status.Interfaces) > 0 {
		err = once(&p.reported, request.Name, func() error {
			return errors.Join(
				p.Patch(ctx, machine, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"providerID": "kubevirt://%s"}}`, request.Name))),
				p.Status().Patch(ctx, machine, client.RawPatch(types.MergePatchType, []byte(`{"status": {"initialization": {"provisioned": true}}}`))))
		})
	}
	return reconcile.Result{}, err
}

func once(done *sync.Map, name string, step func() error) error {
	if _, taken := done.Load(name); taken {
		return nil
	}
	err := step()
	if err == nil {
		done.Store(name, true)
	}
	return err
}

func (p *provider) create(ctx context.Context, machine *unstructured.Unstructured) error {
	template, _, err := unstructured.NestedMap(machine.Object, "spec", "kubevirt", "virtualMachineTemplate")
	vm := &virt.VirtualMachine{}
	if err = errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(template, vm)); err != nil {
		return err
	}
	vm.ObjectMeta, vm.Spec.RunStrategy = metav1.ObjectMeta{Namespace: machine.GetNamespace(), Name: machine.GetName()}, new(virt.RunStrategyAlways)
	return client.IgnoreAlreadyExists(p.Create(ctx, vm))
}

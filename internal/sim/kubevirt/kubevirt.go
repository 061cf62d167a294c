// Package kubevirt stands in for KubeVirt and CDI on a real API server: their CRDs, their admission rules, and
// what their controllers do to objects. No VM runs, unless Options.Guests is set.
package kubevirt

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/source"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// Annotations on a VM that steer the stand-in. A change takes effect at once.
const (
	// TroubleKey has a Trouble, which lasts until it is removed.
	TroubleKey = "sim.lathe.cluster.x-k8s.io/trouble"
	// AddressKey has the guest's one address, in place of a made-up pair.
	AddressKey = "sim.lathe.cluster.x-k8s.io/address"
	// NoAgentKey, with any value, keeps the guest agent from connecting.
	NoAgentKey = "sim.lathe.cluster.x-k8s.io/no-agent"
)

// Trouble is something that can go wrong with a VM.
type Trouble string

// The kinds of trouble with an instance.
const (
	Unschedulable Trouble = "Unschedulable"
	ImagePull     Trouble = "ImagePull"
	// PodQuota refuses the instance's pod, and InstanceRefused the instance itself.
	PodQuota        Trouble = "PodQuota"
	InstanceRefused Trouble = "InstanceRefused"
	CrashLoop       Trouble = "CrashLoop"
	// NoAddress withholds a guest's addresses, or takes them away. It gets the same ones back.
	NoAddress    Trouble = "NoAddress"
	SlowShutdown Trouble = "SlowShutdown"
	// Hung is a guest that ignores requests to shut down and to reboot. A reset works, and so does the end of its grace
	// period. With SlowShutdown, not even that ends the instance.
	Hung Trouble = "Hung"
	// ProbeFails fails the instance's readiness probe, if it has one.
	ProbeFails Trouble = "ProbeFails"
	// HostLost is a node that has just stopped answering. With HostLostLong, Kubernetes has also begun to delete its
	// pods. Either way the instance stays in phase Running, and cannot be removed.
	HostLost     Trouble = "HostLost"
	HostLostLong Trouble = "HostLostLong"
)

// The kinds of trouble with data volumes that have yet to be filled.
const (
	DiskError             Trouble = "DiskError"
	DiskQuota             Trouble = "DiskQuota"
	NoStorageClass        Trouble = "NoStorageClass"
	ImporterUnschedulable Trouble = "ImporterUnschedulable"
	ImporterKilled        Trouble = "ImporterKilled"
	CloneTooSmall         Trouble = "CloneTooSmall"
	CloneSourceFails      Trouble = "CloneSourceFails"
	SlowImport            Trouble = "SlowImport"
	SlowClone             Trouble = "SlowClone"
	// ImporterQuota and ImporterRefused keep the pod that fills the disk from being created.
	ImporterQuota   Trouble = "ImporterQuota"
	ImporterRefused Trouble = "ImporterRefused"
	// ClaimPending is a claim that no provisioner binds.
	ClaimPending Trouble = "ClaimPending"
	// SlowScratchSpace holds an import at a step that every import from a registry takes.
	SlowScratchSpace Trouble = "SlowScratchSpace"
	// LateBinding is a storage class that waits for the first consumer, so the disks are filled once there is an instance.
	LateBinding Trouble = "LateBinding"
)

// Options shape the stand-in.
type Options struct {
	// BootTime is how long a guest takes from its start to its address.
	BootTime time.Duration
	// ExtraBootTime, if set, makes some guests slower.
	ExtraBootTime func(name string) time.Duration
	// OnBoot, if set, is told of each guest that has come up, also after a reboot. It must not block.
	OnBoot func(hostname, id string)
	// Guests, if set, runs a real guest for each instance, and has Services carry traffic. The three options above then
	// have no effect.
	Guests guest.Host
	// APIServerFlags are more flags for the API server, each as "name=value".
	APIServerFlags []string
}

// Cluster is a control plane with the stand-in running on it.
type Cluster struct {
	*kube.ControlPlane
	// Client is an administrator's, and reads no cache.
	Client client.Client

	options Options
	// servers are those that the API server calls.
	servers []*loopback.Server
	// wakeUps has the VMs to reconcile because of a change that no object shows.
	wakeUps   chan event.GenericEvent
	stopped   <-chan struct{}
	stop      context.CancelFunc
	running   sync.WaitGroup
	addresses atomic.Int32
	// held has the namespaces in which no instance gets a node, and guests the guestState of each VM.
	held, guests sync.Map
	// distributions has the Distribution of some namespaces, and withheld the interfaces that NoAddress took from each
	// instance.
	distributions, withheld sync.Map
	// realGuests has the instances that have one.
	realGuests realGuests
}

// Start runs a control plane and the stand-in.
func Start(options Options) (*Cluster, error) {
	plane, err := kube.Start(options.APIServerFlags...)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Cluster{ControlPlane: plane, options: options, stop: stop, stopped: ctx.Done(), wakeUps: make(chan event.GenericEvent)}
	for _, step := range []func(context.Context) error{c.installCRDs, c.startController, c.startAdmission, c.startNodes, c.startSubresources} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// Freeze stops the stand-in's controller for good, so that objects stay as they are written.
func (c *Cluster) Freeze() {
	c.stop()
	c.running.Wait()
}

// Close stops the stand-in and the control plane.
func (c *Cluster) Close() error {
	c.Freeze()
	for _, server := range c.servers {
		server.Close()
	}
	return c.ControlPlane.Close()
}

func (c *Cluster) installCRDs(context.Context) error {
	var crds []*apiextensions.CustomResourceDefinition
	// The instance has no status subresource.
	for name, hasStatus := range map[string]bool{
		"kubevirt.io_virtualmachines": true, "kubevirt.io_virtualmachineinstances": false, "cdi.kubevirt.io_datavolumes": true,
		"cdi.kubevirt.io_datasources": true,
	} {
		text, err := os.ReadFile(filepath.Join(c.Tools, "crds", name+".yaml"))
		if err != nil {
			return err
		}
		crd := &apiextensions.CustomResourceDefinition{}
		if err := yaml.Unmarshal(text, crd); err != nil {
			return err
		}
		if hasStatus {
			crd.Spec.Versions[0].Subresources = &apiextensions.CustomResourceSubresources{Status: &apiextensions.CustomResourceSubresourceStatus{}}
		}
		crds = append(crds, crd)
	}
	return c.Install(append(crds,
		kube.OpenCRD("instancetype.kubevirt.io", "v1beta1", "VirtualMachineClusterInstancetype", "virtualmachineclusterinstancetypes", apiextensions.ClusterScoped),
		kube.OpenCRD("instancetype.kubevirt.io", "v1beta1", "VirtualMachineInstancetype", "virtualmachineinstancetypes", apiextensions.NamespaceScoped),
		kube.OpenCRD("k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition", "network-attachment-definitions", apiextensions.NamespaceScoped))...)
}

func (c *Cluster) startController(ctx context.Context) (err error) {
	types := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(types), apiextensions.AddToScheme(types), virt.AddToScheme(types), cdi.AddToScheme(types)); err != nil {
		return err
	}
	if c.Client, err = client.New(c.Config, client.Options{Scheme: types}); err != nil {
		return err
	}
	runner, err := manager.New(c.Config, manager.Options{
		Scheme: types, Metrics: metrics.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true), MaxConcurrentReconciles: 8},
	})
	if err != nil {
		return err
	}
	err = builder.ControllerManagedBy(runner).For(&virt.VirtualMachine{}, builder.OnlyMetadata).
		Owns(&virt.VirtualMachineInstance{}, builder.OnlyMetadata).
		Owns(&cdi.DataVolume{}, builder.OnlyMetadata).
		Owns(&corev1.Secret{}, builder.OnlyMetadata).
		WatchesRawSource(source.Channel(c.wakeUps, &handler.EnqueueRequestForObject{})).
		Complete(controller{c})
	if err != nil {
		return err
	}
	if c.options.Guests != nil {
		if err := c.watchDisks(ctx, runner); err != nil {
			return err
		}
		if err := c.watchServices(runner); err != nil {
			return err
		}
	}
	c.running.Go(func() { _ = runner.Start(ctx) }) // It fails only when stopped early.
	return nil
}

// wake has the VM of an instance reconciled.
func (c *Cluster) wake(instance *virt.VirtualMachineInstance) {
	select {
	case c.wakeUps <- event.GenericEvent{Object: instance}:
	case <-c.stopped:
	}
}

// HoldStarts keeps every instance of a namespace from getting a node, until release.
func (c *Cluster) HoldStarts(namespace string) (release func()) {
	c.held.Store(namespace, true)
	return func() { c.held.Delete(namespace) }
}

func (o Options) bootTime(name string) time.Duration {
	if o.ExtraBootTime == nil {
		return o.BootTime
	}
	return o.BootTime + o.ExtraBootTime(name)
}

package kubevirt

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// controller reconciles a VM with its instance and data volumes, in place of KubeVirt's and CDI's controllers.
type controller struct{ *Cluster }

// scope holds the state of one reconcile of a VM.
type scope struct {
	*Cluster
	vm       *virt.VirtualMachine
	instance *virt.VirtualMachineInstance
	trouble  Trouble
	// disks is the printable status that the data volumes call for, if any.
	disks virt.VirtualMachinePrintableStatus
	// refused says why a data volume or the instance could not be made.
	refused      string
	requeueAfter time.Duration
}

func (c controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p := &scope{Cluster: c.Cluster, vm: &virt.VirtualMachine{}, instance: &virt.VirtualMachineInstance{}}
	err := c.Client.Get(ctx, request.NamespacedName, p.vm)
	if apierrors.IsNotFound(err) {
		return reconcile.Result{}, c.collectGarbage(ctx, request.NamespacedName)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	err = c.Client.Get(ctx, request.NamespacedName, p.instance)
	if apierrors.IsNotFound(err) {
		p.instance = nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	p.trouble = Trouble(p.vm.Annotations[TroubleKey])
	err = p.run(ctx)
	// The write that caused a conflict also triggers the next reconcile.
	if apierrors.IsConflict(err) {
		err = nil
	}
	return reconcile.Result{RequeueAfter: p.requeueAfter}, err
}

func (p *scope) run(ctx context.Context) error {
	before := p.vm.DeepCopy()
	finalizerChanged := false
	if p.vm.DeletionTimestamp == nil {
		finalizerChanged = controllerutil.AddFinalizer(p.vm, virt.VirtualMachineControllerFinalizer)
	} else if p.instance == nil {
		finalizerChanged = controllerutil.RemoveFinalizer(p.vm, virt.VirtualMachineControllerFinalizer)
	}
	if finalizerChanged {
		return client.IgnoreNotFound(p.Client.Patch(ctx, p.vm, changesSince(before)))
	}
	for _, step := range []func(context.Context) error{p.fillDisks, p.followRunStrategy, p.advanceInstance} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	p.setStatus()
	if equality.Semantic.DeepEqual(before.Status, p.vm.Status) {
		return nil
	}
	return p.Client.Status().Patch(ctx, p.vm, changesSince(before))
}

// changesSince returns a merge patch with an optimistic lock. Unlike an update, it keeps fields that the Go types lack.
func changesSince(before client.Object) client.Patch {
	return client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
}

func (p *scope) owned(metadata metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: metadata.Name, Namespace: p.vm.Namespace, Labels: metadata.Labels, Annotations: metadata.Annotations,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(p.vm, virt.VirtualMachineGroupVersionKind)},
	}
}

func (p *scope) followRunStrategy(ctx context.Context) error {
	strategy, _ := p.vm.RunStrategy() // Admission has made sure that there is one.
	status := &p.vm.Status
	if p.instance != nil {
		restart, stop := false, p.vm.DeletionTimestamp != nil
		switch strategy {
		case virt.RunStrategyAlways:
			restart = p.instance.IsFinal()
		case virt.RunStrategyRerunOnFailure:
			restart = p.instance.Status.Phase == virt.Failed
			stop = stop || p.instance.IsFinal()
		case virt.RunStrategyHalted:
			stop = true
		}
		mustGo := restart || stop
		if !mustGo || p.instance.DeletionTimestamp != nil {
			return nil
		}
		if restart && strategy == virt.RunStrategyRerunOnFailure && len(status.StateChangeRequests) == 0 {
			// The request must be stored before the instance goes.
			status.StateChangeRequests = []virt.VirtualMachineStateChangeRequest{{Action: virt.StartRequest}}
			return nil
		}
		err := p.Client.Delete(ctx, p.instance)
		p.instance.DeletionTimestamp = new(metav1.Now())
		p.requeueAfter = time.Millisecond
		return client.IgnoreNotFound(err)
	}
	if strategy == virt.RunStrategyHalted && len(status.StateChangeRequests) > 0 {
		// A queued start overrides Halted, as in syncRunStrategy in KubeVirt's pkg/virt-controller/watch/vm/vm.go.
		started := p.vm.DeepCopy()
		started.Spec.RunStrategy = new(virt.RunStrategyAlways)
		started.Spec.Running = nil
		return p.Client.Patch(ctx, started, changesSince(p.vm))
	}
	status.StartFailure = nil
	wanted := strategy == virt.RunStrategyAlways || strategy == virt.RunStrategyOnce
	if strategy == virt.RunStrategyRerunOnFailure {
		wanted = status.RunStrategy != strategy || len(status.StateChangeRequests) > 0
	}
	switch {
	case !wanted || p.vm.DeletionTimestamp != nil || p.disks != "" || p.refused != "":
	case p.trouble == CrashLoop:
		status.StartFailure = &virt.VirtualMachineStartFailure{ConsecutiveFailCount: 3}
	case p.trouble == InstanceRefused:
		p.refused = "Failure while starting VMI: admission webhook denied the request: no memory requested"
	default:
		status.StateChangeRequests = nil
		return p.makeInstance(ctx)
	}
	return nil
}

func (p *scope) setStatus() {
	status := &p.vm.Status
	status.Created, status.Ready = p.instance != nil, p.instance != nil && isReady(p.instance)
	if status.RunStrategy != "" || status.Created {
		status.RunStrategy, _ = p.vm.RunStrategy()
	}
	status.PrintableStatus, status.Conditions = p.printableStatus(), nil
	if p.refused != "" {
		status.Conditions = []virt.VirtualMachineCondition{
			{Type: virt.VirtualMachineFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: p.refused},
		}
	}
}

func (p *scope) printableStatus() virt.VirtualMachinePrintableStatus {
	live := p.instance != nil && !p.instance.IsFinal()
	switch {
	case p.vm.DeletionTimestamp != nil:
		return virt.VirtualMachineStatusTerminating
	case live && p.instance.DeletionTimestamp != nil:
		return virt.VirtualMachineStatusStopping
	case live && p.instance.IsRunning():
		return virt.VirtualMachineStatusRunning
	case p.disks != "":
		return p.disks
	case live && p.trouble == Unschedulable:
		return virt.VirtualMachineStatusUnschedulable
	case live && p.trouble == ImagePull:
		return virt.VirtualMachineStatusImagePullBackOff
	case live:
		return virt.VirtualMachineStatusStarting
	case p.vm.Status.StartFailure != nil:
		return virt.VirtualMachineStatusCrashLoopBackOff
	}
	return virt.VirtualMachineStatusStopped
}

// collectGarbage does for a VM that is gone what Kubernetes's garbage collector would.
func (c *Cluster) collectGarbage(ctx context.Context, vm client.ObjectKey) error {
	var orphans []client.Object
	for _, kind := range []schema.GroupVersionKind{
		virt.VirtualMachineInstanceGroupVersionKind, cdi.SchemeGroupVersion.WithKind("DataVolume"), corev1.SchemeGroupVersion.WithKind("Secret"),
	} {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind)
		if err := c.Client.List(ctx, list, client.InNamespace(vm.Namespace)); err != nil {
			return err
		}
		for _, object := range list.Items {
			if owner := metav1.GetControllerOf(&object); owner != nil && owner.Kind == "VirtualMachine" && owner.Name == vm.Name {
				object.SetGroupVersionKind(kind)
				orphans = append(orphans, &object)
			}
		}
	}
	// A VM of the same name may have been made since.
	if err := c.Client.Get(ctx, vm, &virt.VirtualMachine{}); !apierrors.IsNotFound(err) {
		return err
	}
	c.guests.Delete(vm)
	for _, orphan := range orphans {
		if err := c.Client.Delete(ctx, orphan, client.Preconditions{UID: new(orphan.GetUID())}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

package machine

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// createVM saves the finalizer and the binding, calls Create, and stores the handle.
//
// A Create whose answer is lost may still build a VM, until its not_after. So that time is stored in the binding
// before the call, and Delete waits until it has passed. An answer restores the time that was stored before, since an
// earlier Create may have gone unanswered.
func (r *reconciler) createVM(ctx context.Context, o *observed) (answer, error) {
	request, err := createRequest(o)
	if err != nil {
		return answer{}, err
	}
	request.Spec.StaticAddresses = append(request.Spec.StaticAddresses, staticAddresses(o.poolAddresses)...)
	if o.hasData {
		request.Bootstrap, err = r.prepareBootstrap(ctx, o)
		if err != nil {
			return answer{}, err
		}
	}

	sending := o.object.DeepCopy()
	if sending.Spec.Binding == nil {
		controllerutil.AddFinalizer(sending, infrav1.Finalizer)
		sending.Spec.Binding = newBinding(o)
	}
	earlierNotAfter := sending.Spec.Binding.NotAfter
	sending.Spec.Binding.NotAfter = r.sites.NotAfter(r.Clock.Now())
	if err := r.PatchIfUnchanged(ctx, o.object, sending); err != nil {
		return answer{}, fmt.Errorf("saving spec.binding: %w", err)
	}
	request.Ref = o.site.Ref(sending.Spec.Binding)
	request.InlineSite = o.site.Inline
	request.Handle = o.handle()
	request.NotAfter = sites.NotAfterOf(sending.Spec.Binding)

	response, callErr := sites.Call(ctx, r.sites, o.site.Client.Machines.Create, request)
	if isWorkerGroupUnknown(callErr) {
		// Such a worker has no use for the group. If the cluster's spec asks for what needs it, that is refused too.
		request.Cluster.WorkerGroup = ""
		response, callErr = sites.Call(ctx, r.sites, o.site.Client.Machines.Create, request)
	}
	// A worker of an earlier release sends no severity, so its refusal for lack of data is told by the reason.
	if condition.MayTakeEffect(callErr) && !isDataRequired(callErr) {
		return answer{}, callErr
	}

	answered := sending.DeepCopy()
	answered.Spec.Binding.NotAfter = earlierNotAfter
	if isOwnVM(sending, response.GetMachine()) {
		answered.Spec.Binding.Handle = response.GetHandle()
		answered.Spec.ProviderID = response.GetMachine().GetProviderId()
	}
	if err := r.Patch(ctx, sending, answered); err != nil {
		return answer{}, fmt.Errorf("saving the result of Create: %w", err)
	}

	// This refusal is no failure: it tells the machines of the site to wait for their data.
	if isDataRequired(callErr) && request.GetBootstrap() == nil {
		r.sites.NoteNeedsDataAtCreate(client.ObjectKeyFromObject(o.object))
		return answer{}, nil
	}
	return answer{vm: response.GetMachine(), handle: response.GetHandle()}, callErr
}

// isWorkerGroupUnknown reports whether a worker of an earlier release has refused cluster.worker_group. It names a
// field that it does not know by its number.
func isWorkerGroupUnknown(err error) bool {
	return slices.ContainsFunc(clients.BadFields(err), func(field clients.BadField) bool { return field.Path == "cluster.4" })
}

func isDataRequired(err error) bool {
	return clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_BOOTSTRAP_DATA_REQUIRED
}

func (r *reconciler) getVM(ctx context.Context, o *observed) (answer, error) {
	request := &lathev1.GetMachineRequest{
		Ref:        o.site.Ref(o.object.Spec.Binding),
		InlineSite: o.site.Inline,
		Handle:     o.handle(),
	}
	response, err := sites.Call(ctx, r.sites, o.site.Client.Machines.Get, request)
	return answer{vm: response.GetMachine(), handle: response.GetHandle()}, err
}

// bootstrapVM calls Bootstrap, with what the action has to tell the worker.
func (r *reconciler) bootstrapVM(ctx context.Context, o *observed, purpose action) (answer, error) {
	request := &lathev1.BootstrapMachineRequest{
		Ref:        o.site.Ref(o.object.Spec.Binding),
		InlineSite: o.site.Inline,
		Handle:     o.handle(),
		NodeJoined: purpose == confirmJoin,
	}
	var err error
	switch {
	case purpose == deliverData:
		request.Bootstrap, err = r.prepareBootstrap(ctx, o)
	// A worker does not store the check's private key, so each call that may run the check carries it.
	case purpose == advanceBootstrap && o.object.Spec.SSHCheck != nil:
		request.Bootstrap = &lathev1.BootstrapData{}
		request.Bootstrap.Check, err = r.ensureSSHCheck(ctx, o)
	}
	if err != nil {
		return answer{}, err
	}
	response, err := sites.Call(ctx, r.sites, o.site.Client.Machines.Bootstrap, request)
	return answer{vm: response.GetMachine(), handle: response.GetHandle()}, err
}

// powerVM calls Power, with the request that the action stands for.
func (r *reconciler) powerVM(ctx context.Context, o *observed, purpose action) (answer, error) {
	request := powerRequest(o, purpose)
	request.Ref = o.site.Ref(o.object.Spec.Binding)
	request.InlineSite = o.site.Inline
	request.Handle = o.handle()
	response, err := sites.Call(ctx, r.sites, o.site.Client.Machines.Power, request)
	return answer{vm: response.GetMachine(), handle: response.GetHandle(), power: response.GetPower().GetState()}, err
}

func (r *reconciler) deleteVM(ctx context.Context, o *observed) (answer, error) {
	request := &lathev1.DeleteMachineRequest{
		Ref:        o.site.Ref(o.object.Spec.Binding),
		InlineSite: o.site.Inline,
		Handle:     handleForDelete(o),
		NotAfter:   sites.NotAfterOf(o.object.Spec.Binding),
	}
	response, err := sites.Call(ctx, r.sites, o.site.Client.Machines.Delete, request)
	return answer{vm: response.GetMachine(), handle: response.GetHandle(), gone: response.GetGone(), copies: response.GetCopies()}, err
}

// handleForDelete prefers the handle from the last Delete, which knows more about what is left. One from before the
// last Create names an earlier VM, and a worker would answer that it is gone.
func handleForDelete(o *observed) string {
	last := o.attempts[deleteVM]
	if last.Answer.handle != "" && last.Started.After(o.attempts[createVM].Started) {
		return last.Answer.handle
	}
	return o.handle()
}

package kubevirt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"net/http"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file stands in for virt-api. Its rules are those of KubeVirt's pkg/virt-api/rest/lifecycle.go and vnc.go.

const (
	subresourceVersion = virt.SubresourceGroupName + "/v1"
	subresourcePath    = "/apis/" + subresourceVersion
)

// startSubresources serves the subresources as an aggregated API, so that the API server authenticates and authorizes
// each request as it does for KubeVirt.
func (c *Cluster) startSubresources(ctx context.Context) error {
	mux := http.NewServeMux()
	served := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: subresourceVersion}
	route := func(method, resource, subresource string, handle func(http.ResponseWriter, *http.Request, client.ObjectKey) error) {
		served.APIResources = append(served.APIResources, metav1.APIResource{Name: resource + "/" + subresource, Namespaced: true})
		pattern := fmt.Sprintf("%s %s/namespaces/{namespace}/%s/{name}/%s", method, subresourcePath, resource, subresource)
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r, client.ObjectKey{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}); err != nil {
				writeError(w, err)
			}
		})
	}
	onInstance := func(act func(context.Context, client.ObjectKey) error) func(http.ResponseWriter, *http.Request, client.ObjectKey) error {
		return func(_ http.ResponseWriter, r *http.Request, key client.ObjectKey) error {
			return act(context.WithoutCancel(r.Context()), key)
		}
	}
	route(http.MethodPut, "virtualmachines", "stop", c.serveStop)
	route(http.MethodPut, "virtualmachineinstances", "softreboot", onInstance(c.SoftReboot))
	route(http.MethodPut, "virtualmachineinstances", "reset", onInstance(c.reset))
	route(http.MethodPut, "virtualmachineinstances", "unpause", onInstance(c.unpause))
	route(http.MethodGet, "virtualmachineinstances", "vnc/screenshot", c.serveScreenshot)
	mux.HandleFunc("GET "+subresourcePath, func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, served) })
	address, err := c.serve(mux)
	if err != nil {
		return err
	}

	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "virt-api"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: address.Addr().String()},
	}
	if err := c.Client.Create(ctx, service); err != nil {
		return err
	}
	err = c.Client.Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
		"metadata": map[string]any{"name": "v1." + virt.SubresourceGroupName},
		"spec": map[string]any{
			"group": virt.SubresourceGroupName, "version": "v1", "groupPriorityMinimum": int64(1000), "versionPriority": int64(15),
			"insecureSkipTLSVerify": true,
			"service":               map[string]any{"namespace": service.Namespace, "name": service.Name, "port": int64(address.Port())},
		},
	}})
	if err != nil {
		return err
	}
	return c.awaitDiscovery(ctx)
}

// awaitDiscovery returns once the API server lists the subresources. Until then, a client's discovery of all groups fails.
func (c *Cluster) awaitDiscovery(ctx context.Context) error {
	finder, err := discovery.NewDiscoveryClientForConfig(c.Config)
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		_, notServed := finder.ServerResourcesForGroupVersion(subresourceVersion)
		_, _, notListed := finder.ServerGroupsAndResources()
		return notServed == nil && notListed == nil, nil
	})
}

func writeJSON[T any](w http.ResponseWriter, code int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // The caller may have gone.
}

func writeError(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		refusal = apierrors.NewInternalError(err)
	}
	status := refusal.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	writeJSON(w, int(status.Code), status)
}

func conflict(resource, name, why string) error {
	return apierrors.NewConflict(virt.Resource(resource), name, errors.New(why))
}

// serveStop stops a VM, or shortens the grace period of one that is stopping.
func (c *Cluster) serveStop(w http.ResponseWriter, r *http.Request, key client.ObjectKey) error {
	ctx := context.WithoutCancel(r.Context())
	var options virt.StopOptions
	if err := json.NewDecoder(r.Body).Decode(&options); err != nil && !errors.Is(err, io.EOF) {
		return apierrors.NewBadRequest(err.Error())
	}
	vm := &virt.VirtualMachine{}
	if err := c.Client.Get(ctx, key, vm); err != nil {
		return err
	}
	instance := &virt.VirtualMachineInstance{}
	err := c.Client.Get(ctx, key, instance)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	isLive := err == nil && !instance.IsFinal()
	before := instance.DeepCopy()
	if isLive && options.GracePeriod != nil {
		instance.Spec.TerminationGracePeriodSeconds = options.GracePeriod
		if err := c.Client.Patch(ctx, instance, client.MergeFrom(before)); err != nil {
			return apierrors.NewInternalError(err)
		}
	}
	oldGrace := before.Spec.TerminationGracePeriodSeconds
	isShorter := options.GracePeriod != nil && (oldGrace == nil || *options.GracePeriod < *oldGrace)
	switch strategy, _ := vm.RunStrategy(); {
	case strategy == virt.RunStrategyAlways, strategy == virt.RunStrategyOnce:
		running := vm.DeepCopy()
		vm.Spec.RunStrategy = new(virt.RunStrategyHalted)
		vm.Spec.Running = nil
		err = c.Client.Patch(ctx, vm, client.MergeFrom(running))
	case !isLive:
		return conflict("virtualmachine", key.Name, "VM is not running")
	case strategy == virt.RunStrategyHalted && !isShorter:
		return conflict("virtualmachine", key.Name, "Halted only supports manual stop requests with a shorter graceperiod")
	default:
		// KubeVirt asks its controller for this, through the VM's stateChangeRequests.
		err = client.IgnoreNotFound(c.Client.Delete(ctx, instance, client.Preconditions{UID: &before.UID}))
	}
	if err == nil {
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}

// readForGuest reads a VM and its instance for a request that goes on to the instance's node.
func (c *Cluster) readForGuest(ctx context.Context, key client.ObjectKey) (*virt.VirtualMachineInstance, Trouble, error) {
	instance := &virt.VirtualMachineInstance{}
	if err := c.Client.Get(ctx, key, instance); err != nil {
		return nil, "", err
	}
	vm := &virt.VirtualMachine{}
	if err := c.Client.Get(ctx, key, vm); client.IgnoreNotFound(err) != nil {
		return nil, "", err
	}
	trouble := Trouble(vm.Annotations[TroubleKey])
	if trouble == HostLost || trouble == HostLostLong {
		return nil, "", errors.New("virt-handler cannot be reached: no route to host")
	}
	return instance, trouble, nil
}

// SoftReboot asks an instance's guest to reboot, as KubeVirt's subresource of that name does.
func (c *Cluster) SoftReboot(ctx context.Context, key client.ObjectKey) error {
	instance, trouble, err := c.readForGuest(ctx, key)
	if err != nil {
		return err
	}
	features := instance.Spec.Domain.Features
	hasACPI := features == nil || ptr.Deref(features.ACPI.Enabled, true)
	switch {
	case !instance.IsRunning():
		return conflict("virtualmachineinstance", key.Name, "VM is not running")
	case hasCondition(instance, virt.VirtualMachineInstancePaused):
		return conflict("virtualmachineinstance", key.Name, "VMI is paused")
	case !hasACPI && !hasCondition(instance, virt.VirtualMachineInstanceAgentConnected):
		return conflict("virtualmachineinstance", key.Name, "VMI neither have the agent connected nor the ACPI feature enabled")
	case trouble == Hung:
		// SoftRebootVMI in pkg/virt-launcher/virtwrap/manager.go succeeds even if the agent does not answer.
	case c.options.Guests != nil && !endsOnReboot(instance):
		c.options.Guests.Reboot(c.realGuests.diskOf(instance.UID))
	default:
		c.rebootAtOnce(instance)
	}
	return nil
}

// reset has no rule of its own in virt-api. It fails in virt-handler if there is no guest.
func (c *Cluster) reset(ctx context.Context, key client.ObjectKey) error {
	instance, _, err := c.readForGuest(ctx, key)
	if err != nil {
		return err
	}
	if !instance.IsRunning() {
		return fmt.Errorf("failed to reset non-running VMI with phase %s", instance.Status.Phase)
	}
	c.rebootAtOnce(instance)
	return nil
}

// endsOnReboot is the rule of KubeVirt's pkg/virt-launcher/virtwrap/converter/compute/reboot_policy.go.
func endsOnReboot(instance *virt.VirtualMachineInstance) bool {
	return ptr.Deref(instance.Spec.Domain.RebootPolicy, virt.RebootPolicyReboot) == virt.RebootPolicyTerminate
}

func (c *Cluster) rebootAtOnce(instance *virt.VirtualMachineInstance) {
	disk := c.realGuests.diskOf(instance.UID)
	switch {
	case endsOnReboot(instance):
		if disk != "" {
			c.options.Guests.PowerOff(disk)
			c.realGuests.setOff(instance.UID)
		}
		c.patchStatus(instance, "phase", virt.Succeeded)
	case c.options.Guests != nil:
		c.options.Guests.Reset(disk)
	default:
		c.guestOf(instance).reboot(instance.UID)
		c.wake(instance)
	}
}

func (c *Cluster) unpause(ctx context.Context, key client.ObjectKey) error {
	var refusal error
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		instance, _, err := c.readForGuest(ctx, key)
		switch {
		case err != nil:
			return err
		case !instance.IsRunning():
			refusal = conflict("virtualmachineinstance", key.Name, "VMI is not running")
			return nil
		case !hasCondition(instance, virt.VirtualMachineInstancePaused):
			refusal = conflict("virtualmachineinstance", key.Name, "VMI is not paused")
			return nil
		}
		before := instance.DeepCopy()
		removeCondition(instance, virt.VirtualMachineInstancePaused)
		return c.Client.Patch(ctx, instance, changesSince(before))
	})
	return errors.Join(err, refusal)
}

// serveScreenshot shows a black screen, whatever the guest prints.
func (c *Cluster) serveScreenshot(w http.ResponseWriter, r *http.Request, key client.ObjectKey) error {
	// The API server has authorized the subresource "vnc". virt-api then asks about the whole path
	// (pkg/virt-api/rest/authorizer.go).
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: r.Header.Get("X-Remote-User"), Groups: r.Header.Values("X-Remote-Group"),
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "get", Group: virt.SubresourceGroupName, Resource: "virtualmachineinstances", Subresource: "vnc/screenshot",
			Namespace: key.Namespace, Name: key.Name,
		},
	}}
	if err := c.Client.Create(r.Context(), review); err != nil {
		return err
	}
	if !review.Status.Allowed {
		http.Error(w, review.Status.Reason, http.StatusUnauthorized)
		return nil
	}
	// httpGetRequestBinaryHandler in pkg/virt-api/rest/subresource.go answers every failure with 500 and plain text.
	instance, _, err := c.readForGuest(r.Context(), key)
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	case !ptr.Deref(instance.Spec.Domain.Devices.AutoattachGraphicsDevice, true):
		http.Error(w, "No graphics devices are present.", http.StatusInternalServerError)
	case !instance.IsRunning():
		http.Error(w, "VMI is not running", http.StatusInternalServerError)
	default:
		return png.Encode(w, image.NewGray(image.Rect(0, 0, 720, 400)))
	}
	return nil
}

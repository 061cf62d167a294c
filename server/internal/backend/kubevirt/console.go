package kubevirt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	// consoleLogContainer copies the guest's serial console to its own log.
	consoleLogContainer = "guest-console-log"
	// maxLogTransfer bounds what is read to reach the end of a log. By default a kubelet keeps 10 MiB.
	maxLogTransfer = 64 << 20
	pngSignature   = "\x89PNG\r\n\x1a\n"
)

var pods = resource{Version: "v1", Resource: "pods"}

func (f *foundVM) Console(ctx context.Context, limit int) (backend.Console, error) {
	current := f.ownInstance()
	if current == nil {
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "the VM has no instance, and KubeVirt keeps a console only while it has one")
	}
	pod, err := f.launcherPod(ctx, current)
	if err != nil {
		return backend.Console{}, err
	}
	// Earlier releases of KubeVirt have it among the ordinary containers.
	hasLog := slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers),
		func(container corev1.Container) bool { return container.Name == consoleLogContainer })
	if hasLog {
		return f.readLog(ctx, pod, limit)
	}
	return f.screenshot(ctx, current)
}

// launcherPod returns the pod in which an instance runs. Migrations leave others, on other nodes or older.
func (f *foundVM) launcherPod(ctx context.Context, current *instance) (*corev1.Pod, error) {
	list, err := f.site.objects.Resource(pods).Namespace(current.Namespace).List(ctx,
		metav1.ListOptions{LabelSelector: virt.AppLabel + "=virt-launcher," + virt.CreatedByLabel + "=" + string(current.UID)})
	if err != nil {
		return nil, fmt.Errorf("looking for the VM's pod: %w", classify(err))
	}
	var newest *corev1.Pod
	for i := range list.Items {
		pod, err := convert[corev1.Pod](&list.Items[i])
		if err != nil {
			return nil, err
		}
		isOnItsNode := pod.Spec.NodeName != "" && pod.Spec.NodeName == current.Status.NodeName
		isNewer := newest == nil || newest.CreationTimestamp.Before(&pod.CreationTimestamp)
		if isOnItsNode && isNewer && metav1.IsControlledBy(pod, current) {
			newest = pod
		}
	}
	if newest == nil {
		return nil, fault.New(fault.ConsoleUnavailable, "the VM's instance has no pod on a node")
	}
	return newest, nil
}

// readLog returns the end of the pod's console log. A kubelet can only count lines from the end, and its limitBytes
// cuts the end off, so the bytes are counted here.
func (f *foundVM) readLog(ctx context.Context, pod *corev1.Pod, limit int) (backend.Console, error) {
	stream, err := f.site.raw.Get().SetHeader("Accept", "application/json, */*").
		AbsPath("api", "v1", "namespaces", pod.Namespace, pods.Resource, pod.Name, "log").
		Param("container", consoleLogContainer).Param("tailLines", strconv.Itoa(limit+1)).Stream(ctx)
	if apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) || apierrors.IsInternalError(err) {
		// The container has yet to start, the pod has gone, or its kubelet does not answer.
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "the log of pod %s cannot be read: %v", pod.Name, err)
	}
	if err != nil {
		return backend.Console{}, fmt.Errorf("reading the VM's console log: %w", classify(err))
	}
	defer func() { _ = stream.Close() }()
	end := &tail{limit: limit}
	total, err := io.CopyN(end, stream, maxLogTransfer)
	switch {
	case err == nil:
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "the log of pod %s is over the limit of %d MiB", pod.Name, maxLogTransfer>>20)
	case !errors.Is(err, io.EOF):
		return backend.Console{}, classifyLost(err)
	}
	return backend.Console{Log: end.bytes(), Truncated: total > int64(limit)}, nil
}

// tail is a writer that keeps the last limit bytes, in about twice as much memory.
type tail struct {
	limit int
	kept  []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.kept = append(t.kept, data...)
	if len(t.kept) > 2*t.limit {
		t.kept = append(t.kept[:0], t.bytes()...)
	}
	return len(data), nil
}

func (t *tail) bytes() []byte { return t.kept[max(0, len(t.kept)-t.limit):] }

func (f *foundVM) screenshot(ctx context.Context, current *instance) (backend.Console, error) {
	const noLog = "the VM's serial console is not logged"
	switch {
	case !ptr.Deref(current.Spec.Domain.Devices.HasGraphics, true):
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "%s, and it has no graphics device; set logSerialConsole in its template", noLog)
	case current.Status.Phase != virt.Running:
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "%s, and it has no screen while it is not running", noLog)
	}
	// KubeVirt answers a missing right with 401, which would read as a refused login.
	if err := f.site.requireRights(ctx, f.vm.Namespace, screenshotRights); err != nil {
		return backend.Console{}, fmt.Errorf("%s, so Console takes a screenshot: %w", noLog, err)
	}
	stream, err := f.subresourceRequest(http.MethodGet, instances.Resource, "vnc/screenshot").Stream(ctx)
	if apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) || apierrors.IsInternalError(err) {
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "%s, and KubeVirt gives no screenshot: %v", noLog, err)
	}
	if err != nil {
		return backend.Console{}, fmt.Errorf("taking a screenshot: %w", classify(err))
	}
	defer func() { _ = stream.Close() }()
	image, err := io.ReadAll(io.LimitReader(stream, backend.MaxScreenshotBytes+1))
	switch {
	case err != nil:
		return backend.Console{}, classifyLost(err)
	case len(image) > backend.MaxScreenshotBytes:
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "the screenshot is over the limit of %d MiB", backend.MaxScreenshotBytes>>20)
	case !bytes.HasPrefix(image, []byte(pngSignature)):
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "%s, and KubeVirt's screenshot is not a PNG image", noLog)
	}
	return backend.Console{Screenshot: image}, nil
}

package kubevirt

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// An instance runs on Node, unless its VM's last instance was evacuated from there.
const (
	Node      = "node-0"
	OtherNode = "node-1"
)

const consoleLogContainer = "guest-console-log"

// startNodes registers the nodes, and serves their kubelets' logs. The API server finds a kubelet through its Node.
func (c *Cluster) startNodes(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", c.serveLog)
	address, err := c.serve(mux)
	if err != nil {
		return err
	}
	for _, name := range []string{Node, OtherNode} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{virt.NodeSchedulable: "true"}}}
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.Addr().String()}}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port())
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		if err := c.Client.Create(ctx, node); err != nil {
			return err
		}
	}
	return nil
}

// serve runs a server for the API server to call, until the cluster is closed.
func (c *Cluster) serve(handler http.Handler) (netip.AddrPort, error) {
	server, err := loopback.Serve(handler)
	if err != nil {
		return netip.AddrPort{}, err
	}
	c.servers = append(c.servers, server)
	return netip.ParseAddrPort(strings.TrimPrefix(server.URL, "https://"))
}

// Evacuate does to an instance what a drain of its node does: KubeVirt's eviction webhook
// (pkg/virt-api/webhooks/validating-webhook/admitters/pod-eviction-admitter.go) refuses the eviction, and notes the node.
func (c *Cluster) Evacuate(ctx context.Context, namespace, name string) error {
	instance := &virt.VirtualMachineInstance{}
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, instance); err != nil {
		return err
	}
	before := instance.DeepCopy()
	instance.Status.EvacuationNodeName = instance.Status.NodeName
	return c.Client.Patch(ctx, instance, client.MergeFrom(before))
}

// leaveNode notes that an instance has ended. If its node was being drained, that node is cordoned for the next one.
func (g *guestState) leaveNode(instance *virt.VirtualMachineInstance) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if node := instance.Status.EvacuationNodeName; node != "" {
		g.evacuated = node
	}
}

func (g *guestState) nextNode() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.evacuated == Node {
		return OtherNode
	}
	return Node
}

// launcherPod has the parts of an instance's pod that lead to its console log. They are from KubeVirt's
// pkg/virt-controller/services/template.go and serialconsolelog.go.
func launcherPod(instance *virt.VirtualMachineInstance) *corev1.Pod {
	const image = "quay.io/kubevirt/virt-launcher"
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: instance.Namespace, Name: fmt.Sprintf("virt-launcher-%s-%.5s", instance.Name, instance.UID),
			Labels:          map[string]string{virt.AppLabel: "virt-launcher", virt.CreatedByLabel: string(instance.UID)},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(instance, virt.VirtualMachineInstanceGroupVersionKind)},
		},
		Spec: corev1.PodSpec{
			NodeName: instance.Status.NodeName, Containers: []corev1.Container{{Name: "compute", Image: image}},
			// No kubelet would confirm that the pod has stopped.
			TerminationGracePeriodSeconds: new(int64(0)),
		},
	}
	devices := instance.Spec.Domain.Devices
	if ptr.Deref(devices.AutoattachSerialConsole, true) && ptr.Deref(devices.LogSerialConsole, true) {
		pod.Spec.InitContainers = []corev1.Container{{Name: consoleLogContainer, Image: image, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
	}
	return pod
}

// serveLog answers as a kubelet does (ReadLogs in Kubernetes's cri-client/pkg/logs): tailLines chooses where to start, and
// limitBytes then cuts off the end.
func (c *Cluster) serveLog(w http.ResponseWriter, r *http.Request) {
	pod := &corev1.Pod{}
	if err := c.Client.Get(r.Context(), client.ObjectKey{Namespace: r.PathValue("namespace"), Name: r.PathValue("pod")}, pod); err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	owner := metav1.GetControllerOf(pod)
	if owner == nil || r.PathValue("container") != consoleLogContainer {
		return
	}
	log := c.consoleLog(pod.Namespace, owner)
	if count, err := strconv.Atoi(r.URL.Query().Get("tailLines")); err == nil {
		lines := slices.Collect(bytes.Lines(log))
		log = bytes.Join(lines[max(0, len(lines)-count):], nil)
	}
	if count, err := strconv.Atoi(r.URL.Query().Get("limitBytes")); err == nil {
		log = log[:min(len(log), count)]
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = w.Write(log) // The client may have gone.
}

// consoleLog returns what an instance's guest has printed. For a real guest, that includes the earlier instances on its disk.
func (c *Cluster) consoleLog(namespace string, instance *metav1.OwnerReference) []byte {
	if c.options.Guests != nil {
		return c.options.Guests.Console(c.realGuests.diskOf(instance.UID))
	}
	return c.guestNamed(namespace, instance.Name).bootLog(instance.UID)
}

// Print adds text to the console of a VM's simulated guest, which must be on.
func (c *Cluster) Print(namespace, name, text string) {
	g := c.guestNamed(namespace, name)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.log = append(g.log, text...)
}

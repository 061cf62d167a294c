package kubevirt

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// serviceProxy stands in for kube-proxy: a Service's cluster IP leads to the instances that it selects.
type serviceProxy struct {
	cache  client.Reader
	guests guest.Host
}

func (c *Cluster) watchServices(runner manager.Manager) error {
	everything := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{}}
	})
	return builder.ControllerManagedBy(runner).Named("services").
		Watches(&corev1.Service{}, everything).
		Watches(&virt.VirtualMachineInstance{}, everything).
		Complete(serviceProxy{cache: runner.GetCache(), guests: c.options.Guests})
}

func (s serviceProxy) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var services corev1.ServiceList
	if err := s.cache.List(ctx, &services); err != nil {
		return reconcile.Result{}, err
	}
	var instances virt.VirtualMachineInstanceList
	if err := s.cache.List(ctx, &instances); err != nil {
		return reconcile.Result{}, err
	}
	var balancers []guest.Balancer
	for _, service := range services.Items {
		balancers = append(balancers, balancersOf(service, instances.Items)...)
	}
	s.guests.SetBalancers("kubevirt", balancers)
	return reconcile.Result{}, nil
}

func balancersOf(service corev1.Service, instances []virt.VirtualMachineInstance) []guest.Balancer {
	clusterIP, err := netip.ParseAddr(service.Spec.ClusterIP)
	if err != nil || len(service.Spec.Selector) == 0 {
		return nil
	}
	var balancers []guest.Balancer
	for _, port := range service.Spec.Ports {
		balancer := guest.Balancer{Address: withPort(clusterIP, port.Port)}
		for _, instance := range instances {
			if !isEndpoint(instance, service) {
				continue
			}
			if podIP, err := netip.ParseAddr(podIPOf(instance)); err == nil {
				member := guest.Member{Address: withPort(podIP, port.TargetPort.IntVal), Check: readinessCheck(instance.Spec.ReadinessProbe)}
				balancer.Members = append(balancer.Members, member)
			}
		}
		balancers = append(balancers, balancer)
	}
	return balancers
}

// isEndpoint reports whether the instance's pod, which has its labels, is an endpoint of the Service.
func isEndpoint(instance virt.VirtualMachineInstance, service corev1.Service) bool {
	isSelected := instance.Namespace == service.Namespace && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(instance.Labels))
	isUp := instance.IsRunning() && instance.DeletionTimestamp == nil && len(instance.Status.Interfaces) > 0
	return isSelected && isUp
}

// podIPOf returns "" for a guest that is only on Multus networks, and so cannot be reached at its pod's address.
func podIPOf(instance virt.VirtualMachineInstance) string {
	for _, card := range instance.Status.Interfaces {
		isPodNetwork := func(network virt.Network) bool {
			return network.Name == card.Name && (network.Multus == nil || network.Multus.Default)
		}
		if slices.ContainsFunc(instance.Spec.Networks, isPodNetwork) {
			return card.IP
		}
	}
	return ""
}

// readinessCheck does what a kubelet would with the HTTP probe that KubeVirt copies to an instance's pod, with
// Kubernetes's defaults. No other kind of probe is simulated.
func readinessCheck(probe *virt.Probe) *guest.HealthCheck {
	if probe == nil || probe.HTTPGet == nil {
		return nil
	}
	return &guest.HealthCheck{
		Protocol: string(cmp.Or(probe.HTTPGet.Scheme, corev1.URISchemeHTTP)),
		Path:     probe.HTTPGet.Path,
		Status:   http.StatusOK,
		Port:     uint16(probe.HTTPGet.Port.IntVal),
		Interval: time.Duration(cmp.Or(probe.PeriodSeconds, 10)) * time.Second,
		Timeout:  time.Duration(cmp.Or(probe.TimeoutSeconds, 1)) * time.Second,
		Retries:  int(cmp.Or(probe.FailureThreshold, 3)),
	}
}

func withPort(address netip.Addr, port int32) netip.AddrPort {
	return netip.AddrPortFrom(address, uint16(port))
}

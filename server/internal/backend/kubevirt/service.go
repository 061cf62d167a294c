package kubevirt

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// wantedService returns the desired Service. It starts from the existing one, so that fields set by others are kept.
func (f *foundCluster) wantedService(req backend.ClusterRequest) *corev1.Service {
	wanted := req.Spec.GetKubevirt().GetService()
	service := cmp.Or(f.service, &corev1.Service{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ObjectMeta: metav1.ObjectMeta{Name: serviceName(f.key.Name)},
	}).DeepCopy()
	replace := func(all map[string]string, old []string, entries map[string]string) map[string]string {
		kept := map[string]string{}
		maps.Copy(kept, all)
		maps.DeleteFunc(kept, func(key, _ string) bool { return slices.Contains(old, key) })
		maps.Copy(kept, entries)
		return kept
	}
	service.Labels = replace(service.Labels, f.stored.Labels, wanted.GetLabels())
	service.Labels[ownClusterLabel] = f.key.Name
	service.Annotations = replace(service.Annotations, f.stored.Annotations, wanted.GetAnnotations())
	service.Annotations[serviceKey] = backend.Encode(serviceMarks{
		Version: formatVersion, Cluster: f.key.Name, Owner: req.Owner.ID, Tenant: req.Owner.Tenant, Host: wanted.GetHost(),
		Labels: slices.Sorted(maps.Keys(wanted.GetLabels())), Annotations: slices.Sorted(maps.Keys(wanted.GetAnnotations())),
	})

	spec := &service.Spec
	spec.Type = cmp.Or(corev1.ServiceType(wanted.GetType()), corev1.ServiceTypeClusterIP)
	// The selector includes the owner, so that another owner's machine cannot receive the cluster's traffic by using
	// the cluster's name.
	spec.Selector = map[string]string{clusterLabel: f.key.Name, roleLabel: controlPlaneRole, ownerLabel: ownerLabelValue(req.Owner)}
	port := corev1.ServicePort{Name: "api", Protocol: corev1.ProtocolTCP, Port: backend.PortOf(req.Spec), TargetPort: intstr.FromInt32(backend.APIPort)}
	if len(spec.Ports) == 0 {
		spec.Ports = []corev1.ServicePort{port}
	}
	if spec.Type != corev1.ServiceTypeClusterIP {
		port.NodePort = spec.Ports[0].NodePort
	}
	spec.Ports[0] = port
	return service
}

// write creates or updates the Service. A conflict with another worker's write returns BACKEND_BUSY.
func (f *foundCluster) write(ctx context.Context, service *corev1.Service, dryRun []string) error {
	if f.taken {
		return fault.New(fault.NameTaken, "namespace %s already has a Service called %s that Lathe did not make", f.key.Scope, service.Name)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(service)
	if err != nil {
		return err
	}
	client := f.site.objects.Resource(services).Namespace(f.key.Scope)
	raw := &unstructured.Unstructured{Object: fields}
	if f.service == nil {
		raw, err = client.Create(ctx, raw, metav1.CreateOptions{FieldManager: fieldManager, DryRun: dryRun})
	} else {
		raw, err = client.Update(ctx, raw, metav1.UpdateOptions{FieldManager: fieldManager, DryRun: dryRun})
	}
	if err != nil {
		return refusedService(err)
	}
	f.service, err = convert[corev1.Service](raw)
	if err == nil {
		f.stored, _ = decode[serviceMarks](&f.service.ObjectMeta, serviceKey)
	}
	return err
}

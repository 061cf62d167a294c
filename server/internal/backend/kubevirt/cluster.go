package kubevirt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cluster-api-lathe/lathe/internal/sitesettings"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	clusterPath     = backend.ClusterPath + "kubevirt."
	domainLabelPath = clusterPath + "failure_domain_label"
)

// foundCluster is what FindCluster read. The only object that Lathe creates for a cluster is a Service, which may not
// exist.
type foundCluster struct {
	site *site
	key  backend.Key
	// service is nil unless Lathe created it. taken means that someone else's Service has the name, and takenBy is
	// that one's UID.
	service *corev1.Service
	taken   bool
	takenBy string
	stored  serviceMarks
}

func (s *site) Machines(ctx context.Context, scope string, owner backend.Owner) (names []string, err error) {
	list, err := s.headers.Resource(vms).Namespace(scope).List(ctx, metav1.ListOptions{LabelSelector: ownerLabel + "=" + ownerLabelValue(owner)})
	if err != nil {
		return nil, classify(err)
	}
	for _, vm := range list.Items {
		if vm.Labels[machineLabel] == vm.Name && !isRestored(&virtualMachine{ObjectMeta: vm.ObjectMeta}) {
			names = append(names, vm.Name)
		}
	}
	return names, nil
}

func (s *site) FindCluster(ctx context.Context, key backend.Key) (backend.FoundCluster, error) {
	return s.findCluster(ctx, key)
}

func (s *site) findCluster(ctx context.Context, key backend.Key) (*foundCluster, error) {
	f := &foundCluster{site: s, key: key}
	service, err := get[corev1.Service](ctx, s, services, backend.Key{Scope: key.Scope, Name: serviceName(key.Name)})
	if err != nil {
		return nil, err
	}
	if service == nil {
		// Refresh the platform's identity before reporting absence, since the address may now lead to another
		// Kubernetes cluster.
		_, err = s.identify(ctx)
		return f, err
	}
	f.stored, _ = decode[serviceMarks](&service.ObjectMeta, serviceKey)
	f.taken = f.stored.Cluster != key.Name
	_, hasMarks := service.Annotations[serviceKey]
	switch {
	case !f.taken:
		f.service = service
	case service.Labels[ownClusterLabel] != key.Name:
		f.takenBy = string(service.UID)
	case hasMarks:
		return nil, fault.New(fault.BackendError, "the %s annotation of %s is damaged", serviceKey, f.describeService())
	default:
		return nil, backend.MarksRemoved(f.describeService())
	}
	return f, nil
}

func (f *foundCluster) describeService() string {
	return "Service " + f.key.Scope + "/" + serviceName(f.key.Name)
}

func (f *foundCluster) Origin() backend.Origin {
	if f.service == nil {
		return backend.Origin{}
	}
	return backend.Origin{UID: string(f.service.UID), Created: f.service.CreationTimestamp.Time}
}

func (f *foundCluster) WithoutMarks(uid string) string {
	if f.taken && f.takenBy == uid {
		return f.describeService()
	}
	return ""
}

// Copies returns none: a cluster's Service is found by its name, so a copy under another is never taken for it.
func (*foundCluster) Copies() []string { return nil }

func (f *foundCluster) Owner() (backend.Owner, bool) {
	return backend.Owner{ID: f.stored.Owner, Tenant: f.stored.Tenant}, f.service != nil
}

func (f *foundCluster) Ensure(ctx context.Context, req backend.ClusterRequest) (report backend.Cluster, err error) {
	bad := slices.Concat(checkCluster(req.Spec), checkClusterBounds(req.Bounds, req.Spec))
	if err := bad.Err(fault.InvalidSpec); err != nil {
		return report, err
	}
	report.SiteSettings = map[string]string{sitesettings.Namespace: f.key.Scope, sitesettings.ClusterName: f.key.Name}
	report.FailureDomains, err = f.site.failureDomains(ctx, req.Spec.GetKubevirt().GetFailureDomainLabel())
	if err != nil {
		return report, err
	}
	// A Service that was made earlier stays until Delete, since nodes may still use it.
	report.Endpoint = backend.OwnEndpoint(req.Spec)
	if report.Endpoint != nil {
		return report, nil
	}
	if err := checkScope(req.Bounds, f.key.Scope); err != nil && f.service == nil {
		return report, err
	}
	wanted := f.service
	if req.Spec != nil {
		wanted = f.wantedService(req)
	}
	switch {
	case f.service != nil && f.service.DeletionTimestamp != nil:
		report.Reason = backend.ReasonRemoving
		report.Message = "Service " + wanted.Name + " is being removed"
		return report, nil
	case equality.Semantic.DeepEqual(wanted, f.service):
	case req.ReadOnly:
		report.Reason = backend.ReasonWaitingForEndpoint
		report.Message = "Service " + wanted.Name + " is not in step with the spec; call Ensure"
		return report, nil
	default:
		if err := f.write(ctx, wanted, nil); err != nil {
			return report, err
		}
	}
	report.Endpoint = f.endpoint()
	if report.Endpoint == nil {
		report.Reason = backend.ReasonWaitingForEndpoint
		report.Message = "Service " + wanted.Name + " has no load balancer's address yet; the cluster needs a controller that gives one"
	}
	return report, nil
}

func checkCluster(spec *lathev1.ClusterSpec) (bad fault.Fields) {
	wanted := spec.GetKubevirt()
	if wanted.GetService() != nil && backend.OwnEndpoint(spec) != nil {
		bad.Add(clusterPath+"service", "is not made when the endpoint has a host; for a name that leads to it, use service.host")
	}
	if label := wanted.GetFailureDomainLabel(); label != "" && len(validation.IsQualifiedName(label)) > 0 {
		bad.Add(domainLabelPath, "must be a label's key")
	}
	for kind, entries := range map[string]map[string]string{"labels": wanted.GetService().GetLabels(), "annotations": wanted.GetService().GetAnnotations()} {
		for key, value := range entries {
			problems := validation.IsQualifiedName(key)
			if kind == "labels" {
				problems = append(problems, validation.IsValidLabelValue(value)...)
			}
			if strings.HasPrefix(key, keyPrefix) {
				problems = []string{"is Lathe's to set"}
			}
			if len(problems) > 0 {
				bad.Add(fmt.Sprintf("%sservice.%s[%q]", clusterPath, kind, key), "%s", problems[0])
			}
		}
	}
	slices.SortFunc(bad, func(a, b fault.Field) int { return strings.Compare(a.Path, b.Path) })
	return bad
}

func (s *site) failureDomains(ctx context.Context, label string) (domains []*lathev1.FailureDomain, err error) {
	if label == "" {
		return nil, nil
	}
	list, err := s.headers.Resource(nodes).List(ctx, metav1.ListOptions{LabelSelector: label})
	if err != nil {
		return nil, classify(err)
	}
	values := map[string]bool{}
	for _, node := range list.Items {
		values[node.Labels[label]] = true
	}
	delete(values, "")
	for _, value := range slices.Sorted(maps.Keys(values)) {
		domains = append(domains, &lathev1.FailureDomain{Name: value, ControlPlane: true, Attributes: map[string]string{label: value}})
	}
	return domains, nil
}

// endpoint returns nil while the Service has no address.
func (f *foundCluster) endpoint() *lathev1.Endpoint {
	spec := f.service.Spec
	if len(spec.Ports) == 0 {
		return nil
	}
	host := spec.ClusterIP
	port := spec.Ports[0].Port
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		ingress := f.service.Status.LoadBalancer.Ingress
		if len(ingress) == 0 {
			return nil
		}
		host = cmp.Or(ingress[0].IP, ingress[0].Hostname)
	} else if spec.Type == corev1.ServiceTypeNodePort && f.stored.Host != "" {
		port = spec.Ports[0].NodePort
	}
	if host == "" {
		return nil
	}
	return &lathev1.Endpoint{Host: cmp.Or(f.stored.Host, host), Port: port}
}

func (f *foundCluster) Delete(ctx context.Context, _ backend.Owner) (string, error) {
	if f.service == nil {
		return "", nil
	}
	left := "removing Service " + f.service.Name
	if f.service.DeletionTimestamp != nil {
		return left + ", which waits for: " + strings.Join(f.service.Finalizers, ", "), nil
	}
	return left, classify(f.site.remove(ctx, services, f.service))
}

// refusedService reports a Service that the API server rejects as invalid as an error in the spec's service field. It
// classifies other errors as usual.
func refusedService(err error) error {
	if apierrors.IsInvalid(err) {
		return fault.Invalid(fault.InvalidSpec, clusterPath+"service", "%v", err)
	}
	return classify(err)
}

package kubevirt

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantities "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// measure fills in a VM's capacity, with KubeVirt's order of precedence: the instance type, then the guest's own
// settings, then its pod's resources.
func measure(capacity *lathev1.Capacity, instance, instanceType tree) {
	domain := instance.at("domain")
	cpu := domain.at("cpu")
	requests := domain.at("resources", "requests")
	limits := domain.at("resources", "limits")
	topology := 0.0
	// KubeVirt takes a zero for a number that is not set.
	if cpu.amount("cores") > 0 || cpu.amount("sockets") > 0 || cpu.amount("threads") > 0 {
		topology = max(cpu.amount("cores"), 1) * max(cpu.amount("sockets"), 1) * max(cpu.amount("threads"), 1)
	}
	cpus := cmp.Or(instanceType.at("cpu").amount("guest"), topology, limits.amount("cpu"), requests.amount("cpu"))
	memory := cmp.Or(instanceType.at("memory").amount("guest"), domain.at("memory").amount("guest"), requests.amount("memory"), limits.amount("memory"))
	if memory > 0 && cpus == 0 {
		cpus = 1
	}
	whole := func(amount float64) int32 { return int32(min(max(amount, 0), math.MaxInt32)) }
	capacity.Cpus = whole(math.Ceil(cpus))
	capacity.MemoryMib = whole(memory / (1 << 20))
	capacity.Gpus = whole(float64(len(instanceType.items("gpus")) + len(domain.at("devices").items("gpus"))))
	capacity.Architecture = cmp.Or(instance.text("architecture"), instance.at("nodeSelector").text("kubernetes.io/arch"))
}

func sizeOf(instance, instanceType tree) backend.Size {
	var capacity lathev1.Capacity
	measure(&capacity, instance, instanceType)
	return backend.Size{CPUs: capacity.GetCpus(), MemoryMiB: capacity.GetMemoryMib()}
}

// size returns the machine's size without a request. KubeVirt writes an instance type's values into the instance, and
// not into the VM, so a VM without an instance has them only in its annotation.
func (p parts) size() backend.Size {
	var running backend.Size
	if current := p.ownInstance(); current != nil {
		running = current.Spec.Size
	}
	stored, _ := decode[backend.Size](&p.vm.ObjectMeta, sizeKey)
	return cmp.Or(running, stored, p.vm.Spec.Template.Spec.Size)
}

// admit holds a new VM to its tenant's quota. If an instance type gives the size, it also stores that on the VM.
func (s *site) admit(ctx context.Context, req backend.CreateRequest, vm *unstructured.Unstructured) error {
	spec := tree{fields: vm.Object, path: templatePath}.at("spec")
	if !spec.has("instancetype") {
		return req.Admit(sizeOf(spec.at("template", "spec"), tree{}))
	}
	size, err := s.instanceTypeSize(ctx, spec.at("instancetype"), req.Scope)
	switch {
	case err == nil:
		annotations := vm.GetAnnotations()
		annotations[sizeKey] = backend.Encode(size)
		vm.SetAnnotations(annotations)
	case req.Reserve != nil:
		return err
	}
	// Without a quota, a size that cannot be read is left for the instance to show.
	return req.Admit(size)
}

func (s *site) instanceTypeSize(ctx context.Context, matcher tree, scope string) (backend.Size, error) {
	name := matcher.text("name")
	if matcher.has("revisionName") || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return backend.Size{}, fault.Invalid(fault.InvalidSpec, matcher.path,
			"must have the name of an instance type and no revisionName, because the tenant's quota needs the machine's size")
	}
	kind, namespace := presetKind(matcher, "instancetypes", scope)
	found, err := s.objects.Resource(kind).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return backend.Size{}, fault.Invalid(fault.InvalidSpec, matcher.pathTo("name"), "%v", err)
	}
	if err != nil {
		return backend.Size{}, fmt.Errorf("reading the instance type, whose size the tenant's quota needs: %w", classify(err))
	}
	return sizeOf(tree{}, tree{fields: found.Object}.at("spec")), nil
}

// presetKind returns where an instance type or a preference is. If the matcher has no kind, KubeVirt uses the
// cluster-scoped one.
func presetKind(matcher tree, plural, scope string) (kind resource, namespace string) {
	kind = resource{Group: "instancetype.kubevirt.io", Version: "v1beta1", Resource: "virtualmachinecluster" + plural}
	if named := strings.ToLower(matcher.text("kind")); named != "" && !strings.Contains(named, "cluster") {
		kind.Resource = "virtualmachine" + plural
		namespace = scope
	}
	return kind, namespace
}

// unknownAmount stands for a quantity that is too long to read. KubeVirt will still use it, so measure must not take
// another field in its place, and reports no size.
const unknownAmount = -1

// amount reads a number or a Kubernetes quantity. It returns unknownAmount for a very long one, and zero for anything else.
func (t tree) amount(key string) float64 {
	switch value := t.fields[key].(type) {
	case float64:
		return value
	case string, int64:
		// A long exponent would take minutes to parse.
		text := fmt.Sprint(value)
		if len(text) > 20 || longExponent.MatchString(text) {
			return unknownAmount
		}
		quantity, _ := quantities.ParseQuantity(text)
		return quantity.AsApproximateFloat64()
	}
	return 0
}

var longExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3}`)

package kubevirt

import (
	"cmp"
	"fmt"
	"math"
	"regexp"

	quantities "k8s.io/apimachinery/pkg/api/resource"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// measure fills in a VM's capacity, with KubeVirt's order of precedence: the instance type, then the guest's own
// settings, then its pod's resources.
func measure(capacity *lathev1.Capacity, instance, instanceType tree) {
	domain := instance.at("domain")
	cpu := domain.at("cpu")
	requests := domain.at("resources", "requests")
	limits := domain.at("resources", "limits")
	topology := 0.0
	if cpu.has("cores") || cpu.has("sockets") || cpu.has("threads") {
		topology = max(cpu.amount("cores"), 1) * max(cpu.amount("sockets"), 1) * max(cpu.amount("threads"), 1)
	}
	cpus := cmp.Or(instanceType.at("cpu").amount("guest"), topology, limits.amount("cpu"), requests.amount("cpu"))
	memory := cmp.Or(instanceType.at("memory").amount("guest"), domain.at("memory").amount("guest"), requests.amount("memory"), limits.amount("memory"))
	if memory > 0 {
		cpus = max(cpus, 1)
	}
	whole := func(amount float64) int32 { return int32(min(max(amount, 0), math.MaxInt32)) }
	capacity.Cpus = whole(math.Ceil(cpus))
	capacity.MemoryMib = whole(memory / (1 << 20))
	capacity.Gpus = whole(float64(len(instanceType.items("gpus")) + len(domain.at("devices").items("gpus"))))
	capacity.Architecture = cmp.Or(instance.text("architecture"), instance.at("nodeSelector").text("kubernetes.io/arch"))
}

// amount reads a number or a Kubernetes quantity. It returns zero for anything else.
func (t tree) amount(key string) float64 {
	switch value := t.fields[key].(type) {
	case float64:
		return value
	case string, int64:
		// A long exponent would take minutes to parse.
		if text := fmt.Sprint(value); len(text) <= 20 && !longExponent.MatchString(text) {
			quantity, _ := quantities.ParseQuantity(text)
			return quantity.AsApproximateFloat64()
		}
	}
	return 0
}

var longExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3}`)

package oci

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// These go by a shape's name, so that a launch needs no list of shapes, and is the same on every worker.
var (
	flexibleShape = regexp.MustCompile(`\.(Flex|Generic)$`)
	armShape      = regexp.MustCompile(`\.(A[0-9]+|Ampere)\.`)
	// An OCPU is two of the guest's CPUs, except on A1, for which Ampere.Generic is another name.
	singleThreaded = regexp.MustCompile(`\.(A1|Ampere)\.`)
)

func (b *builder) setShape() {
	b.image = b.only(specPath+"image", imageKind, b.spec.GetImage())
	b.launch.Shape = new(b.spec.GetShape())
	size := b.spec.GetShapeConfig()
	b.launch.ShapeConfig = optional(core.LaunchInstanceShapeConfigDetails{
		Ocpus: optional(b.ocpus()), MemoryInGBs: optional(float32(size.GetMemoryGb())), Nvmes: optional(int(size.GetNvmes())),
		BaselineOcpuUtilization: core.LaunchInstanceShapeConfigDetailsBaselineOcpuUtilizationEnum(size.GetBaselineOcpuUtilization()),
	})
}

// ocpus returns the OCPUs to ask for, or zero to leave them out. OCI refuses a flexible shape without a size, so that
// defaults to the two CPUs that kubeadm needs.
func (b *builder) ocpus() float32 {
	given := b.spec.GetShapeConfig().GetOcpus()
	switch {
	case given != 0 || b.format == firstFormat || !flexibleShape.MatchString(b.spec.GetShape()):
		return float32(given)
	case singleThreaded.MatchString(b.spec.GetShape()):
		return 2
	default:
		return 1
	}
}

func isFlexible(shape core.Shape) bool { return shape.OcpuOptions != nil && shape.MemoryOptions != nil }

// sizeOn returns the OCPUs and the memory that the instance will have.
func (b *builder) sizeOn(shape core.Shape) (ocpus, memoryGB float32) {
	if !isFlexible(shape) {
		return value(shape.Ocpus), value(shape.MemoryInGBs)
	}
	ocpus = cmp.Or(b.ocpus(), value(shape.Ocpus))
	return ocpus, cmp.Or(float32(b.spec.GetShapeConfig().GetMemoryGb()), ocpus*value(shape.MemoryOptions.DefaultPerOcpuInGBs))
}

// checkSize refuses a size that the shape cannot have. A fixed shape may state its own.
func (b *builder) checkSize(shape core.Shape) {
	name := value(shape.Shape)
	wanted := b.spec.GetShapeConfig()
	ocpus, memory := b.sizeOn(shape)
	if !isFlexible(shape) {
		if wanted.GetOcpus() != 0 && float32(wanted.GetOcpus()) != ocpus {
			b.refuse("shape_config.ocpus", "must be %g or left out, since %s has a fixed size", ocpus, name)
		}
		if wanted.GetMemoryGb() != 0 && float32(wanted.GetMemoryGb()) != memory {
			b.refuse("shape_config.memory_gb", "must be %g or left out, since %s has a fixed size", memory, name)
		}
		return
	}
	cores := shape.OcpuOptions
	limits := shape.MemoryOptions
	least := max(value(limits.MinInGBs), ocpus*value(limits.MinPerOcpuInGBs))
	most := min(value(limits.MaxInGBs), ocpus*value(limits.MaxPerOcpuInGBs))
	switch {
	case b.ocpus() < value(cores.Min) || b.ocpus() > value(cores.Max):
		b.refuse("shape_config.ocpus", "must be from %g to %g on %s", value(cores.Min), value(cores.Max), name)
	case wanted.GetMemoryGb() != 0 && most > 0 && (memory < least || memory > most):
		b.refuse("shape_config.memory_gb", "must be from %g to %g with %g OCPUs", least, most, ocpus)
	}
}

// checkVnicCount refuses more VNICs than the instance can have. OCI would launch it, and then refuse to attach them.
func (b *builder) checkVnicCount(shape core.Shape) {
	ocpus, _ := b.sizeOn(shape)
	limit := value(shape.MaxVnicAttachments)
	if options := shape.MaxVnicAttachmentOptions; options != nil {
		forOCPUs := min(ocpus*value(options.DefaultPerOcpu), value(options.Max))
		limit = max(value(options.Min), int(forOCPUs))
	}
	if limit > 0 && len(b.spec.GetSecondaryVnics()) >= limit {
		b.refuse("secondary_vnics", "may be at most %d on %s with %g OCPUs", limit-1, value(shape.Shape), ocpus)
	}
}

func (b *builder) measure(shape core.Shape, capacity *lathev1.Capacity) {
	size := b.guestSizeOn(shape)
	capacity.Cpus = size.CPUs
	capacity.MemoryMib = size.MemoryMiB
	capacity.Architecture = architectureOf(value(shape.Shape))
	capacity.Gpus = int32(value(shape.Gpus))
}

func architectureOf(shape string) string {
	if armShape.MatchString(shape) && !strings.Contains(shape, ".GPU") {
		return "arm64"
	}
	return "amd64"
}

package oci

import (
	"encoding/json"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// guestSize converts OCI's units to what a guest sees. multiThreading is nil for the shape's default.
func guestSize(shape string, ocpus, memoryGB float32, multiThreading *bool) backend.Size {
	cpus := ocpus
	if !singleThreaded.MatchString(shape) && (multiThreading == nil || *multiThreading) {
		cpus *= 2
	}
	return backend.Size{CPUs: int32(cpus), MemoryMiB: int32(memoryGB * 1024)}
}

// sizeOf returns the size that an instance has now.
func sizeOf(raw core.Instance) backend.Size {
	// The SDK has a type for each platform, and no method that reads this setting.
	var platform struct {
		MultiThreading *bool `json:"isSymmetricMultiThreadingEnabled"`
	}
	if raw.PlatformConfig != nil {
		_ = json.Unmarshal([]byte(backend.Encode(raw.PlatformConfig)), &platform) // It has just been encoded.
	}
	config := value(raw.ShapeConfig)
	return guestSize(value(raw.Shape), value(config.Ocpus), value(config.MemoryInGBs), platform.MultiThreading)
}

// guestSizeOn returns the size that the spec's instance will have.
func (b *builder) guestSizeOn(shape core.Shape) backend.Size {
	ocpus, memory := b.sizeOn(shape)
	var multiThreading *bool
	if platform := b.spec.GetPlatformConfig(); platform != nil {
		multiThreading = platform.SymmetricMultiThreading
	}
	return guestSize(value(shape.Shape), ocpus, memory, multiThreading)
}

// admit counts the machine against its tenant's quota. Only the list of shapes has a fixed shape's size, and a flexible
// one's default memory.
func (b *builder) admit() error {
	if b.req.Reserve == nil {
		return nil
	}
	shape, err := b.offered("", "")
	if err != nil {
		return err
	}
	if shape.Shape == nil {
		return fault.Invalid(fault.InvalidSpec, specPath+"shape", notOffered, b.spec.GetShape())
	}
	return b.req.Admit(b.guestSizeOn(shape))
}

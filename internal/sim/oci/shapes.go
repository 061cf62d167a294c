package oci

import (
	"cmp"
	"maps"
)

// An instance may have one VNIC for each OCPU, within these bounds.
const (
	minVnics = 2
	maxVnics = 24
)

// shapes returns the shapes that an availability domain has for an image. An empty domain or a nil image matches all.
func (c *Cloud) shapes(domain string, image *resource) (shapes []Doc) {
	flexible := func(name, processor string, ocpus, perOCPU int) Doc {
		return Doc{
			"shape": name, "processorDescription": processor, "isFlexible": true, "ocpus": 1, "memoryInGBs": perOCPU,
			"ocpuOptions":   Doc{"min": 1, "max": ocpus},
			"memoryOptions": Doc{"minInGBs": 1, "maxInGBs": 1024, "defaultPerOcpuInGBs": perOCPU, "minPerOcpuInGBs": 1, "maxPerOcpuInGBs": 64},
			// maxVnicAttachments is the figure for one OCPU, and the options say how it grows
			// (oracle/karpenter-provider-oci#20).
			"maxVnicAttachments": minVnics, "maxVnicAttachmentOptions": Doc{"min": minVnics, "max": maxVnics, "defaultPerOcpu": 1},
		}
	}
	if image == nil || image.Text("displayName") == ARMImage {
		shapes = append(shapes, flexible(ARMShape, "3.0 GHz Ampere® Altra™", 80, 6))
	}
	if image == nil || image.Text("displayName") != ARMImage {
		shapes = append(shapes, flexible(Shape, "2.4 GHz AMD EPYC™ 9J14 (Genoa)", 94, 12))
		// Only the first domain has GPUs.
		if domain == "" || domain == c.Domains()[0] {
			shapes = append(shapes, Doc{
				"shape": FixedShape, "processorDescription": "2.6 GHz Intel® Xeon®", "ocpus": 15, "memoryInGBs": 240, "gpus": 1, "maxVnicAttachments": 15,
			})
		}
	}
	return shapes
}

func (c *Cloud) listShapes(r *request) *answer {
	query := r.URL.Query()
	image := c.get("images", query.Get("imageId"))
	unknownImage := query.Has("imageId") && image == nil
	if !c.hasCompartment(query.Get("compartmentId")) || unknownImage {
		return unseen()
	}
	return c.page(r, c.shapes(query.Get("availabilityDomain"), image))
}

// checkSize compares a launch's shapeConfig, which may be nil, with its shape.
func checkSize(shape, size Doc) *answer {
	if shape["isFlexible"] == nil {
		// A fixed shape may state its own size, as cluster-api-provider-oci's end-to-end test does with BM.Standard2.52
		// (test/e2e/data/infrastructure-oci/v1beta2/cluster-template-bare-metal/md.yaml).
		for _, key := range []string{"ocpus", "memoryInGBs"} {
			if size[key] != nil && size.Text(key) != shape.Text(key) {
				return invalid("Invalid ShapeConfig: %s must be %s on %s.", key, shape.Text(key), shape.Text("shape"))
			}
		}
		return nil
	}
	// The SDK promises a default, but this is what users get (oracle/terraform-provider-oci#2001).
	if size == nil {
		return invalid("Invalid ShapeConfig: null (Cannot launch flexible instance without ShapeConfig)")
	}
	// The bounds are those that ListShapes gives (SDK core/shape_ocpu_options.go, core/shape_memory_options.go).
	ocpus := cmp.Or(number(size, "ocpus"), number(shape, "ocpus"))
	memory := number(size, "memoryInGBs")
	limits := shape.At("memoryOptions")
	mostMemory := min(number(limits, "maxInGBs"), ocpus*number(limits, "maxPerOcpuInGBs"))
	leastMemory := ocpus * number(limits, "minPerOcpuInGBs")
	switch {
	case ocpus > number(shape.At("ocpuOptions"), "max"):
		return invalid("Invalid ShapeConfig: %s cannot have %d OCPUs.", shape.Text("shape"), ocpus)
	case memory != 0 && (memory < leastMemory || memory > mostMemory):
		return invalid("Invalid ShapeConfig: %d OCPUs cannot have %d GB.", ocpus, memory)
	}
	return nil
}

// sizeOf returns the shapeConfig of a launch's instance. It has the whole size, whatever the launch left out (SDK
// core/instance_shape_config.go).
func (c *Cloud) sizeOf(launch Doc) Doc {
	size := Doc{}
	maps.Copy(size, launch.At("shapeConfig"))
	for _, shape := range c.shapes("", nil) {
		if shape["shape"] != launch["shape"] {
			continue
		}
		ocpus := cmp.Or(number(size, "ocpus"), number(shape, "ocpus"))
		defaultMemory := ocpus * number(shape.At("memoryOptions"), "defaultPerOcpuInGBs")
		size["ocpus"] = ocpus
		size["memoryInGBs"] = cmp.Or(number(size, "memoryInGBs"), defaultMemory, number(shape, "memoryInGBs"))
	}
	return size
}

// vnicLimit returns how many VNICs an instance may have (SDK core/shape_max_vnic_attachment_options.go).
func (c *Cloud) vnicLimit(instance *resource) int {
	for _, shape := range c.shapes("", nil) {
		if shape.Text("shape") == instance.Text("shape") && shape["isFlexible"] == nil {
			return number(shape, "maxVnicAttachments")
		}
	}
	return min(max(number(instance.At("shapeConfig"), "ocpus"), minVnics), maxVnics)
}

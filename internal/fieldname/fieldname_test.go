package fieldname

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestEveryFieldGetsItsJSONName(t *testing.T) {
	t.Parallel()
	count := 0
	protoregistry.GlobalFiles.RangeFilesByPackage("lathe.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Messages().Len() {
			message := file.Messages().Get(i)
			for j := range message.Fields().Len() {
				field := message.Fields().Get(j)
				assert.Equal(t, field.JSONName(), Names{}.Path(string(field.Name())), field.FullName())
				count++
			}
		}
		return true
	})
	assert.Greater(t, count, 300)
}

func TestPath(t *testing.T) {
	t.Parallel()
	names := Names{Paths: map[string]string{"spec": "", "spec.endpoint": "controlPlaneEndpoint", "machines[1]": "workers[0]"}}
	for path, want := range map[string]string{
		"spec":                                 "",
		"spec.vsphere.memory_mib":              "vsphere.memoryMiB",
		"spec.oci.volumes[0].size_gb":          "oci.volumes[0].sizeGB",
		"spec.endpoint.host":                   "controlPlaneEndpoint.host",
		"machines[1].spec.failure_domain":      "workers[0].spec.failureDomain",
		"machines[10].spec.failure_domain":     "machines[10].spec.failureDomain",
		`spec.oci.freeform_tags["a].size_gb"]`: `oci.freeformTags["a].size_gb"]`,
		"spec.oci.extended_metadata.size_gb":   "oci.extendedMetadata.size_gb",
		"spec.vsphere.99":                      "vsphere.99",
		"spec[unclosed":                        "spec[unclosed",
	} {
		assert.Equal(t, want, names.Path(path))
	}
}

func TestText(t *testing.T) {
	t.Parallel()
	names := Names{
		Paths:   map[string]string{"cluster": "the cluster", "cluster.spec": "spec"},
		Written: Words([]byte("{device_id: 1, subnet: control_plane}")),
	}
	for text, want := range map[string]string{
		"needs both vendor_id and device_id, or vgpu_profile.": "needs both vendorId and device_id, or vgpuProfile.",
		"not among cluster.spec.vsphere.failure_domains: [a]":  "not among spec.vsphere.failureDomains: [a]",
		`spec.vsphere.extra_config["a b_c"]: is disk_gib`:      `spec.vsphere.extraConfig["a b_c"]: is diskGiB`,
	} {
		assert.Equal(t, want, names.Text(text))
	}
	for _, text := range []string{
		"subnet control_plane of the cluster is private",
		`pool "resource_pool" or "a \" memory_mib" was not found`,
		"open /etc/lathe/ca_file: no such file, nor ca_file.pem or my-ca_file",
		"no node has cluster.x-k8s.io/failure_domain=control_plane",
		"cloud-init has no write_files",
		"The name 'resource_pool' already exists.",
	} {
		assert.Equal(t, text, names.Text(text))
	}
}

func TestFinding(t *testing.T) {
	t.Parallel()
	names := Names{Paths: map[string]string{"machines[2].spec": "spec.template.spec", "site": "spec.site"}}
	got := names.Finding(&lathev1.Finding{
		Field: "machines[2].spec.vsphere.disk_gib", Message: "needs spec.vsphere.clone_mode", Advice: "Use clone_mode Full.",
	})
	assert.Equal(t, "spec.template.spec.vsphere.diskGiB", got.GetField())
	assert.Equal(t, "needs spec.template.spec.vsphere.cloneMode", got.GetMessage())
	assert.Equal(t, "Use cloneMode Full.", got.GetAdvice())

	const fromKubeVirt = "spec.template.spec.volumes[0] must have exactly one source type set"
	got = names.Finding(&lathev1.Finding{Field: "machines[2].spec.kubevirt.virtual_machine_template", Message: fromKubeVirt})
	assert.Equal(t, fromKubeVirt, got.GetMessage())

	got = names.Finding(&lathev1.Finding{Field: "site.compartment_id", Message: "was not found"})
	assert.Equal(t, "spec.site", got.GetField())
	assert.Equal(t, "compartmentId: was not found", got.GetMessage())
}

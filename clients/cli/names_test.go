package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestErrorsNameFieldsAsTheUserWroteThem(t *testing.T) {
	s := newShell(t)
	const (
		camel = "vsphere: {template: ubuntu-2404, memoryMiB: 1001}"
		snake = "vsphere: {template: ubuntu-2404, memory_mib: 1001}"
	)
	for _, c := range []struct{ command, stdin, want string }{
		{"machine create a -f -", camel, "INVALID_SPEC: vsphere.memoryMiB: must be a multiple of 4\n"},
		{"machine create a -f -", snake, "INVALID_SPEC: vsphere.memory_mib: must be a multiple of 4\n"},
		{"machine create a -f -", "spec: {" + camel + "}", "INVALID_SPEC: spec.vsphere.memoryMiB: "},
		{"machine create a -f -", "vsphere: {template: t, diskGiB: big}", "standard input:1: vsphere.diskGiB: needs a whole number"},
		{"machine create a -f -", "vsphere: {template: t, diskGiB: -1}", "standard input:1: vsphere.diskGiB: must be"},
		{
			"machine create a -f -", "vsphere: {template: ubuntu-2404, pciDevices: [{vendor_id: 1}]} # vgpu_profile",
			"vsphere.pciDevices[0]: needs both vendor_id and deviceId, or vgpuProfile",
		},
		{"machine create a -f -", "vsphere: {template: ubuntu-2404, resourcePool: memory_mib}", `"memory_mib" was not found`},
		{"machine create a --scope x -f -", spec, "INVALID_REQUEST: --scope: "},
		{"machine create a -f -", "{ref: {scope: x}, spec: {" + spec + "}}", "INVALID_REQUEST: ref.scope: "},
		{"machine get A --site vsphere", "", "INVALID_REQUEST: NAME: must be a DNS label"},
		{"cluster ensure a -f -", "vsphere: {failureDomains: [{name: a, computeCluster: x}]}", " vsphere.failureDomains[0].computeCluster: "},
		{"validate -f -", camel, " vsphere.memoryMiB: must be a multiple of 4\n"},
		{"validate -f -", "spec: {" + snake + "}", " spec.vsphere.memory_mib: must be a multiple of 4\n"},
		{"validate -f -", "vsphere: {failure_domains: [{name: a, computeCluster: x}]}", " vsphere.failure_domains[0].computeCluster: "},
		{"validate -f -", "machines: [{spec: {" + snake + "}}, {spec: {" + camel + "}}]", " machines[0].spec.vsphere.memory_mib: "},
		{"validate -f -", "machines: [{spec: {" + snake + "}}, {spec: {" + camel + "}}]", " machines[1].spec.vsphere.memoryMiB: "},
		// Programs get the worker's own names.
		{"validate -f - -o json", camel, `"field": "machines[0].spec.vsphere.memory_mib"`},
	} {
		out, problem := s.run(2, c.command, c.stdin)
		assert.Contains(t, out+problem, c.want, "%s < %s", c.command, c.stdin)
	}
}

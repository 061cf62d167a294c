package target

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/descriptorpb"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/fieldname"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Names says where a LatheMachine or a LatheCluster has the fields of a call about it. The blocks are those in the call.
// The site's path does not start with "spec", since a machine's site may be in its LatheCluster.
func Names(blocks ...infrav1.Blocks) fieldname.Names {
	var texts [][]byte
	for _, b := range blocks {
		for _, block := range b {
			texts = append(texts, block)
		}
	}
	paths := map[string]string{
		"ref.name":              "metadata.name",
		"ref.site":              "site.name",
		"ref.scope":             "spec.scope",
		"ref.tenant":            "metadata.namespace",
		"handle":                "spec.binding.handle",
		"inline_site":           "site",
		"spec.endpoint":         "spec.controlPlaneEndpoint",
		"spec.failure_domain":   "the Machine's spec.failureDomain",
		"cluster.spec":          "the LatheCluster's spec",
		"cluster.spec.endpoint": "the LatheCluster's spec.controlPlaneEndpoint",
		"bootstrap.check":       "spec.sshCheck",
		"bootstrap.check.ssh":   "spec.sshCheck",
		"bootstrap.data":        "the bootstrap Secret's value",
		"bootstrap.format":      "the bootstrap Secret's format",
	}
	addSecretKeys(paths)
	return fieldname.Names{Paths: paths, Written: fieldname.Words(texts...)}
}

// addSecretKeys names an inline site's credentials by their keys in the Secret, since no object has them.
func addSecretKeys(paths map[string]string) {
	choices := (&lathev1.InlineSite{}).ProtoReflect().Descriptor().Fields()
	for i := range choices.Len() {
		choice := choices.Get(i)
		fields := choice.Message().Fields()
		for j := range fields.Len() {
			field := fields.Get(j)
			if field.Options().(*descriptorpb.FieldOptions).GetDebugRedact() {
				path := fmt.Sprintf("inline_site.%s.%s", choice.Name(), field.Name())
				paths[path] = "key " + strings.TrimSuffix(field.JSONName(), "Data") + " of the site's Secret"
			}
		}
	}
}

// MachineNames is like Names, and also names each address from a pool. A call has those after the spec's own.
func MachineNames(spec infrav1.LatheMachineSpec) fieldname.Names {
	names := Names(spec.Blocks)
	for i := range spec.AddressesFromPools {
		sent := fmt.Sprintf("spec.static_addresses[%d]", len(spec.StaticAddresses)+i)
		pool := fmt.Sprintf("spec.addressesFromPools[%d]", i)
		names.Paths[sent] = pool
		names.Paths[sent+".address"] = "the address from " + pool
		names.Paths[sent+".gateway"] = "the gateway from " + pool
	}
	if len(spec.StaticAddresses) == 0 {
		names.Paths["spec.static_addresses"] = "spec.addressesFromPools"
	}
	return names
}

package machines

import (
	"fmt"

	"github.com/cluster-api-lathe/lathe/internal/addresses"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// checkAddresses finds the static addresses that several of the machines would have, or that the endpoint has. It
// passes over a group with a count of 0, whose machines exist already, so that it holds up no change to a running cluster.
func checkAddresses(v *backend.Validation) {
	endpoint := &addresses.Endpoint{Field: "cluster.endpoint.host", Host: v.Cluster.GetEndpoint().GetHost()}
	controlPlanes := 0
	for _, group := range v.Groups {
		if group.Marks.Role == backend.ControlPlane {
			controlPlanes += group.Count
		}
	}
	var all []*addresses.Machines
	for _, group := range v.Groups {
		machines := &addresses.Machines{Count: group.Count}
		if group.Marks.Role == backend.ControlPlane && controlPlanes == 1 {
			machines.MayServe = endpoint
		}
		for i, static := range group.Spec.GetStaticAddresses() {
			v.Ran(backend.Topic{Name: addresses.Check})
			field := group.Path(fmt.Sprintf("spec.static_addresses[%d].address", i))
			machines.Addresses = append(machines.Addresses, addresses.Static{Field: field, Address: static.GetAddress()})
		}
		all = append(all, machines)
	}
	v.Findings = append(v.Findings, addresses.Conflicts([]*addresses.Endpoint{endpoint}, all)...)
}

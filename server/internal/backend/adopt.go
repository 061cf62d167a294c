package backend

import (
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// AdoptRequest asks for one machine to be marked.
type AdoptRequest struct {
	Scope string
	Marks Marks
	// ProviderID has not been parsed. The backend refuses a malformed one with INVALID_REQUEST, as "provider_id".
	ProviderID string
	// Spec has passed the proto's rules. It has this backend's block, or none. The backend stores what later calls need
	// of it, and applies none of it.
	Spec *lathev1.MachineSpec
	// Bounds are those of the tenant in Marks.
	Bounds Bounds
	// Cluster may be nil.
	Cluster *lathev1.ClusterInfo
	// ValidateOnly means that every check is made, and nothing is written.
	ValidateOnly bool
}

// CheckMarks returns an error unless the marks that the machine already has are those that the request would write.
func (r AdoptRequest) CheckMarks(has Marks) error {
	switch {
	case has.Owner != r.Marks.Owner || has.Tenant != r.Marks.Tenant:
		return fault.New(fault.NotOwned, "%s has the marks of another owner or tenant", r.ProviderID)
	case has.Name != r.Marks.Name:
		return fault.New(fault.AdoptRefused, "%s is already machine %q; release it first", r.ProviderID, has.Name)
	case has.SpecHash != r.Marks.SpecHash:
		return fault.New(fault.SpecMismatch, "%s is already machine %q, with another spec; send that one, or release it first", r.ProviderID, has.Name)
	}
	return nil
}

// Adoption is the result of Adopt.
type Adoption struct {
	// Machine is not used with ValidateOnly.
	Machine Machine
	// OwnResources describe what Delete removes with the machine, such as "Secret vms/node-1-userdata".
	OwnResources []string
}

package backend

import "cmp"

// PlatformID identifies the platform that a site points to. Handles hold it, so it is stored data.
type PlatformID struct {
	// Identity is the platform's own name for itself, which outlives changes of address and credentials.
	Identity string `json:"p,omitempty"`
	// Address stands in on a platform that does not show its identity to every user.
	Address string `json:"a,omitempty"`
}

// Known is false of the zero PlatformID.
func (p PlatformID) Known() bool { return p != PlatformID{} }

// Is reports whether two ids are of one platform.
func (p PlatformID) Is(other PlatformID) bool {
	if p.Identity != "" && other.Identity != "" {
		return p.Identity == other.Identity
	}
	return p.Address != "" && p.Address == other.Address
}

func (p PlatformID) String() string { return cmp.Or(p.Identity, p.Address) }

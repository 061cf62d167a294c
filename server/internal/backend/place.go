package backend

import "cmp"

// Place is where a site points. Handles hold it, so it is stored data.
type Place struct {
	// Identity is the platform's own name for itself, which outlives changes of address and credentials.
	Identity string `json:"p,omitempty"`
	// Address stands in on a platform that does not show its identity to every user.
	Address string `json:"a,omitempty"`
}

// Known is false of the zero Place.
func (p Place) Known() bool { return p != Place{} }

// Is reports whether two places are one platform.
func (p Place) Is(other Place) bool {
	if p.Identity != "" && other.Identity != "" {
		return p.Identity == other.Identity
	}
	return p.Address != "" && p.Address == other.Address
}

func (p Place) String() string { return cmp.Or(p.Identity, p.Address) }

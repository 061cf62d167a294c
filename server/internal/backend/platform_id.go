package backend

import "cmp"

// PlatformID identifies the platform that a site points to. Handles hold it, so it is stored data.
type PlatformID struct {
	// Identity is the platform's own identifier, which stays the same when its address or credentials change.
	Identity string `json:"p,omitempty"`
	// Address is the fallback for a platform that does not show its identity to every user.
	Address string `json:"a,omitempty"`
}

// Known reports whether p is set.
func (p PlatformID) Known() bool { return p != PlatformID{} }

// Is reports whether p and other identify the same platform.
func (p PlatformID) Is(other PlatformID) bool {
	if p.Identity != "" && other.Identity != "" {
		return p.Identity == other.Identity
	}
	return p.Address != "" && p.Address == other.Address
}

func (p PlatformID) String() string { return cmp.Or(p.Identity, p.Address) }

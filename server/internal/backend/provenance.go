package backend

// Provenance says for whom Lathe made something that a spec can name, such as a template, a subnet or a volume.
type Provenance struct {
	// Tenant is empty if Lathe did not make it, or made it for a call without a tenant.
	Tenant string
	// Unknown means that it may be any tenant's, as when its marks have been removed or damaged.
	Unknown bool
}

// IsOpenTo reports whether a tenant may use it. A call without a tenant is an administrator's, and may use anything.
func (p Provenance) IsOpenTo(tenant string) bool {
	if tenant == "" {
		return true
	}
	return !p.Unknown && (p.Tenant == "" || p.Tenant == tenant)
}

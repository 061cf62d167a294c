package machine

import (
	"testing"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Of a tenant that the controller may not act for, a worker says only NOT_OWNED.
func TestANamesakeOfAnotherTenant(t *testing.T) {
	notOwned := refused(getVM, "NOT_OWNED", "TROUBLE")
	givenID := func(o *observed) { o.object.Spec.ProviderID = ownID }
	noEvent := func(o *observed) { o.site.Report.Machine = nil }
	theirs := vm(stateProvisioning, "CLONING", providerID(""), owner(""), func(m *lathev1.Machine) { m.Ref.Tenant = "other" })
	runCases(t, []decideCase{
		{"after the VM ran", given(up, noEvent, notOwned), "False Vanished", "MarkForRemediation"},
		{"while the VM is built", given(created, notOwned), "False NotOwned", "Get in 30s"},
		{"one that the worker describes", given(created, answered(getVM, theirs)), "False NotOwned", "Get in 30s"},
		{"with a provider ID from the user", given(givenID, bound, notOwned), "Unknown UnknownProviderID", "Get in 30s"},
		{"the stream shows the VM again", given(up, notOwned), "True Ready", ""},
	})
}

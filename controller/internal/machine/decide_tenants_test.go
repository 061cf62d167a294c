package machine

import "testing"

// A worker describes no machine of another tenant, so all that the controller learns of one is NOT_OWNED.
func TestANamesakeOfAnotherTenant(t *testing.T) {
	notOwned := refused(getVM, "NOT_OWNED", "TROUBLE")
	givenID := func(o *observed) { o.object.Spec.ProviderID = ownID }
	noEvent := func(o *observed) { o.site.Report.Machine = nil }
	runCases(t, []decideCase{
		{"after the VM ran", given(up, noEvent, notOwned), "False Vanished", "MarkForRemediation"},
		{"while the VM is built", given(created, notOwned), "False NotOwned", "Get in 30s"},
		{"with a provider ID from the user", given(givenID, bound, notOwned), "Unknown UnknownProviderID", "Get in 30s"},
		{"the stream shows the VM again", given(up, notOwned), "True Ready", ""},
	})
}

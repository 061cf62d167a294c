package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

func TestAMachineIsAdoptedAndReleased(t *testing.T) {
	s := newShell(t)
	vm, err := s.VCenter.CreateCAPVMachine(vcenter.CAPVSpec{Name: "a"})
	require.NoError(t, err)
	adopt := "machine adopt a --site vsphere --provider-id " + vm.ProviderID

	out, _ := s.run(0, adopt+" --dry-run", "")
	assert.Regexp(t, `a +ADOPTABLE +.*\.vmdk`, out)
	s.run(3, "machine get a --site vsphere", "")

	_, notes := s.run(0, adopt+" -f -", "role: ControlPlane\n"+spec)
	assert.Regexp(t, `a: deleting it also removes .*\.vmdk`, notes)
	out, _ = s.run(0, "machine get a --site vsphere -o yaml", "")
	assert.Contains(t, out, "role: ControlPlane")

	out, _ = s.run(0, "machine release a b --site vsphere", "")
	assert.Regexp(t, `a +RELEASED +`+vm.ProviderID+`\nb +NOT_MANAGED`, out)
	assert.True(t, s.VCenter.VMs("a")[0].On)

	s.run(0, "machine adopt -f -", "{ref: {site: vsphere, name: a}, providerId: '"+vm.ProviderID+"'}")
	s.run(0, "machine delete a --site vsphere", "")
	assert.Empty(t, s.VCenter.VMs(""))
}

func TestAdoptNamesWhatIsWrong(t *testing.T) {
	s := newShell(t)
	for _, c := range []struct{ command, stdin, want string }{
		{"machine adopt a --site vsphere", "", "--provider-id is required"},
		{"machine adopt a --site vsphere --provider-id vm-42", "", "--provider-id: "},
		{"machine adopt a --site vsphere --provider-id x -f -", "bootstrap: {text: x}", "gives a machine no data"},
		{"machine create a --site vsphere -f -", "providerId: x\nspec: {" + spec + "}", "belong to adopt"},
	} {
		_, message := s.run(2, c.command, c.stdin)
		assert.Contains(t, message, c.want)
	}
}

package e2e

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProgramsLinkOnlyWhatTheyShould(t *testing.T) {
	t.Parallel()
	const (
		simulators = `govmomi/\S*simulator|lathe/internal/sim/`
		sdks       = `vmware/govmomi|oracle/oci-go-sdk|kubevirt\.io/`
	)
	linked := func(program string) string {
		output, err := exec.Command("go", "list", "-deps", root+"/cmd/"+program).Output()
		require.NoError(t, err)
		return string(output)
	}
	assert.Regexp(t, simulators, linked("lathe-sandbox"))
	assert.Regexp(t, sdks, linked("lathe-server"))
	assert.NotRegexp(t, simulators+`|sigs\.k8s\.io/cluster-api`, linked("lathe-server"))
	assert.NotRegexp(t, simulators+"|"+sdks, linked("lathe"))
	assert.NotRegexp(t, simulators+"|"+sdks, linked("lathe-controller"))
}

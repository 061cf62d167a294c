package compat

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

const (
	root = "../.."
	// release is the commit that the Makefile's LAST_RELEASE names too.
	release  = "2454263"
	crdFiles = "deploy/crds/infrastructure.*.yaml"
)

const onlyNewField = "it holds wherever the field is absent, and the release lacks the field"

// acceptedChanges are reported by breakingChanges, and yet break nothing that worked with the release. The key is a
// regular expression for whole lines of the report, and the value says why they do no harm.
var acceptedChanges = map[string]string{
	timeFields + `: (new pattern \^\[0-9\]\{4\}-.*|maxItems tightened to 0|minItems tightened to 1)`: undecodable,

	`\S+\.(madeEndpointPort|percent|count): (maximum tightened to 2147483647|minimum tightened to -2147483648)`: undecodable,

	`\S+\.binding\.site\.(name|secretName): new schema for a field that took any value`: undecodable,

	`LatheMachineTemplate/v1alpha1\.status\.capacity\{\}: new pattern .*`: undecodable,

	`\S+\.oci\.rules\[\]\.role: new pattern \^\(ControlPlane\|Worker\|Service\)\?\$`: "it only adds a role",

	`LatheImport/v1alpha1\.spec: new CEL rule .*has\(self\.(datastores|preserveStaticIPs|startedAttempt)\).*`: onlyNewField,

	`LatheMachine/v1alpha1: new CEL rule !has\(self\.spec\.adoptedAddressClaims\) \|\| .*`: onlyNewField,
}

const (
	timeFields  = `\S+\.(notAfter|lastTransitionTime|since|timeAdded|cutover|started)`
	undecodable = "it refuses only values that the Go type cannot decode, and one of those stopped the release's controller"
)

func TestCRDsAcceptWhatTheReleaseDid(t *testing.T) {
	changes := breakingChanges(releasedCRDs(t), currentCRDs(t))
	for _, pattern := range slices.Sorted(maps.Keys(acceptedChanges)) {
		accepted := regexp.MustCompile("^(?:" + pattern + ")$")
		assert.True(t, slices.ContainsFunc(changes, accepted.MatchString), "no change matches %s any more: remove it from acceptedChanges", pattern)
		changes = slices.DeleteFunc(changes, accepted.MatchString)
	}
	if len(changes) > 0 {
		t.Errorf("These changes since release %s may break its users. Undo each, or add it to acceptedChanges with its reason:\n%s",
			release, strings.Join(changes, "\n"))
	}
}

func currentCRDs(t *testing.T) map[string]*crd {
	files, err := filepath.Glob(filepath.Join(root, crdFiles))
	require.NoError(t, err)
	crds := map[string]*crd{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		parsed := parse(t, text)
		crds[parsed.Name] = parsed
	}
	return crds
}

func releasedCRDs(t *testing.T) map[string]*crd {
	crds := map[string]*crd{}
	for file := range strings.FieldsSeq(string(git(t, "ls-tree", "-r", "--name-only", release, filepath.Dir(crdFiles)))) {
		isCRD, err := filepath.Match(crdFiles, file)
		require.NoError(t, err)
		if isCRD {
			parsed := parse(t, git(t, "show", release+":"+file))
			crds[parsed.Name] = parsed
		}
	}
	require.NotEmpty(t, crds, "the release has no %s", crdFiles)
	return crds
}

func parse(t *testing.T, text []byte) *crd {
	t.Helper()
	parsed := &crd{}
	require.NoError(t, yaml.UnmarshalStrict(text, parsed))
	return parsed
}

func git(t *testing.T, args ...string) []byte {
	t.Helper()
	command := exec.Command("git", args...)
	command.Dir = root
	command.Stderr = t.Output()
	output, err := command.Output()
	require.NoError(t, err, "%s needs a clone that has commit %s; in a shallow one, run git fetch --unshallow", command, release)
	return output
}

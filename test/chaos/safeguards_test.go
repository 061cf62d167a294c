package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// safeguard is a piece of the worker without which a few plots on one platform must end in a violation.
type safeguard struct {
	name string
	// file is below server/internal. It has text once, and without takes its place.
	file, text, without string
	platform            string
	plots               []plot
	// violation is a regular expression.
	violation string
}

var safeguards = []safeguard{
	{
		name: "retry-token", file: "backend/oci/launch.go",
		text: "OpcRetryToken: new(retryToken(key, token))", without: "OpcRetryToken: new(retryToken(key, int(began.UnixNano())))",
		platform: "oci", plots: []plot{raced, raced, raced},
		// A caller whose own instance is not the oldest may be told so before the instances are counted.
		violation: "duplicate:|wrong answer: .* copies of it",
	},
	{
		name: "oci-not-after", file: "machines/delete.go",
		text: "case unsettled > 0:", without: "case false:",
		platform: "oci", plots: []plot{abandoned, abandoned, abandoned}, violation: "leak:",
	},
	{
		name: "vsphere-not-after", file: "machines/delete.go",
		text: "case unsettled > 0:", without: "case false:",
		platform: "vsphere", plots: []plot{abandoned, abandoned, abandoned}, violation: "leak:",
	},
	{
		name: "ownership", file: "machines/call.go",
		text: "machine.Unmarked || c.owner().Owns(machine.Marks)", without: "true",
		platform: "vsphere", plots: []plot{envied}, violation: "wrong machine: another owner's",
	},
	{
		name: "earlier-power-requests", file: "machines/power.go",
		text: "case last.Remembers(req.GetRequestId()):", without: "case false:",
		platform: "vsphere", plots: []plot{operated}, violation: "extra boot:",
	},

	// Copies.
	{
		name: "vsphere-stamp", file: "backend/vsphere/identity.go",
		text: "v.stamp.VMXPath == v.vmxPath && hasBIOSUUID", without: "hasBIOSUUID",
		platform: "vsphere", plots: []plot{restored}, violation: "wrong machine: the copy",
	},
	{
		name: "vsphere-name-of-copy", file: "backend/vsphere/identity.go",
		text: "return v.isCalled(v.marks.Name)", without: "return true",
		platform: "vsphere", plots: []plot{unstamped}, violation: "wrong machine: the copy",
	},
	{
		name: "vsphere-path-of-copy", file: "backend/vsphere/identity.go",
		text: "return given.VMXPath == v.vmxPath", without: "return true",
		platform: "vsphere", plots: []plot{twinned}, violation: "wrong machine: the copy",
	},
	{
		name: "vsphere-age-of-copy", file: "backend/vsphere/identity.go",
		text: "return other.marks.BIOSUUID == vm.marks.BIOSUUID", without: "return false",
		platform: "vsphere", plots: []plot{twinned}, violation: "wrong answer: .* has the duplicates",
	},
	{
		name: "vsphere-copy-in-cache", file: "machines/get.go",
		text: "case c.hintHasOtherID(report.ID):", without: "case false:",
		platform: "vsphere", plots: []plot{twinned}, violation: "wrong answer: Get .* gave a report on a copy",
	},
	{
		name: "oci-stamp", file: "backend/oci/identity.go",
		text: "return i.progress.Stamp == stampOf(i.id)", without: "return true",
		platform: "oci", plots: []plot{restored}, violation: "wrong machine: the copy",
	},
	{
		name: "oci-token-of-copy", file: "backend/oci/identity.go",
		text: "return other.token == i.token ||", without: "return",
		platform: "oci", plots: []plot{unstamped}, violation: "wrong machine: the copy",
	},
	{
		name: "kubevirt-stamp", file: "backend/kubevirt/identity.go",
		text: `return done.UID != "" &&`, without: "return false &&",
		platform: "kubevirt", plots: []plot{restored}, violation: "wrong machine: the copy",
	},
	{
		name: "kubevirt-parts-of-copy", file: "backend/kubevirt/delete.go",
		text: "case !isControlled && !wasRestoredWithIt:", without: "case !wasRestoredWithIt:",
		platform: "kubevirt", plots: []plot{restored}, violation: "wrong machine: the copy",
	},
	{
		name: "cluster-copy", file: "machines/cluster.go",
		text: "len(copies) > 0", without: "false",
		platform: "oci", plots: []plot{clusterCloned}, violation: "wrong machine: cluster",
	},

	// Names that are used again.
	{
		name: "handle-uid", file: "machines/handle.go",
		text: "return h.UID == origin.UID", without: "return true",
		platform: "oci", plots: []plot{reborn}, violation: "wrong machine: the later",
	},
	{
		name: "handle-time", file: "machines/handle.go",
		text: "return latest == 0 ||", without: "return true ||",
		platform: "vsphere", plots: []plot{reborn}, violation: "wrong machine: the later",
	},
	{
		name: "handle-and-cache", file: "machines/get.go",
		text: " || !c.handleNames(report.Machine)", without: "",
		platform: "kubevirt", plots: []plot{reborn}, violation: "wrong answer: Get",
	},
	{
		name: "handle-and-not-after", file: "machines/handle.go",
		text: "case created > h.Created && !origin.Created.After(settled):", without: "case false:",
		platform: "kubevirt", plots: []plot{reborn}, violation: "leak:",
	},
	{
		name: "handle-and-sweep", file: "machines/delete.go",
		text: "seen.successor != nil && c.owns(", without: "false && c.owns(",
		platform: "kubevirt", plots: []plot{reborn}, violation: "stuck: Delete",
	},
	{
		name: "cluster-handle", file: "machines/cluster.go",
		text: `return origin.UID != "" &&`, without: "return false &&",
		platform: "kubevirt", plots: []plot{clusterReborn}, violation: "wrong machine: the later cluster",
	},
	{
		name: "losers", file: "backend/duplicate.go",
		text: `return m.ProviderID == ""`, without: "return false",
		platform: "vsphere", plots: []plot{scattered}, violation: "stuck: removing the VMs that lost",
	},

	// Marks that were changed.
	{
		name: "vsphere-unmarked", file: "backend/vsphere/find.go",
		text: "else if d.hasLostMarks(", without: "else if false && d.hasLostMarks(",
		platform: "vsphere", plots: []plot{unmarked}, violation: "wrong answer: Delete .* gave gone",
	},
	{
		name: "vsphere-template", file: "backend/vsphere/find.go",
		text: "search.outOfReach = markedAsTemplate(vm)", without: "",
		platform: "vsphere", plots: []plot{templated}, violation: "wrong answer: Delete .* gave gone",
	},
	{
		name: "oci-unmarked", file: "backend/oci/identity.go",
		text: "if !i.isMarked(name) &&", without: "if false &&",
		platform: "oci", plots: []plot{unmarked}, violation: "wrong answer: Delete .* gave gone",
	},
	{
		name: "kubevirt-unmarked", file: "backend/kubevirt/identity.go",
		text: "case !wasMachine:", without: "case true || !wasMachine:",
		platform: "kubevirt", plots: []plot{unmarked}, violation: "wrong answer: Bootstrap .* gave ERROR_REASON_MACHINE_NOT_FOUND",
	},
	{
		name: "kubevirt-unmarked-without-handle", file: "backend/kubevirt/delete.go",
		text: "case isControlled && !hasMarks &&", without: "case false && !hasMarks &&",
		platform: "kubevirt", plots: []plot{unmarked}, violation: "wrong answer: Delete .* gave gone",
	},
	{
		name: "cluster-unmarked", file: "machines/cluster.go",
		text: `resource != ""`, without: "false",
		platform: "oci", plots: []plot{clusterUnmarked}, violation: "wrong answer: the cluster's Delete .* gave gone",
	},
	{
		name: "vsphere-progress", file: "backend/vsphere/vm.go",
		text: "case v.progress.Prepared,", without: "case true,",
		platform: "vsphere", plots: []plot{cleared}, violation: "wrong machine: the running",
	},
	{
		name: "kubevirt-progress", file: "backend/kubevirt/report.go",
		text: "isRunning && !done.Started", without: "false",
		platform: "kubevirt", plots: []plot{cleared}, violation: "wrong answer: Create .* gave MACHINE_STATE_FAILED",
	},
}

// TestSafeguardsAreInTheSource keeps the table true between the long runs, which alone remove the safeguards.
func TestSafeguardsAreInTheSource(t *testing.T) {
	for _, guard := range safeguards {
		t.Run(guard.name, func(t *testing.T) { guard.edit(t) })
	}
}

func (s *stage) testSafeguards(t *testing.T) {
	for i, guard := range safeguards {
		t.Run(guard.name, func(t *testing.T) {
			t.Parallel()
			r := s.newRun(t, fmt.Sprint("w", i), *firstSeed)
			r.startPlatforms(t, guard.buildWithout(t), guard.platform)
			violations := strings.Join(r.playCalmly(guard.plots), "\n")
			t.Log("as expected without this safeguard:", violations)
			assert.Regexp(t, guard.violation, violations)
		})
	}
}

// edit returns the path of the safeguard's file, and its content without the safeguard.
func (s safeguard) edit(t *testing.T) (path, edited string) {
	path, err := filepath.Abs("../../server/internal/" + s.file)
	require.NoError(t, err)
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), s.text), "how often %s has %q", s.file, s.text)
	return path, strings.Replace(string(source), s.text, s.without, 1)
}

// buildWithout returns a directory with a worker that lacks the safeguard. It leaves the source as it is.
func (s safeguard) buildWithout(t *testing.T) string {
	path, edited := s.edit(t)
	bin := t.TempDir()
	editedPath, overlayPath := filepath.Join(bin, "edited.go"), filepath.Join(bin, "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: editedPath}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(editedPath, []byte(edited), 0o600))
	require.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))
	// Linking is much quicker without debug information.
	require.NoError(t, process.Build(bin, "-overlay", overlayPath, "-ldflags=-s -w", "../../cmd/lathe-server"))
	return bin
}

package commands

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/liveplan"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func TestADiffIsPrintedForAPerson(t *testing.T) {
	var out bytes.Buffer
	require.NoError(t, (&app{stdout: &out}).printDiff(&liveplan.Diff{
		Namespace: "default", Name: "prod", Exists: true,
		Fields: []liveplan.FieldChange{
			{Path: "spec.trustedCAs", New: json.RawMessage(`"` + strings.Repeat("é", 200) + `"`)},
			{Path: "spec.workers[a].replicas", Old: json.RawMessage("3"), New: json.RawMessage("2")},
		},
		Groups:   []liveplan.GroupChange{{Name: "prod-a", OldReplicas: 3, NewReplicas: 2, Deletes: 1, DeletesAmong: []string{"x", "y", "z"}}},
		Machines: []liveplan.MachineChange{{Name: "prod-b-1", Action: liveplan.Replace, Reasons: []string{"one", "two"}, UnderWay: true}},
		Notes:    []string{"A note\nforged"},
	}))
	assert.Equal(t, `The edit changes plan default/prod:
  + spec.trustedCAs: "`+strings.Repeat("é", 119)+`...
  ~ spec.workers[a].replicas: 3 -> 2

MACHINE    ACTION                REASON
prod-b-1   replace (under way)   one; two

prod-a is scaled from 3 to 2. Cluster API chooses which 1 of the 3 up-to-date machines of prod-a to delete.
Machines to replace: 1. Machines to delete: 1.
A note forged
`, out.String())
}

func TestAStatusKeepsOthersTextOnItsLine(t *testing.T) {
	const text = "a\x1b[2J\nforged\tcolumn"
	status := &liveplan.Status{
		Message:  text,
		Phases:   []liveplan.Phase{{Name: "Valid", Message: text}},
		Groups:   []liveplan.GroupStatus{{Name: "a", FailureDomain: text}},
		Machines: []liveplan.MachineStatus{{Name: "stuck", Message: text}, {Name: "fine", Ready: true}},
		Findings: []infrav1.Finding{{Field: text, Message: text}},
	}
	var out bytes.Buffer
	a := &app{stdout: &out, terminal: &out, output: "table"}
	require.NoError(t, a.printPlanStatus(status))
	lines := planProgress{progress: a.newProgressForNames(liveplan.Phases, false), unready: map[string]bool{}}
	lines.show(status)
	lines.show(status)
	lines.show(&liveplan.Status{})

	assert.Equal(t, 8, strings.Count(out.String(), "a [2J forged column"), out.String())
	assert.NotContains(t, out.String(), "fine")
	assert.Regexp(t, `stuck +is gone\n$`, out.String())
}

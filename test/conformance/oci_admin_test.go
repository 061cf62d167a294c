package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

func (p *oracleCloud) Describe(id string) string {
	doc := p.sim.Get(id)
	if doc == nil || slices.Contains([]string{"TERMINATED", "DELETED"}, doc.Text("lifecycleState")) {
		return ""
	}
	return fmt.Sprint(doc)
}

func (p *oracleCloud) CurrentRun(string) string {
	calls := p.sim.Calls()
	return fmt.Sprint(calls["InstanceAction"] + calls["TerminateInstance"])
}

// launch runs an instance like another until the case ends.
func (p *oracleCloud) launch(like oci.Doc) string {
	id := p.sim.Launch(like)
	wait.For(p.t, "the copy to run", func() string {
		state := p.sim.Get(id).Text("lifecycleState")
		return wait.Unless(state == "RUNNING", state)
	})
	p.t.Cleanup(func() {
		if p.Describe(id) != "" {
			p.sim.Terminate(id)
		}
		wait.For(p.t, "the copy to go", func() string { return p.Describe(id) })
	})
	return id
}

func (p *oracleCloud) Copy(id string) []string {
	original := p.sim.Get(id)
	onlyTags := oci.Doc{"displayName": original.Text("displayName") + "-copy", "freeformTags": original["freeformTags"]}
	return []string{p.launch(original), p.launch(onlyTags)}
}

func (p *oracleCloud) BackUp(id string) func() string {
	saved := p.sim.Get(id)
	return func() string {
		// With the original no longer listed, only the copy's own tags can show what it is.
		p.sim.Purge()
		return p.launch(saved)
	}
}

func (p *oracleCloud) RemoveMarks(id string) func() {
	saved := p.sim.Tags(id)
	p.sim.EditTags(id, func(tags map[string]string) {
		maps.DeleteFunc(tags, func(key, _ string) bool { return strings.HasPrefix(key, "lathe-") })
	})
	return func() { p.sim.EditTags(id, func(tags map[string]string) { maps.Copy(tags, saved) }) }
}

func (p *oracleCloud) ChangeOwner(id, from, to string) {
	p.sim.EditTags(id, func(tags map[string]string) {
		tags["lathe-marks"] = strings.Replace(tags["lathe-marks"], " o"+from, " o"+to, 1)
	})
}

func (p *oracleCloud) Progress(id string) string { return p.sim.Tags(id)["lathe-progress"] }

func (p *oracleCloud) SetProgress(id, value string) {
	p.sim.EditTags(id, func(tags map[string]string) {
		delete(tags, "lathe-progress")
		if value != "" {
			tags["lathe-progress"] = value
		}
	})
}

func (p *oracleCloud) ClusterParts(name string) (ids []string) {
	for _, doc := range slices.Concat(p.sim.Live("vcns", ""), p.sim.Live(oci.Network, ""), p.sim.Live(oci.Classic, "")) {
		if doc.At("freeformTags").Text("lathe-cluster") == name {
			ids = append(ids, doc.Text("id"))
		}
	}
	return ids
}

// CopyClusterPart leaves nothing to remove, because the simulator counts a copy as the user's own.
func (p *oracleCloud) CopyClusterPart(id string) string { return p.sim.Copy(id) }

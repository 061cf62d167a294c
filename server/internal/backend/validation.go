package backend

import (
	"fmt"
	"slices"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Topic is one of the checks that Validate lists, with advice for when it fails. Callers match on its name, so a
// released one never changes.
type Topic struct{ Name, Advice string }

// SpecTopic covers the fields that no other topic does.
var SpecTopic = Topic{"spec", "Correct the field; its comment in the API says what it takes."}

// LoginTopic covers the site's credentials.
var LoginTopic = Topic{"login", "Correct or renew the site's credentials."}

// Validation holds the cluster and machines to validate, and collects the findings.
type Validation struct {
	// Name may be a placeholder.
	Key
	Owner Owner
	// Bounds are those of the owner's tenant.
	Bounds Bounds
	// Cluster may be nil.
	Cluster *lathev1.ClusterSpec
	Groups  []*Group

	Checks   []string
	Findings []*lathev1.Finding
}

// Group is a number of machines that share one spec. Fields that broke the proto's rules have been cleared, even
// required ones.
type Group struct {
	// CreateRequest has a placeholder name and placeholder bootstrap data.
	CreateRequest
	Index, Count int
	// Capacity is for the backend to fill in.
	Capacity *lathev1.Capacity
}

// Path converts a field path in a Create request, such as "spec.oci.shape", to the path of that field of this group in
// the Validate request.
func (g *Group) Path(field string) string {
	if field == "spec" || strings.HasPrefix(field, "spec.") {
		return fmt.Sprintf("machines[%d].%s", g.Index, field)
	}
	return field
}

// Ran records that the topics were checked.
func (v *Validation) Ran(topics ...Topic) {
	for _, topic := range topics {
		if !slices.Contains(v.Checks, topic.Name) {
			v.Checks = append(v.Checks, topic.Name)
		}
	}
}

// Fail adds an error finding: something that would make the build fail.
func (v *Validation) Fail(topic Topic, field, format string, args ...any) {
	v.add(lathev1.Severity_SEVERITY_ERROR, topic, field, fmt.Sprintf(format, args...))
}

// Warn adds a warning: a risk, or a check that could not be made.
func (v *Validation) Warn(topic Topic, field, format string, args ...any) {
	v.add(lathev1.Severity_SEVERITY_WARNING, topic, field, fmt.Sprintf(format, args...))
}

// add records a finding, so that each mistake is reported once. It skips a duplicate, and a finding at or below a field
// that has already broken the proto's rules.
func (v *Validation) add(severity lathev1.Severity, topic Topic, field, message string) {
	if rest, ok := strings.CutPrefix(field, ClusterPath); ok {
		field = "cluster." + rest
	}
	field = fault.Clip(field)
	message = fault.Clip(message)
	covers := func(old *lathev1.Finding) bool {
		duplicate := old.GetField() == field && old.GetMessage() == message
		within := strings.HasPrefix(field+".", old.GetField()+".")
		followsFromRule := within && old.GetCheck() == RulesTopic.Name && topic != RulesTopic
		return duplicate || followsFromRule
	}
	if slices.ContainsFunc(v.Findings, covers) {
		return
	}
	v.Ran(topic)
	v.Findings = append(v.Findings, &lathev1.Finding{Severity: severity, Check: topic.Name, Field: field, Message: message, Advice: topic.Advice})
}

// RulesTopic covers the proto's own rules.
var RulesTopic = Topic{"format", SpecTopic.Advice}

// Topics maps a field's name to the topic under which its findings are reported.
type Topics map[string]Topic

// Of returns the topic of the first name in path that has one, or SpecTopic.
func (t Topics) Of(path string) Topic {
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' || r == '[' }) {
		if topic, ok := t[name]; ok {
			return topic
		}
	}
	return SpecTopic
}

// Refuse adds an error finding for each bad field. group is nil for the fields of a cluster.
func (v *Validation) Refuse(topics Topics, group *Group, bad fault.Fields) {
	for _, field := range bad {
		path := field.Path
		if group != nil {
			path = group.Path(path)
		}
		v.Fail(topics.Of(field.Path), path, "%s", field.Problem)
	}
}

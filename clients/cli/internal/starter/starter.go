// Package starter writes a first LatheClusterPlan, with comments, from names that the caller has chosen.
package starter

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"text/template"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

// maxListed is how many names a comment lists.
const maxListed = 8

// Plan has what a starter plan says. A field that the backend does not use is empty.
type Plan struct {
	Name, Namespace, Site, Scope, Backend string
	Version, Endpoint                     string
	// VersionNote, ImageNote and EndpointNote say what the user must check or change. They hold no text of a site.
	VersionNote, ImageNote, EndpointNote string

	Image, Size, Network, Storage Choice
	// These are for KubeVirt, where the type is empty for a container image.
	ImageType, ImageNamespace, NetworkData string
	DiskGiB                                int64
	// SizeType is the kind of a KubeVirt instance type. IsFlexible is true of an OCI shape that takes any size.
	SizeType   string
	IsFlexible bool
	// ComputeCluster is for vSphere.
	ComputeCluster Choice
	// FailureDomains has compute clusters on vSphere, and elsewhere the domains' own names.
	// They are written as comments unless IsSpread.
	FailureDomains []string
	IsSpread       bool
	// ZoneLabel is the node label that has KubeVirt's failure domains.
	ZoneLabel string
}

// Choice is a field that takes a name from a site's inventory.
type Choice struct {
	// Value is empty if the site lists nothing. Unless IsSet, the field is written as a comment.
	Value string
	IsSet bool
	// Listed has all that the site lists.
	Listed []Item
}

// Item is a name for a field, with what people call it if that differs.
type Item struct{ Name, DisplayName string }

//go:embed plan.yaml.tmpl
var planText string

// group is what the template of a machine's block reads.
type group struct {
	*Plan
	IsControlPlane bool
}

// YAML returns the plan's file.
func (p *Plan) YAML() (string, error) {
	templates := template.New("plan")
	// render leaves out the empty lines, which the template's actions leave behind.
	render := func(name string, data any, indent string) (string, error) {
		var text, indented strings.Builder
		err := templates.ExecuteTemplate(&text, name, data)
		for line := range strings.Lines(text.String()) {
			if strings.TrimSpace(line) != "" {
				indented.WriteString(indent + line)
			}
		}
		return indented.String(), err
	}
	_, err := templates.Funcs(template.FuncMap{
		"quote":  quote,
		"listed": listed,
		"zone":   func(index int) string { return fmt.Sprint("zone-", index+1) },
		"machine": func(isControlPlane bool, indent int) (string, error) {
			return render(p.Backend, group{Plan: p, IsControlPlane: isControlPlane}, strings.Repeat(" ", indent))
		},
	}).Parse(planText)
	if err != nil {
		return "", err
	}
	return render("plan", p, "")
}

var (
	plainScalar = regexp.MustCompile(`^[a-zA-Z/][-._/a-zA-Z0-9]*$`)
	yamlKeyword = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null)$`)
)

// quote returns a YAML string on one line, which is as safe in a comment as in a field.
func quote(text string) string {
	if plainScalar.MatchString(text) && !yamlKeyword.MatchString(text) {
		return text
	}
	quoted, _ := json.Marshal(text) // Every string encodes.
	// YAML does not allow these characters unescaped, though JSON does.
	return strings.NewReplacer("\ufeff", `\ufeff`, "\ufffe", `\ufffe`, "\uffff", `\uffff`).Replace(safetext.Escape(string(quoted)))
}

// listed returns the names that a field can take, for a comment.
func listed(items []Item) string {
	var names []string
	for _, item := range items[:min(len(items), maxListed)] {
		name := quote(item.Name)
		if item.DisplayName != "" && !strings.HasSuffix(item.Name, item.DisplayName) {
			name += " (" + quote(item.DisplayName) + ")"
		}
		names = append(names, name)
	}
	if more := len(items) - maxListed; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

package convert

import (
	"regexp"
	"slices"
	"strings"
)

const (
	templateSpec = "/spec/template/spec/"
	placeholder  = "set-by-a-patch"
)

// required has the fields that an old template may leave to a patch, and Lathe's schema wants from the start.
var required = []string{"server", "template", "imageId", "shape"}

// secretIdentity is how a class usually fills in identityRef.
var secretIdentity = regexp.MustCompile(`^\s*kind: ["']?Secret["']?\s+name: (.+?)\s*$`)

// expectPatches tells each of a class's templates which of its fields are patched, before those are converted.
func (r *run) expectPatches(class *object) {
	for _, patch := range class.root.at("spec.patches").items() {
		for _, definition := range patch.at("definitions").items() {
			for _, change := range definition.at("jsonPatches").items() {
				expect(r.templatesOf(class, definition.at("selector.kind").peek()), change)
			}
		}
	}
}

func expect(templates []*object, change field) {
	path := strings.TrimPrefix(change.at("path").peek(), templateSpec)
	name := secretIdentity.FindStringSubmatch(change.at("valueFrom.template").peek())
	for _, template := range templates {
		template.patched = append(template.patched, path)
		spec := tree{template.root.node}.at(template.specPath())
		if slices.Contains(required, path) && !spec.get(path).has() {
			spec.setText(path, placeholder)
		}
		if path == "identityRef" && name != nil {
			spec.setText("identityRef.kind", "Secret")
			spec.setText("identityRef.name", placeholder)
			tree{change.node}.setText("path", templateSpec+"identityRef/name")
			tree{change.node}.setText("valueFrom.template", name[1])
			change.object.reshaped = true
		}
	}
}

func (o *object) isPatched(path string) bool { return o != nil && slices.Contains(o.patched, path) }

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

// required lists the fields that an old template may leave to a patch, but that Lathe's schema requires in the template.
var required = []string{"server", "template", "imageId", "shape"}

// secretIdentity matches the patch template with which a ClusterClass usually sets identityRef, and captures the name.
var secretIdentity = regexp.MustCompile(`^\s*kind: ["']?Secret["']?\s+name: (.+?)\s*$`)

// prepareForPatches prepares the templates of a ClusterClass for its patches. It must run before they are converted.
func (cv *converter) prepareForPatches(class *object) {
	for _, patch := range class.root.at("spec.patches").items() {
		for _, definition := range patch.at("definitions").items() {
			for _, change := range definition.at("jsonPatches").items() {
				prepareForPatch(cv.templatesOf(class, definition.at("selector.kind").peek()), change)
			}
		}
	}
}

// prepareForPatch records the field that one JSON patch sets, and gives it a placeholder in each template that needs a value
// there. A patch of the whole identityRef becomes a patch of its name, which is all that Lathe keeps.
func prepareForPatch(templates []*object, change field) {
	path := strings.TrimPrefix(change.at("path").peek(), templateSpec)
	name := secretIdentity.FindStringSubmatch(change.at("valueFrom.template").peek())
	for _, template := range templates {
		template.patched = append(template.patched, path)
		spec := tree{node: template.root.node}.at(template.specPath())
		if slices.Contains(required, path) && !spec.get(path).hasValue() {
			spec.setText(path, placeholder)
		}
		if path == "identityRef" && name != nil {
			spec.setText("identityRef.kind", "Secret")
			spec.setText("identityRef.name", placeholder)
			tree{node: change.node}.setText("path", templateSpec+"identityRef/name")
			tree{node: change.node}.setText("valueFrom.template", name[1])
			change.object.needsEncoding = true
		}
	}
}

func (o *object) isPatched(path string) bool { return o != nil && slices.Contains(o.patched, path) }

package convert

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	templateSpec = "/spec/template/spec/"
	placeholder  = "set-by-a-patch"
)

// required lists the fields that an old template may leave to a patch, but that Lathe's schema requires in the template.
var required = []string{"server", "template", "imageId", "shape"}

// prepareForPatches prepares the templates of a ClusterClass for its patches. It must run before they are converted.
func (cv *converter) prepareForPatches(class *object) {
	for _, patch := range class.root.at("spec.patches").items() {
		for _, definition := range patch.at("definitions").items() {
			templates := cv.selectedTemplates(class, definition.at("selector"))
			if len(templates) == 0 {
				continue
			}
			changes := definition.at("jsonPatches")
			var prepared []*yaml.Node
			for _, change := range changes.items() {
				for _, part := range cv.splitWholeSpec(templates, change) {
					part = cv.prepareForPatch(templates, field{object: class, node: part})
					cv.patchPaths[part] = change.path
					prepared = append(prepared, part)
				}
			}
			changes.setItems(prepared)
		}
	}
}

// splitWholeSpec turns a patch that sets a template's whole spec into one for each of its fields, since the converted spec
// has fields that must stay. It returns any other patch as it is.
func (cv *converter) splitWholeSpec(templates []*object, change field) (parts []*yaml.Node) {
	unchanged := []*yaml.Node{change.node}
	inner := parsePointer(strings.TrimSuffix(templateSpec, "/"))
	old := parsePointer(change.at("path").peek())
	if !old.contains(inner) {
		return unchanged
	}
	value, err := cv.readValue(change)
	if err != nil || value.node == nil || value.loopStart != "" {
		return unchanged
	}
	spec := field{node: value.node}
	for _, key := range inner[len(old):] {
		if len(spec.entries()) != 1 {
			return unchanged
		}
		spec = spec.child(key)
	}
	if spec.node == nil || spec.node.Kind != yaml.MappingNode {
		return unchanged
	}
	dropped := map[string]bool{}
	for _, template := range templates {
		dropsMetadata := len(old) < len(inner) && template.root.at("spec.template.metadata").hasValue()
		if dropsMetadata || cv.patchWork.Add(template.root.node) != nil {
			return unchanged
		}
		for _, entry := range template.spec().entries() {
			dropped[entry.key.Value] = true
		}
		for _, path := range template.patched {
			dropped[parsePointer(path)[0]] = true
		}
	}
	for _, entry := range spec.entries() {
		if value.hasAction(entry.key.Value) {
			return unchanged
		}
		delete(dropped, entry.key.Value)
		parts = append(parts, value.newPatch(inner.child(entry.key.Value).String(), entry.node))
	}
	for _, key := range slices.Sorted(maps.Keys(dropped)) {
		parts = append(parts, newOperation("remove", inner.child(key).String()).node)
	}
	return parts
}

// prepareForPatch records the field that one JSON patch sets, and gives it a placeholder in each template that needs a value
// there. It returns the patch. One of a whole identityRef becomes a patch of its name, which is all that Lathe keeps.
func (cv *converter) prepareForPatch(templates []*object, change field) *yaml.Node {
	path, isInSpec := strings.CutPrefix(change.at("path").peek(), templateSpec)
	if !isInSpec || change.at("op").peek() == "remove" {
		return change.node
	}
	var ofSecretName *yaml.Node
	if path == "identityRef" {
		ofSecretName = cv.patchOfSecretName(change)
	}
	for _, template := range templates {
		template.patched = append(template.patched, path)
		if template.patchValues == nil {
			template.patchValues = map[string]*yaml.Node{}
		}
		template.patchValues[path] = change.at("valueFrom").or(change.at("value")).node
		spec := tree{node: template.root.node}.at(template.specPath())
		if slices.Contains(required, path) && !spec.get(path).hasValue() {
			spec.setText(path, placeholder)
		}
		if ofSecretName != nil && spec.get("identityRef.kind").peek() != "Secret" {
			spec.setText("identityRef.kind", "Secret")
			spec.setText("identityRef.name", placeholder)
		}
	}
	if ofSecretName != nil {
		return ofSecretName
	}
	return change.node
}

// patchOfSecretName returns a patch of identityRef's name for one that sets identityRef to a Secret, and otherwise nil.
func (cv *converter) patchOfSecretName(change field) *yaml.Node {
	value, err := cv.readValue(change)
	ref := field{node: value.node}
	if err != nil || len(ref.entries()) != 2 || ref.at("kind").peek() != "Secret" || ref.at("name").peek() == "" {
		return nil
	}
	return value.newPatch(templateSpec+"identityRef/name", ref.at("name").node)
}

func (o *object) isPatched(path string) bool { return o != nil && slices.Contains(o.patched, path) }

// isPatchedBelow reports whether a class's patch sets the field at a path with slashes, or one inside it.
func (o *object) isPatchedBelow(path string) bool {
	return slices.ContainsFunc(o.patched, func(patched string) bool { return strings.HasPrefix(patched+"/", path+"/") })
}

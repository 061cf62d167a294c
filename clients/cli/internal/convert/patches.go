package convert

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// rewritePatches changes the paths in a ClusterClass's patches to those of Lathe's fields. It drops each patch whose field
// has no equivalent.
func (cv *converter) rewritePatches(class *object) {
	drop := func(list, item field) {
		list.node.Content = slices.DeleteFunc(list.node.Content, func(n *yaml.Node) bool { return n == item.node })
		class.needsEncoding = true
	}
	patches := class.root.at("spec.patches")
	for _, patch := range patches.items() {
		if patch.at("external").hasValue() {
			patch.at("external").addNote("this extension must learn Lathe's kinds, if it patches the old provider's")
			continue
		}
		for _, definition := range patch.at("definitions").items() {
			selector := definition.at("selector")
			changes := definition.at("jsonPatches")
			if len(references(selector)) == 0 {
				continue
			}
			for _, change := range changes.items() {
				templates := cv.templatesOf(class, selector.at("kind").peek())
				rewritten := cv.rewritePatch(templates, changes, change)
				if !rewritten {
					drop(changes, change)
				}
			}
			if !changes.hasValue() {
				drop(patch.at("definitions"), definition)
			}
		}
		if !patch.at("definitions").hasValue() {
			drop(patches, patch)
		}
	}
}

func (cv *converter) templatesOf(class *object, kind string) (templates []*object) {
	for _, found := range cv.targets[class] {
		if found.kind == kind && found.newKind != "" {
			templates = append(templates, found)
		}
	}
	return templates
}

// rewritePatch changes the path of one JSON patch, and reports whether it could. To find the new path, it puts a marker
// at the old path in a copy of the template, converts the copy, and looks for the marker. So patches need no rules of
// their own.
func (cv *converter) rewritePatch(templates []*object, changes, change field) bool {
	old := change.at("path").peek()
	if len(templates) == 0 {
		change.reportLoss("its template is not in the input, so the patch of %s cannot follow", old)
		return false
	}
	marker := cv.variables.token("${marker}")
	trial, marked := cv.newTrial(templates[0])
	var paths [][]string
	markerSet := setAtPointer(marked.root.node, strings.Split(strings.TrimPrefix(old, "/"), "/"), marker)
	if markerSet {
		paths = pathsTo(field{node: trial.convert(marked).object}, marker)
	}
	if len(paths) == 0 {
		change.reportLoss("%s has no equivalent that takes the same value, so the patch needs rewriting by hand", old)
		return false
	}
	if slices.Contains(marked.retyped, marker) {
		retype(change)
	}
	for i, path := range paths {
		for _, template := range templates {
			// A JSON patch fails if the parent of its path is missing, so the template gets an empty one.
			if parent := path[:len(path)-1]; !slices.ContainsFunc(parent, isIndex) {
				tree{node: template.output}.at(strings.Join(parent, "."))
			}
		}
		if i > 0 {
			change.node = expand(change.node, false)
			change.object.needsEncoding = true
			changes.node.Content = append(changes.node.Content, change.node)
		}
		change.at("path").replace("/" + strings.Join(path, "/"))
	}
	return true
}

func isIndex(key string) bool {
	_, err := strconv.Atoi(key)
	return err == nil
}

// setAtPointer sets the value at a JSON pointer, given as its keys, to marker. It creates missing mappings on the way, and
// reports whether it succeeded.
func setAtPointer(node *yaml.Node, keys []string, marker string) bool {
	if node.Kind == yaml.SequenceNode {
		i, err := strconv.Atoi(keys[0])
		inRange := err == nil && i >= 0 && i < len(node.Content)
		if !inRange || len(keys) == 1 {
			return false
		}
		return setAtPointer(node.Content[i], keys[1:], marker)
	}
	if node.Kind != yaml.MappingNode {
		return false
	}
	key := strings.NewReplacer("~1", "/", "~0", "~").Replace(keys[0])
	if len(keys) == 1 {
		tree{node: node}.put(key, text(marker))
		return true
	}
	if !(field{node: node}).child(key).present() {
		tree{node: node}.put(key, newTree().node)
	}
	return setAtPointer(field{node: node}.child(key).node, keys[1:], marker)
}

// pathsTo returns the keys of each JSON pointer below f whose value is marker.
func pathsTo(f field, marker string) (paths [][]string) {
	if f.peek() == marker {
		return [][]string{nil}
	}
	for i, child := range f.children() {
		key := strconv.Itoa(i)
		if child.key != nil {
			key = strings.NewReplacer("~", "~0", "/", "~1").Replace(child.key.Value)
		}
		for _, rest := range pathsTo(child, marker) {
			paths = append(paths, append([]string{key}, rest...))
		}
	}
	return paths
}

// retype makes a patch give a number where it gave a string. A variable is wrapped in a template, because Cluster API
// parses a template's output as YAML.
func retype(change field) {
	change.object.needsEncoding = true
	out := tree{node: change.node}
	out.copy("value", change.at("value").asNumber())
	if name := change.at("valueFrom.variable").peek(); name != "" {
		out.at("valueFrom").remove("variable")
		out.setText("valueFrom.template", "{{ ."+name+" }}")
	} else if template := change.at("valueFrom.template"); template.hasValue() {
		template.node.Value = strings.Trim(template.peek(), "\"' \n")
	}
}

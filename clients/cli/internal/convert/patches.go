package convert

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// followPatches gives a ClusterClass's patches the paths that their fields have in Lathe, and drops those that have none.
func (r *run) followPatches(class *object) {
	drop := func(list, item field) {
		list.node.Content, class.reshaped = slices.DeleteFunc(list.node.Content, func(n *yaml.Node) bool { return n == item.node }), true
	}
	patches := class.root.at("spec.patches")
	for _, patch := range patches.items() {
		if patch.at("external").has() {
			patch.at("external").note("this extension must learn Lathe's kinds, if it patches the old provider's")
			continue
		}
		for _, definition := range patch.at("definitions").items() {
			selector, changes := definition.at("selector"), definition.at("jsonPatches")
			if len(references(selector)) == 0 {
				continue
			}
			for _, change := range changes.items() {
				if !r.followPatch(r.templatesOf(class, selector.at("kind").peek()), changes, change) {
					drop(changes, change)
				}
			}
			if !changes.has() {
				drop(patch.at("definitions"), definition)
			}
		}
		if !patch.at("definitions").has() {
			drop(patches, patch)
		}
	}
}

func (r *run) templatesOf(class *object, kind string) (templates []*object) {
	for _, ref := range references(class.root.at("spec")) {
		if found := r.target(ref); found != nil && found.kind == kind && found.becomes != "" {
			templates = append(templates, found)
		}
	}
	return templates
}

// followPatch finds the new path by converting a template with a marker at the old one, so there is one set of rules.
func (r *run) followPatch(templates []*object, changes, change field) bool {
	old := change.at("path").peek()
	if len(templates) == 0 {
		change.lose("its template is not in the input, so the patch of %s cannot follow", old)
		return false
	}
	marker := r.variables.word("${marker}")
	trial := &run{Options: r.Options, variables: r.variables}
	for _, o := range r.objects {
		copied := newObject(trial, expand(o.root.node, false))
		trial.objects, copied.patched = append(trial.objects, copied), o.patched
		trial.classify(copied)
	}
	marked := trial.objects[slices.Index(r.objects, templates[0])]
	var paths [][]string
	if plant(marked.root.node, strings.Split(strings.TrimPrefix(old, "/"), "/"), marker) {
		paths = pathsTo(field{node: trial.convert(marked).object}, marker)
	}
	if len(paths) == 0 {
		change.lose("%s has no equivalent that takes the same value, so the patch needs rewriting by hand", old)
		return false
	}
	if slices.Contains(marked.retyped, marker) {
		retype(change)
	}
	for i, path := range paths {
		for _, template := range templates {
			// A patch adds only to what is there.
			if parent := path[:len(path)-1]; !slices.ContainsFunc(parent, isIndex) {
				tree{template.output}.at(strings.Join(parent, "."))
			}
		}
		if i > 0 {
			change.node, change.object.reshaped = expand(change.node, false), true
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

// plant puts a marker at a JSON pointer, and reports whether the way there exists or could be made.
func plant(node *yaml.Node, keys []string, marker string) bool {
	if node.Kind == yaml.SequenceNode {
		i, err := strconv.Atoi(keys[0])
		return err == nil && i >= 0 && i < len(node.Content) && len(keys) > 1 && plant(node.Content[i], keys[1:], marker)
	}
	if node.Kind != yaml.MappingNode {
		return false
	}
	key := strings.NewReplacer("~1", "/", "~0", "~").Replace(keys[0])
	if len(keys) == 1 {
		tree{node}.put(key, text(marker))
		return true
	}
	if !(field{node: node}).child(key).present() {
		tree{node}.put(key, newTree().node)
	}
	return plant(field{node: node}.child(key).node, keys[1:], marker)
}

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

// retype makes a patch's text a number. What a template gives is read as YAML.
func retype(change field) {
	change.object.reshaped = true
	out := tree{change.node}
	out.copy("value", change.at("value").asNumber())
	if name := change.at("valueFrom.variable").peek(); name != "" {
		out.at("valueFrom").remove("variable")
		out.setText("valueFrom.template", "{{ ."+name+" }}")
	} else if template := change.at("valueFrom.template"); template.has() {
		template.node.Value = strings.Trim(template.peek(), "\"' \n")
	}
}

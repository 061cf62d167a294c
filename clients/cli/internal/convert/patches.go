package convert

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// rewritePatches changes a ClusterClass's patches to those of Lathe's fields. It drops each patch that has no equivalent.
func (cv *converter) rewritePatches(class *object) {
	cv.dropEmptyFiles(class)
	patches := class.root.at("spec.patches")
	for _, patch := range patches.items() {
		if patch.at("external").hasValue() {
			cv.reportExtension(class, patch.at("external"))
			continue
		}
		for _, definition := range patch.at("definitions").items() {
			if len(references(definition.at("selector"))) > 0 {
				cv.rewriteDefinition(class, definition)
			}
			if !definition.at("jsonPatches").hasValue() {
				patch.at("definitions").dropItem(definition)
			}
		}
		if !patch.at("definitions").hasValue() {
			patches.dropItem(patch)
		}
	}
}

func (cv *converter) rewriteDefinition(class *object, definition field) {
	templates := cv.selectedTemplates(class, definition.at("selector"))
	changes := definition.at("jsonPatches")
	var rewritten []*yaml.Node
	for _, change := range changes.items() {
		if path, known := cv.patchPaths[change.node]; known {
			change.path = path
		}
		rewritten = append(rewritten, cv.rewritePatch(templates, change)...)
	}
	changes.setItems(rewritten)
}

// setItems replaces the items of a list in an object that is not converted.
func (f field) setItems(items []*yaml.Node) {
	if f.node != nil && f.node.Kind == yaml.SequenceNode && !slices.Equal(f.node.Content, items) {
		f.node.Content = items
		f.object.needsEncoding = true
	}
}

func (f field) dropItem(item field) {
	f.setItems(slices.DeleteFunc(slices.Clone(f.node.Content), func(n *yaml.Node) bool { return n == item.node }))
}

// reportExtension reports a runtime extension, which is a program that cannot be converted. It is a loss if the class
// clearly relies on it to fill in one of the old provider's templates.
func (cv *converter) reportExtension(class *object, external field) {
	makesPatches := external.at("generatePatchesExtension").or(external.at("generateExtension")).hasValue()
	for _, template := range cv.targets[class] {
		if makesPatches && template.isCluster() && template.provider.backend == "vsphere" && !template.spec().at("server").hasValue() {
			external.reportLoss("only this extension can give %s its server, and it must first learn Lathe's kinds", template)
			return
		}
	}
	external.addNote("this extension must learn Lathe's kinds, if it patches the old provider's")
}

// selectedTemplates returns the converted templates of a class that a patch's selector matches.
func (cv *converter) selectedTemplates(class *object, selector field) (templates []*object) {
	spec := class.root.at("spec")
	match := selector.at("matchResources")
	var holders []field
	if !match.hasValue() || match.at("infrastructureCluster").peek() == "true" {
		holders = append(holders, spec.at("infrastructure"))
	}
	if !match.hasValue() || match.at("controlPlane").peek() == "true" {
		holders = append(holders, spec.at("controlPlane"))
	}
	for _, workers := range spec.at("workers.machineDeployments").items() {
		matches := func(name field) bool { return matchesClass(name.peek(), workers.at("class").peek()) }
		if !match.hasValue() || slices.ContainsFunc(match.at("machineDeploymentClass.names").items(), matches) {
			holders = append(holders, workers)
		}
	}
	for _, holder := range holders {
		for _, ref := range references(holder) {
			found := cv.target(ref)
			if found != nil && found.kind == selector.at("kind").peek() && found.newKind != "" && !slices.Contains(templates, found) {
				templates = append(templates, found)
			}
		}
	}
	return templates
}

// matchesClass matches the name of a worker class as Cluster API does: a pattern can start or end with *.
func matchesClass(pattern, class string) bool {
	if suffix, isPattern := strings.CutPrefix(pattern, "*"); isPattern {
		return strings.HasSuffix(class, suffix)
	}
	if prefix, isPattern := strings.CutSuffix(pattern, "*"); isPattern {
		return strings.HasPrefix(class, prefix)
	}
	return pattern == class
}

// rewritePatch returns the JSON patches that take the place of one. It finds them by converting changed copies of the
// templates, so patches need no rules of their own.
func (cv *converter) rewritePatch(templates []*object, change field) []*yaml.Node {
	old := change.at("path").peek()
	if len(templates) == 0 {
		change.reportLoss("its template is not in the input, so the patch of %s cannot follow", old)
		return nil
	}
	if cv.repeatsClustersSite(templates, change) {
		return nil
	}
	patches, err := cv.rewritePath(templates, change)
	if err == nil && len(patches) == 0 {
		patches, err = cv.rewriteByComparison(templates, change)
	}
	switch {
	case err != nil:
		change.reportLoss("%s has no equivalent that takes the same value, so the patch needs rewriting by hand: %v", old, err)
	case len(patches) == 0 && change.at("value").hasValue():
		change.addNote("is left out, since %s with this value changes nothing in Lathe's template", old)
	}
	return patches
}

// repeatsClustersSite reports whether a patch gives machine templates the server or thumbprint that the class also gives
// their cluster. In Lathe they have that from the cluster's site.
func (cv *converter) repeatsClustersSite(templates []*object, change field) bool {
	path := strings.TrimPrefix(change.at("path").peek(), templateSpec)
	value := change.at("valueFrom").or(change.at("value")).node
	isDifferent := func(template *object) bool {
		cluster := cv.clusters[template]
		hasOwnSite := parsePointer(templateSpec+"site").get(template.output) != nil
		return hasOwnSite || !cluster.isPatched(path) || !sameValue(cluster.patchValues[path], value)
	}
	return (path == "server" || path == "thumbprint") && !slices.ContainsFunc(templates, isDifferent)
}

// rewritePath converts a patch whose value Lathe takes as it is, and returns no patches for any other. To find the new
// path, it puts a marker at the old path in a copy of the template, converts the copy, and looks for the marker.
func (cv *converter) rewritePath(templates []*object, change field) (patches []*yaml.Node, _ error) {
	old := parsePointer(change.at("path").peek())
	if change.at("op").peek() == "remove" || old.appends() {
		return nil, nil
	}
	marker := cv.variables.token("${marker}")
	targets, isRetyped := cv.followMarker(templates[0], old, marker)
	if len(targets) == 0 || !cv.keepsValue(templates[0], old, targets[0], change.at("value")) {
		return nil, nil
	}
	if err := checkTargets(templates, old, targets); err != nil {
		return nil, err
	}
	if err := cv.checkListItems(templates, old, targets, marker); err != nil {
		return nil, err
	}
	if isRetyped {
		retype(change)
	}
	for i, target := range targets {
		if i > 0 {
			change.node = expand(change.node, false)
		}
		for _, template := range templates {
			// The output has no field whose value was empty, and only add can set one that is not there.
			if target.get(template.output) == nil {
				change.at("op").replace("add")
			}
			target.makeParent(template.output)
			template.writes = append(template.writes, patchWrite{old: old, target: target})
		}
		change.at("path").replace(target.String())
		patches = append(patches, change.node)
	}
	return patches, nil
}

// followMarker returns where a marker at old is in the converted template, and whether it is no longer a string.
func (cv *converter) followMarker(template *object, old pointer, marker string) (targets []pointer, isRetyped bool) {
	trial, marked := cv.newTrial(template)
	markerSet := old.set(marked.root.node, text(marker))
	if !markerSet {
		return nil, false
	}
	targets = pointersTo(field{node: trial.convert(marked).object}, marker)
	return targets, slices.Contains(marked.retyped, marker)
}

// keepsValue is false of a fixed value that is changed or lost on its way to target, as a timeout of zero is.
func (cv *converter) keepsValue(template *object, old, target pointer, value field) bool {
	if !value.hasValue() {
		return true
	}
	trial, err := cv.tryPatch(template, old, patchValue{node: value.node, actions: strings.NewReplacer()})
	if err != nil {
		return false
	}
	item, rest := target.lastItem(trial.after.object)
	return sameValue(value.node, rest.get(item))
}

// checkListItems makes sure that a patch finds the list items that it changes. Which ones those are can depend on the rest of
// a template. A gateway, for example, goes into each static address, or else into a route.
func (cv *converter) checkListItems(templates []*object, old pointer, targets []pointer, marker string) error {
	for _, target := range targets {
		if len(target.indexes()) == 0 {
			continue
		}
		isRegrouped := !slices.Equal(old.indexes(), target.indexes())
		replacesList := func(earlier patchWrite) bool { return earlier.target.contains(target.upToList()) }
		for _, template := range templates {
			if item, _ := target.lastItem(template.output); item == nil {
				return errors.New("in Lathe it is in an item of a list that the template does not have")
			}
			if isRegrouped && slices.ContainsFunc(template.writes, replacesList) {
				return errors.New("its place in Lathe depends on another patch")
			}
		}
	}
	if len(old.indexes()) == 0 {
		return nil
	}
	for _, template := range templates[1:] {
		if cv.patchWork.Add(template.root.node) != nil {
			return errTooManyPatches
		}
		if others, _ := cv.followMarker(template, old, marker); !slices.EqualFunc(targets, others, slices.Equal) {
			return errDependsOnTemplate
		}
	}
	return nil
}

func checkTargets(templates []*object, old pointer, targets []pointer) error {
	site := parsePointer(templateSpec + "site")
	for _, target := range targets {
		for _, template := range templates {
			if site.contains(target) && site.child("secretName").get(template.output) == nil {
				return errors.New("in Lathe it is a setting of the cluster's site, or of a site in the workers' config")
			}
			if err := template.checkNotRemoved(target); err != nil {
				return err
			}
			for _, earlier := range template.writes {
				if slices.Equal(earlier.target, target) && !earlier.old.overlaps(old) {
					return fmt.Errorf("in Lathe it would undo the patch of %s", earlier.old)
				}
			}
		}
	}
	return nil
}

// retype makes a patch give a number or a boolean where it gave a string. A variable is wrapped in a template, because Cluster API
// parses a template's output as YAML.
func retype(change field) {
	change.object.needsEncoding = true
	out := tree{node: change.node}
	if value := change.at("value").peek(); value != "" {
		out.set("value", plainScalar(change.object.converter.variables.unquoted(value)))
	}
	if name := change.at("valueFrom.variable").peek(); name != "" {
		out.at("valueFrom").remove("variable")
		out.setText("valueFrom.template", "{{ ."+name+" }}")
	} else if template := change.at("valueFrom.template"); template.hasValue() {
		template.node.Value = strings.Trim(template.peek(), "\"' \n")
	}
}

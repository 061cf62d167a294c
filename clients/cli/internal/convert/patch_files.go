package convert

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// dropEmptyFiles drops the patches that give a class's KubeadmConfigTemplates an empty list of files, if no patch fills it.
// The vSphere provider's own class has one. Cluster API's v1beta2 schema refuses the result, so no worker node would be made.
func (cv *converter) dropEmptyFiles(class *object) {
	const (
		kind = "KubeadmConfigTemplate"
		path = templateSpec + "files"
	)
	if len(cv.targets[class]) == 0 {
		return
	}
	// The patch also takes away a template's own files, so each template must be known to have none.
	for _, workers := range class.root.at("spec.workers.machineDeployments").items() {
		template := cv.target(workers.at("bootstrap.templateRef").or(workers.at("template.bootstrap.ref")))
		if template == nil || template.spec().at("files").hasValue() {
			return
		}
	}
	type listed struct{ list, item field }
	var empty []listed
	for _, patch := range class.root.at("spec.patches").items() {
		if patch.at("external").hasValue() {
			return
		}
		for _, definition := range patch.at("definitions").items() {
			selector := definition.at("selector")
			if selector.at("kind").peek() != kind || !strings.HasSuffix(selector.at("apiVersion").peek(), "/v1beta2") {
				continue
			}
			for _, change := range definition.at("jsonPatches").items() {
				changed := change.at("path").peek()
				value := change.at("value").node
				if changed == path && value != nil && value.Kind == yaml.SequenceNode && len(value.Content) == 0 {
					empty = append(empty, listed{list: definition.at("jsonPatches"), item: change})
				} else if parsePointer(changed).overlaps(parsePointer(path)) {
					return
				}
			}
		}
	}
	for _, e := range empty {
		e.item.addNote("is left out, since no patch adds a file and Cluster API refuses a %s with an empty list of them", kind)
		e.list.dropItem(e.item)
	}
}

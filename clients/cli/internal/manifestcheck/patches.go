package manifestcheck

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// maxPatchedBytes bounds the work that patches cause, since each of many Clusters may copy a large variable many times.
const maxPatchedBytes = 64 << 20

// patchScope is one use of a template by a ClusterClass.
type patchScope struct {
	class *object
	// holder is the key under a selector's matchResources that picks this use. It is empty for worker nodes, which have
	// a workerClass.
	holder, workerClass string
	// variables has lists of variables, of which the first that has a name gives its value.
	variables []node
}

// operation is one step of a JSON patch.
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// applyPatches returns a template with its class's patches applied, or nil if they do not apply. It applies those that
// have a plain value or a variable. For any other it warns that the field was not checked.
func (c *checker) applyPatches(template *object, scope *patchScope) (*manifest.Object, []patch) {
	from := source{object: template}
	searched := len(scope.class.root().at("spec.variables").items())
	for _, list := range scope.variables {
		searched += len(list.items())
	}
	var operations []operation
	for _, p := range scope.class.root().at("spec.patches").items() {
		if p.at("external").isSet() {
			c.warnNotApplied(p, "calls an extension", template.label()+": spec")
			from.patches = append(from.patches, patch{field: template.label() + ": spec"})
		}
		for _, step := range scope.stepsOf(p, template) {
			if c.checkLimits() != nil {
				return nil, nil
			}
			next := operation{Op: step.at("op").text(), Path: step.at("path").text()}
			changed := patch{field: fieldOfPointer(template, next.Path)}
			value, why := scope.valueOf(p, step)
			switch {
			case why != "":
				c.warnNotApplied(step, why, changed.field)
			case from.isBelowUnknown(changed.field):
			default:
				next.Value, _ = json.Marshal(value.value) // It was read from JSON.
				changed.origin = value.field()
				if next.Op == "remove" {
					changed.origin = changed.field
				}
				operations = append(operations, next)
			}
			from.patches = append(from.patches, changed)
			// Each step is compared with those before it, and searches the variables.
			c.patchedBytes += len(next.Path) + len(next.Value) + len(from.patches) + searched
		}
	}
	patched, err := c.apply(template.Object, operations)
	if err != nil {
		c.fail(classCheck, scope.class.root().at("spec.patches").field(), "Correct the patch's op or path.",
			"do not apply to %s: %v", template.label(), err)
	}
	return patched, from.patches
}

func (c *checker) warnNotApplied(step node, why, field string) {
	c.warn(classCheck, step.field(), "Validate the class together with a Cluster, or the objects that Cluster API makes of them.",
		"%s, so %s was not checked", why, field)
}

func (c *checker) apply(template *manifest.Object, operations []operation) (*manifest.Object, error) {
	text, err := template.MarshalJSON()
	if err != nil {
		return nil, err
	}
	c.patchedBytes += len(text)
	encoded, err := json.Marshal(append([]operation{}, operations...))
	if err != nil {
		return nil, err
	}
	decoded, err := jsonpatch.DecodePatch(encoded)
	if err != nil {
		return nil, err
	}
	text, err = decoded.Apply(text)
	if err != nil {
		return nil, err
	}
	patched := &manifest.Object{}
	if err := patched.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	return patched, nil
}

// fieldOfPointer names the field of a template that a JSON pointer leads to.
func fieldOfPointer(template *object, pointer string) string {
	var field strings.Builder
	for step := range strings.SplitSeq(strings.TrimPrefix(pointer, "/"), "/") {
		if _, err := strconv.Atoi(step); err == nil || step == "-" {
			field.WriteString("[" + step + "]")
		} else {
			field.WriteString("." + step)
		}
	}
	return template.label() + ": " + strings.TrimPrefix(field.String(), ".")
}

// stepsOf returns the steps of a patch that are for this use of a template.
func (s *patchScope) stepsOf(p node, template *object) (steps []node) {
	for _, definition := range p.at("definitions").items() {
		selector := definition.at("selector")
		isOfKind := selector.at("kind").text() == template.GetKind() && selector.at("apiVersion").text() == template.GetAPIVersion()
		if isOfKind && s.matches(selector.at("matchResources")) {
			steps = append(steps, definition.at("jsonPatches").items()...)
		}
	}
	return steps
}

func (s *patchScope) matches(resources node) bool {
	if s.holder != "" {
		return resources.at(s.holder).value == true
	}
	return slices.ContainsFunc(resources.at("machineDeploymentClass.names").items(), func(name node) bool {
		// Cluster API allows a * at either end of a name.
		matched, _ := path.Match(name.text(), s.workerClass)
		return matched
	})
}

// valueOf returns the value that a step of a patch sets, or else why that cannot be told from the file.
func (s *patchScope) valueOf(p, step node) (value node, why string) {
	name := step.at("valueFrom.variable").text()
	switch {
	case p.at("enabledIf").isSet():
		return node{}, "depends on enabledIf"
	case step.at("valueFrom.template").isSet():
		return node{}, "has its value from a template"
	case name == "":
		return step.at("value"), ""
	}
	value = s.variable(name)
	if !value.isSet() {
		return node{}, "needs the variable " + name + ", which has no value in the file"
	}
	return value, ""
}

// variable returns the value of a variable, or of a part of one such as machine.cpus, with the class's defaults.
func (s *patchScope) variable(name string) node {
	name, part, hasPart := strings.Cut(name, ".")
	schema := s.class.root().at("spec.variables").find("name", name).at("schema.openAPIV3Schema")
	value := schema.at("default")
	for _, list := range s.variables {
		if given := list.find("name", name).at("value"); given.isSet() {
			value = given
			break
		}
	}
	value.value = withDefaults(value.value, schema)
	if hasPart {
		return value.at(part)
	}
	return value
}

// withDefaults returns a variable's value with the defaults of its schema's properties filled in.
func withDefaults(value any, schema node) any {
	if value == nil {
		value = schema.at("default").value
	}
	given, isObject := value.(map[string]any)
	if !isObject {
		return value
	}
	filled := maps.Clone(given)
	properties, _ := schema.at("properties").value.(map[string]any)
	for name, property := range properties {
		if inner := withDefaults(given[name], node{value: property}); inner != nil {
			filled[name] = inner
		}
	}
	return filled
}

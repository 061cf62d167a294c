package convert

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// patchValue is what one JSON patch of a ClusterClass writes, as YAML that can be converted. Each action of a Go template
// is replaced by a token, as clusterctl's variables are.
type patchValue struct {
	// node is nil for a patch that removes.
	node *yaml.Node
	// actions puts the actions back in the place of their tokens.
	actions *strings.Replacer
	// styles has the quoting of each scalar with a token. An action's result is parsed as YAML, so its quotes must stay.
	styles map[string]yaml.Style
	// loopStart and loopEnd are the actions around a template that is a single range over list items.
	loopStart, loopEnd string
}

var (
	templateAction = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	// layoutAction matches an action that can change the layout of the YAML around it, and so is more than a value.
	layoutAction = regexp.MustCompile(`^\{\{-|-\}\}$|^\{\{\s*(?:(?:if|else|end|range|with|define|block|template|break|continue)\b|/\*)|:=|\bn?indent\b`)
	wholeLoop    = regexp.MustCompile(`(?s)^\s*(\{\{-?\s*range [^{}]*\}\})[ \t]*\n(.*\n)[ \t]*(\{\{-?\s*end\s*-?\}\})\s*$`)
)

// readValue returns a patch's value, or the reason why its shape cannot be known before Cluster API renders it.
func (cv *converter) readValue(change field) (patchValue, error) {
	value := patchValue{actions: strings.NewReplacer()}
	source := change.at("valueFrom.template").peek()
	switch {
	case change.at("op").peek() == "remove":
		return value, nil
	case change.at("value").present():
		value.node = change.at("value").node
		return value, nil
	case source == "":
		return value, errors.New("its value is a variable of the class")
	}
	if parts := wholeLoop.FindStringSubmatch(source); parts != nil {
		value.loopStart, source, value.loopEnd = parts[1], parts[2], parts[3]
	}
	if slices.ContainsFunc(templateAction.FindAllString(source, -1), layoutAction.MatchString) {
		return value, errors.New("its template does more than fill in values")
	}
	var pairs []string
	source = templateAction.ReplaceAllStringFunc(source, func(action string) string {
		token := cv.variables.token(action)
		pairs = append(pairs, token, action)
		return token
	})
	node, err := cv.parseValue(source)
	if err != nil {
		return value, errors.New("its template is not YAML until it is rendered, or is over a limit")
	}
	value.node = node
	value.actions = strings.NewReplacer(pairs...)
	value.styles = map[string]yaml.Style{}
	eachScalar(node, func(scalar *yaml.Node) { value.styles[scalar.Value] = scalar.Style })
	return value, nil
}

func (cv *converter) parseValue(source string) (*yaml.Node, error) {
	if err := cv.patchWork.CheckText([]byte(source)); err != nil {
		return nil, err
	}
	var parsed yaml.Node
	if err := yaml.Unmarshal([]byte(source), &parsed); err != nil {
		return nil, err
	}
	if len(parsed.Content) == 0 {
		return nil, errors.New("it is empty")
	}
	if err := cv.patchWork.Add(&parsed); err != nil {
		return nil, err
	}
	if err := checkNode(&parsed); err != nil {
		return nil, err
	}
	return expand(parsed.Content[0], false), nil
}

func eachScalar(node *yaml.Node, visit func(*yaml.Node)) {
	if node.Kind == yaml.ScalarNode {
		visit(node)
	}
	for _, child := range node.Content {
		eachScalar(child, visit)
	}
}

// hasAction reports whether text has a token of the value's actions.
func (v patchValue) hasAction(text string) bool { return v.actions.Replace(text) != text }

// newPatch returns a JSON patch that adds node, which is a part of the value or was converted from it.
func (v patchValue) newPatch(pointer string, node *yaml.Node) *yaml.Node {
	patch := newOperation("add", pointer)
	node = expand(node, false)
	isLoop := v.loopStart != "" && node.Kind == yaml.SequenceNode && len(node.Content) > 0
	needsTemplate := isLoop
	eachScalar(node, func(scalar *yaml.Node) {
		if !v.hasAction(scalar.Value) {
			return
		}
		needsTemplate = true
		if style, known := v.styles[scalar.Value]; known && scalar.Style != 0 {
			scalar.Style = style
		}
	})
	if !needsTemplate {
		patch.set("value", node)
		return patch.node
	}
	if isLoop {
		node.Style = 0
	}
	source, _ := encode(node) // A node that was parsed or built here always encodes.
	if isLoop {
		source = v.loopStart + "\n" + source + v.loopEnd + "\n"
	}
	if node.Kind == yaml.ScalarNode {
		source = strings.TrimSuffix(source, "\n")
	}
	patch.setText("valueFrom.template", v.actions.Replace(source))
	// In quotes, a variable of clusterctl's that has a quote of its own would end the string.
	if strings.Contains(source, "\n") || hasVariable(patch.get("valueFrom.template").peek()) {
		patch.get("valueFrom.template").node.Style = yaml.LiteralStyle
	}
	return patch.node
}

func newOperation(op, pointer string) tree {
	patch := newTree()
	patch.setText("op", op)
	patch.setText("path", pointer)
	return patch
}
